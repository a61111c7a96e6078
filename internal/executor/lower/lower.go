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
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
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
	Training bool // the workload is training, whatever the settings say
	Enqueue  bool // the call is to be left on a stream

	// For a single operation that the ranks have compared:
	AllStaged bool // none of its ranks has a device buffer
	Longest   int  // in an uneven all-to-all, the bytes of the longest part between any two ranks
}

// Delegate is a Conn that lowers calls itself. A Runner passes them on whole.
type Delegate interface {
	Check(ops []hal.Op, use Use) (caps.Verdict, error)
	Do(ctx context.Context, ops []hal.Op, use Use) error
}

// limits are the sizes at which work is cut, in bytes unless stated.
type limits struct {
	piece  int // a call whose data is one run, on a Conn with streams; above the sizes at which vendors change mode
	window int // the scratch of a composed call
	slab   int // the data that the host computes on at a time
	pinned int // each of the two pinned buffers
	keep   int // the largest scratch that is kept between calls
	count  int // elements in one call of the library: HCCL's limit, which is the lowest
}

var standard = limits{
	piece: 32 << 20, window: 16 << 20, slab: 8 << 20, pinned: 4 << 20, keep: 64 << 20,
	count: min(0x7FFFFFFFF, math.MaxInt),
}

// Runner runs one rank's operations. Check and Terms may be called at any time; the other methods one at a time.
// After Do or Enqueue has failed, only Close is of use.
type Runner struct {
	rank, size int
	limits     limits
	logger     *slog.Logger
	rules      *Rules
	delegate   Delegate

	queue
	own     hal.Stream // the stream of Do
	hasOwn  bool
	scratch scratch
	copier  *Copier
	staging staging
	host    hostMemory
	ints    []int // count lists made during the current call
}

// New returns the Runner for cfg. It is collective: the ranks agree on everything that a route depends on.
func New(ctx context.Context, cfg Config) (*Runner, error) { return newRunner(ctx, cfg, standard) }

func newRunner(ctx context.Context, cfg Config, lim limits) (*Runner, error) {
	if d, ok := cfg.Conn.(Delegate); ok {
		return &Runner{delegate: d}, nil
	}
	terms, err := agree(ctx, cfg)
	if err != nil {
		return nil, err
	}
	r := &Runner{rank: cfg.Group.Rank(), size: cfg.Group.Size(), limits: lim, logger: cfg.Settings.Logger}
	if r.rules, err = NewRules(terms); err != nil {
		return nil, err
	}
	r.rules.maxCount = lim.count
	if r.logger == nil {
		r.logger = slog.Default()
	}
	r.conn = cfg.Conn
	if terms.Streams {
		if cfg.Device == nil {
			return nil, fmt.Errorf("%w: the connection has streams, but its backend is no hal.Accelerator", hal.ErrBackend)
		}
		r.device, r.scratch.device = cfg.Device, cfg.Device
		if r.own, err = r.device.NewStream(); err != nil {
			return nil, err
		}
		r.hasOwn = true
	}
	r.copier = newCopier(r.device, lim.pinned)
	return r, nil
}

// Terms returns what the ranks agreed on. The Conn must be no Delegate.
func (r *Runner) Terms() Terms { return r.rules.terms }

// Check returns the worst verdict among ops, and an error wrapping hal.ErrUnsupported if one of them is refused.
// It is local, and allocates only on the first sight of a kind of call.
func (r *Runner) Check(ops []hal.Op, use Use) (caps.Verdict, error) {
	if r.delegate != nil {
		return r.delegate.Check(ops, use)
	}
	return r.rules.Check(ops, use)
}

// Do runs ops, which Check has accepted and whose sends and receives come first, and returns when they are complete.
func (r *Runner) Do(ctx context.Context, ops []hal.Op, use Use) error {
	if r.delegate != nil {
		return r.delegate.Do(ctx, ops, use)
	}
	r.begin(ctx, r.own)
	r.runAll(ops, use)
	if r.fresh || r.pendingWork() {
		r.drain()
		if r.err == nil {
			r.err = r.scratch.trim(r.limits.keep)
		}
	}
	return r.end()
}

// Enqueue puts ops on s, as Do would run them. Check has accepted them with Use.Enqueue, and their buffers are on
// the device. The Ticket is the Conn's, and covers all of the work.
func (r *Runner) Enqueue(ctx context.Context, s hal.Stream, ops []hal.Op, use Use) (hal.Ticket, error) {
	if r.device == nil {
		return 0, fmt.Errorf("%w: this backend has no streams", hal.ErrUnsupported)
	}
	for i := range ops {
		if ops[i].Src.Ptr != nil || ops[i].Dst.Ptr != nil {
			return 0, fmt.Errorf("%w: Enqueue takes device buffers only", hal.ErrInvalid)
		}
	}
	r.begin(ctx, s)
	r.runAll(ops, use)
	ticket := r.mark()
	return ticket, r.end()
}

// Close releases streams and memory, once Conn.Close has succeeded. If the device does not let go of some, Close
// returns ErrBusy.
func (r *Runner) Close() error {
	if r.delegate != nil {
		return nil
	}
	if r.hasOwn {
		if err := settle(r.device, r.own); err != nil {
			return err
		}
	}
	err := r.copier.Close()
	if errors.Is(err, ErrBusy) {
		return err
	}
	err = errors.Join(err, r.scratch.trim(0))
	if r.hasOwn {
		r.hasOwn = false
		err = errors.Join(err, r.device.FreeStream(r.own))
	}
	r.host = hostMemory{}
	return err
}

func (r *Runner) runAll(ops []hal.Op, use Use) {
	r.ints = r.ints[:0]
	messages := call.Messages(ops)
	for i := range messages {
		r.rules.announce(r.logger, r.rank, &ops[i], use)
	}
	// A peer may issue singly what is a batch here, and in any order, so all of these must be in flight at once.
	if messages > 0 && !r.runInRounds(ops[0], use) {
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
	return op.SrcCounts == nil && op.DstCounts == nil && op.Src.Size <= min(r.limits.piece, r.limits.count&^7) &&
		(r.device == nil || op.Src.Ptr == nil && op.Dst.Ptr == nil)
}

// run starts a collective whose buffers may live anywhere. After drain it is complete.
func (r *Runner) run(op hal.Op) {
	if r.err != nil || empty(&op) {
		return
	}
	op = r.onWire(op)
	way := r.routeOf(&op)
	switch {
	case way == nil:
	case way.Method == route.Divide:
		r.average(op, way.Wire)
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

// runPieces cuts a call whose data is one run. Ranks that stage it overlap one piece's copies with the next
// piece's communication, and the others have to make the same calls.
func (r *Runner) runPieces(op hal.Op) {
	step := r.limits.count &^ 7
	if r.device != nil {
		step = min(step, r.limits.piece)
	}
	piece := [1]hal.Op{op}
	for from, total := 0, op.Src.Size; from < total && r.err == nil; {
		to := from + min(step, total-from)
		piece[0].Count = (to - from) / op.DType.Size()
		piece[0].Src, piece[0].Dst = op.Src.Slice(from, to), clip(op.Dst, from, to)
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
		r.token(op, way)
	case route.Reduces:
		r.reduces(op)
	case route.AllReduceAndSlice:
		r.surplus(op)
	case route.ReduceBroadcast:
		r.reduceBroadcast(op)
	case route.ScatterGather:
		r.scatterGather(op)
	case route.Divide, route.OnHost: // run has turned these into other operations
	}
}
