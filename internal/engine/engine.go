// Package engine runs every operation on host memory, between goroutines, between processes and between hosts.
//
// When all ranks share memory, collectives advance in lockstep through a pair of slots per rank (lockstep.go).
// Otherwise they run as schedules over links (network.go), and so do sends and receives everywhere (p2p.go).
// A link runs over a transport.Conn: rings in shared memory within a host, and by default TCP between hosts.
//
// Every operation begins by comparing signatures, and none ends before its other ranks have entered it.
// A rank reads other ranks' buffers where it can, but never writes those of another process.
package engine

import (
	"context"
	"log/slog"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/shm"
	"github.com/ccl/ccl/internal/engine/transport"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// Config is the same on all ranks, but for Heap and Logger.
type Config struct {
	Channel uint64 // distinguishes the engines of one group
	TCPOnly bool
	Algo    schedule.Algo
	Files   *Files         // the users' schedules, which come before Algo
	Heap    *shm.Heap      // this rank's; ranks whose heaps are shared can use shared memory
	Dial    transport.Dial // reaches the ranks that share no memory with this one; nil for transport.TCP
	Logger  *slog.Logger

	// StrictBatches holds back every message of a batch, at both its ends, until all of that batch's messages are
	// matched. NCCL and HCCL promise no more, so a program that needs more then deadlocks here too.
	StrictBatches bool
}

// Engine is one rank's end. It implements hal.Conn, for one goroutine at a time.
//
// Goroutine ranks would together need memory for every pair of them if each had tables by rank.
// So they share those that never change, and the rest are made when first used.
type Engine struct {
	cfg        Config
	group      *control.Group
	rank, size int

	host     *host     // the ranks that share memory with this one, itself included
	lockstep *lockstep // nil unless that is all of them
	unshared []int     // the ranks that were to use shared memory, and cannot
	endpoint *transport.Endpoint
	closed   bool
	network  network
	waiter   waiter

	links  []*link // by rank; nil until needed
	active []*link // those with work in the current operation
	parts  parts
	counts countExchange
	batch  batchState
	owed   []*link // those that await this batch's frameMatched
	hashed []byte  // scratch memory of hash
}

// New connects the ranks of group, which all call it.
func New(ctx context.Context, group *control.Group, cfg Config) (*Engine, error) {
	e := &Engine{cfg: cfg, group: group, rank: group.Rank(), size: group.Size()}
	recorder.Calibrate()
	if cfg.Dial == nil {
		e.cfg.Dial = transport.TCP
	}
	if err := e.joinHost(ctx); err != nil {
		return nil, err
	}
	e.endpoint = transport.NewEndpoint(&e.waiter, e.connect)
	if len(e.host.ranks) == e.size && (e.size == 1 || e.keepsOrder()) {
		e.lockstep = newLockstep(e)
	}
	cfg.Logger.Debug("ccl: engine connected", "rank", e.rank, "size", e.size, "sharing_memory", len(e.host.ranks),
		"lockstep", e.lockstep != nil, "algo", cfg.Algo.String())
	return e, nil
}

// keepsOrder reports whether the setting allows the ordered algorithm.
func (e *Engine) keepsOrder() bool {
	return e.cfg.Algo == schedule.Auto || e.cfg.Algo == schedule.Ordered
}

// Features implements hal.Conn.
func (e *Engine) Features() hal.Features { return hal.Features{Complete: true, Overlap: true} }

// Has implements hal.Conn.
func (e *Engine) Has(hal.Kind, hal.DType, hal.ReduceOp) bool { return true }

// Submit implements hal.Conn. It returns when the operations are complete.
func (e *Engine) Submit(ctx context.Context, _ hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	n := call.Messages(ops)
	if n > 0 {
		if err := e.exchange(ctx, ops[:n]); err != nil {
			return 0, e.fail(err)
		}
	}
	for i := n; i < len(ops); i++ {
		if err := e.collective(ctx, &ops[i]); err != nil {
			return 0, e.fail(err)
		}
	}
	return 0, nil
}

// Wait implements hal.Conn. Submit left nothing to wait for.
func (e *Engine) Wait(context.Context, hal.Ticket) error { return nil }

func (e *Engine) collective(ctx context.Context, op *hal.Op) error {
	var sig signature
	sig.set(op)
	if e.cfg.Files != nil {
		if f := e.chooseFile(ctx, op); f != nil {
			return e.runFile(ctx, op, &sig, f)
		}
	}
	if isUneven(op.Kind) {
		if err := e.exchangeCounts(ctx, op, &sig, poll{}); err != nil {
			return err
		}
	}
	return e.run(ctx, op, &sig)
}

// run does op, provided that all ranks have the same sig.
func (e *Engine) run(ctx context.Context, op *hal.Op, sig *signature) error {
	if e.lockstep != nil {
		return e.lockstep.run(ctx, op, sig)
	}
	return e.runOverLinks(ctx, op, sig)
}

// fail makes sure that nothing touches the caller's memory after an error.
func (e *Engine) fail(err error) error {
	if err == nil {
		return nil
	}
	e.host.revoke()
	for _, l := range e.active {
		l.conn.Interrupt()
	}
	return err
}

// Close implements hal.Conn.
func (e *Engine) Close() error {
	if e.closed {
		return nil
	}
	e.closed = true
	e.endpoint.Close()
	e.waiter.close()
	return e.host.close()
}
