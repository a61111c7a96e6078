// Package lower turns checked operations into the calls that a backend has.
//
// An operation passes through up to three steps: arithmetic that the library lacks is done on the host (host.go),
// Go memory is staged through the device (stage.go), and what remains is composed from the library's calls
// (move.go, reduce.go).
//
// Ranks may differ in where their buffers live, in working in place, in using Do or Enqueue, and in how they
// batch. None of that changes the calls that the library sees: those depend only on what all ranks share,
// which includes Use.AllStaged.
package lower

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/rules/route"
)

// Config describes one rank's end of a communicator.
type Config struct {
	Conn     hal.Conn
	Device   hal.Device // needed if the Conn has streams
	Group    hal.Group
	Settings hal.Settings
	Policy   string // "strict", "vendor" or "portable"; empty is "vendor"
}

// Use is the circumstances of a call.
type Use struct {
	Training  bool // the workload is training, whatever the settings say
	Enqueue   bool // the call is to be left on a stream
	OwnStream bool // that stream is the one that Do uses
	OnHost    bool // a reduction that the library lacks is done on the host, whatever the policy, and without a warning
	Engine    bool // ccl's own engine carries the call, so lowering never sees it

	// What the ranks learnt by comparing the operations, which all of them must pass alike:
	AllStaged bool // no rank has a device buffer in any; messages count only if they are the sole operation at both ends
	Longest   int  // at least the bytes of the longest part between any two ranks, in any uneven all-to-all
}

// limits are the sizes at which work is cut, in bytes unless stated.
type limits struct {
	piece  int // a call that all ranks stage; above the sizes at which vendors change mode
	window int // the scratch of a composed call
	slab   int // the data that the host computes on at a time
	pinned int // each of the two pinned buffers
	count  int // elements in one call of the library: HCCL's limit, which is the lowest
}

var standard = limits{
	piece: 32 << 20, window: 16 << 20, slab: 8 << 20, pinned: scratch.PinnedSize,
	count: min(0x7FFFFFFFF, math.MaxInt),
}

// Runner runs one rank's operations. Check and Capabilities may be called at any time, and Wait beside any method
// but Close; the others one at a time. After Do or Enqueue has failed, only Abort and Close are of use.
type Runner struct {
	rank, size int
	limits     limits
	logger     *slog.Logger
	rules      *Rules
	separate   bool // hal.Features.SeparateBuffers

	queue
	connClosed  bool
	own         hal.Stream // the stream of Do
	hasOwn      bool
	deviceAreas [areas]scratch.Device
	hostAreas   [areas]scratch.Host // in their place, if there is no device
	copier      *scratch.Copier
	staging     staging
	host        hostMemory

	// Of the current call.
	cut   bool  // all ranks stage it, and so cut it into pieces
	ints  []int // count lists
	parts []call.Part
}

// New returns the Runner for cfg, which takes over the Conn unless it fails.
// It is collective: the ranks agree on everything that a route depends on.
func New(ctx context.Context, cfg Config) (*Runner, error) {
	capabilities, err := agree(ctx, cfg)
	if err != nil {
		return nil, err
	}
	features := cfg.Conn.Features()
	r := &Runner{
		rank: cfg.Group.Rank(), size: cfg.Group.Size(), limits: standard, separate: features.SeparateBuffers,
		logger: cmp.Or(cfg.Settings.Logger, slog.Default()), queue: queue{conn: cfg.Conn},
	}
	if r.rules, err = NewRules(capabilities); err != nil {
		return nil, err
	}
	if features.Streams {
		if r.device = cfg.Device; r.device == nil {
			return nil, fmt.Errorf("%w: the connection has streams, but its backend is no hal.Accelerator", hal.ErrBackend)
		}
		if r.own, err = r.device.NewStream(); err != nil {
			return nil, err
		}
		r.hasOwn = true
	}
	r.copier = scratch.NewCopierSize(r.device, r.limits.pinned)
	return r, nil
}

// Capabilities returns what the ranks agreed on.
func (r *Runner) Capabilities() Capabilities { return r.rules.capabilities }

// Check returns the worst verdict among ops, and an error wrapping hal.ErrUnsupported if one of them is refused.
// It is local, and allocates only on the first sight of a kind of call.
func (r *Runner) Check(ops []hal.Op, use Use) (caps.Verdict, error) { return r.rules.Check(ops, use) }

// Do runs ops, which Check has accepted and whose sends and receives come first, and returns when they are complete.
func (r *Runner) Do(ctx context.Context, ops []hal.Op, use Use) error {
	r.begin(ctx, r.own)
	r.runAll(ops, use)
	if r.fresh || r.pendingWork() || r.staging.batches[r.staging.turn].used > 0 {
		r.drain()
	}
	r.hostAreas[apartArea].Trim() // the only one that no limit bounds
	if len(r.parts) > 0 {
		clear(r.parts[:cap(r.parts)]) // they point into the caller's memory
		r.parts = r.parts[:0]
	}
	return r.end()
}

// Enqueue puts ops on s, as Do would run them. Check has accepted them with Use.Enqueue, and their buffers are on
// the device. The Ticket covers all of the work.
func (r *Runner) Enqueue(ctx context.Context, s hal.Stream, ops []hal.Op, use Use) (hal.Ticket, error) {
	if r.device == nil {
		return 0, fmt.Errorf("%w: this backend has no streams", hal.ErrUnsupported)
	}
	for i := range ops {
		if ops[i].Src.Ptr != nil || ops[i].Dst.Ptr != nil {
			return 0, fmt.Errorf("%w: Enqueue takes device buffers only", hal.ErrInvalid)
		}
	}
	if use.OwnStream {
		s = r.own
	}
	r.begin(ctx, s)
	r.runAll(ops, use)
	ticket := r.mark()
	return ticket, r.end()
}

// Wait returns when the work of an Enqueue is complete.
func (r *Runner) Wait(ctx context.Context, t hal.Ticket) error { return r.conn.Wait(ctx, t) }

// Abort stops the unfinished work. It returns errors.ErrUnsupported if that is on a device whose library cannot.
func (r *Runner) Abort() error {
	if a, ok := r.conn.(hal.Aborter); ok {
		return a.Abort()
	}
	if r.device != nil {
		return errors.ErrUnsupported
	}
	return nil
}

// Close closes the Conn, and releases streams and memory. If the device may still be using some, the error matches
// scratch.ErrBusy, and Close may be called again.
func (r *Runner) Close() error {
	if !r.connClosed {
		if err := r.conn.Close(); err != nil {
			return busyError{err}
		}
		r.connClosed = true
	}
	if r.hasOwn {
		if err := scratch.WaitIdle(r.device, r.own); err != nil {
			return err
		}
	}
	err := r.copier.Close()
	if errors.Is(err, scratch.ErrBusy) {
		return err
	}
	for a := range areas {
		err = errors.Join(err, r.deviceAreas[a].Free(r.device))
	}
	if r.hasOwn {
		r.hasOwn = false
		err = errors.Join(err, r.device.FreeStream(r.own))
	}
	r.host, r.hostAreas = hostMemory{}, [areas]scratch.Host{}
	return err
}

// busyError is a Conn's failure to close, in its own words.
type busyError struct{ error }

func (e busyError) Unwrap() []error { return []error{e.error, scratch.ErrBusy} }

func (r *Runner) runAll(ops []hal.Op, use Use) {
	r.ints, r.cut = r.ints[:0], use.AllStaged && r.device != nil
	messages := call.Messages(ops)
	for i := range messages {
		r.rules.announce(r.logger, r.rank, &ops[i], use)
	}
	// Peers may batch their sides of these differently, so they go to the library whole and together.
	if messages > 0 && (len(ops) > 1 || !r.runInRounds(ops[0], use)) {
		r.stage(ops[:messages])
	}
	for i := messages; i < len(ops); i++ {
		if op := &ops[i]; r.rules.announce(r.logger, r.rank, op, use) && r.ready(op) {
			r.pending = append(r.pending, *op)
		} else if !r.runInRounds(*op, use) {
			r.run(*op)
		}
	}
}

// ready reports whether run would issue a native op unchanged. It is a short cut for the commonest calls.
func (r *Runner) ready(op *hal.Op) bool {
	return !r.cut && op.SrcCounts == nil && op.DstCounts == nil && op.Src.Size <= r.limits.count&^7 &&
		(r.device == nil || op.Src.Ptr == nil && op.Dst.Ptr == nil) && !r.needsSeparating(op)
}

// run starts a collective whose buffers may live anywhere. After drain it is complete.
func (r *Runner) run(op hal.Op) {
	if r.err != nil || call.Empty(&op) {
		return
	}
	op = r.onWire(op)
	way := r.routeOf(&op)
	switch {
	case way == nil:
	case way.Method == route.Divide:
		r.average(op)
	case way.Method == route.OnHost:
		r.reduceOnHost(op)
	case way.Waits:
		op.Matrix = r.shareCounts(op)
		r.stage([]hal.Op{op})
	case contiguous(op.Kind):
		r.runPieces(op)
	default:
		r.stage([]hal.Op{op})
	}
}

// onWire restates an uneven all-to-all in bytes, where some rank may not know its type.
func (r *Runner) onWire(op hal.Op) hal.Op {
	if r.rules.asBytes(&op) {
		op = r.convert(op, hal.Uint8)
		op.Kind, op.Count, op.Matrix = hal.AllToAllV, 0, nil
	}
	return op
}

// runPieces cuts a call whose data is one run at the library's limit. If all ranks stage it, the pieces are smaller,
// so that scratch is bounded and one piece's copies overlap the next one's communication. On device memory those would
// only be slower.
func (r *Runner) runPieces(op hal.Op) {
	step := r.limits.count &^ 7
	if r.cut {
		step = min(step, r.limits.piece)
	}
	piece := [1]hal.Op{op}
	for from, total := 0, op.Src.Size; from < total && r.err == nil; {
		to := from + min(step, total-from)
		piece[0].Count = (to - from) / op.DType.Size()
		piece[0].Src, piece[0].Dst = op.Src.Slice(from, to), call.Clip(op.Dst, from, to)
		r.stage(piece[:])
		from = to
	}
}

// routeOf returns the route of op, or fails the call if there is none.
func (r *Runner) routeOf(op *hal.Op) *route.Route {
	p := r.rules.plan(op.Kind, op.DType, op.Reduce)
	if !p.found {
		r.fail(fmt.Errorf("%w: this backend cannot make %s", hal.ErrUnsupported, describe(op)))
		return nil
	}
	return &p.route
}

// emit queues a collective whose buffers the Conn can address, and whose route needs no host.
func (r *Runner) emit(op hal.Op) {
	way := r.routeOf(&op)
	if way == nil {
		return
	}
	if way.Wire != op.DType && op.Kind != hal.Barrier {
		op = r.convert(op, way.Wire)
	}
	switch way.Method {
	case route.Direct:
		r.direct(op, way.Via)
	case route.Messages:
		r.messages(op)
	case route.Broadcasts:
		r.broadcasts(op)
	case route.Windows:
		r.windows(op, way.Via)
	case route.OneElement:
		r.barrier(op, way)
	case route.Reduces:
		r.reduces(op)
	case route.AllReduceAndSlice:
		r.allReduceAndSlice(op)
	case route.ReduceBroadcast:
		r.reduceBroadcast(op)
	case route.ScatterGather:
		r.scatterGather(op)
	case route.Divide, route.OnHost: // run has turned these into other operations
	}
}
