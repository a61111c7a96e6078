// Package perf times collectives in the manner of nccl-tests, and presents the results.
package perf

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/tool/verify"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// Config says what to time. It is the same on all ranks.
type Config struct {
	Kind    hal.Kind // Send stands for every rank sending to the next
	DTypes  []hal.DType
	Ops     []hal.ReduceOp // ignored unless Kind.Reduces
	Sizes   []int          // bytes in the larger buffer, ascending
	Root    int            // or AllRoots
	Backend string         // as results name it

	Transport string // what carries the data
	Encrypted bool   // whether TLS covers what travels between hosts

	Alloc   bool // use memory from Alloc rather than Go slices
	Streams bool // all ranks have one backend, which can leave calls on a stream

	Warmups, Iterations, Checks int // iterations of each sort per result
	Batch                       int // calls in an iteration, each with buffers of its own
	Cycles                      int // passes over the sizes; 0 is for ever

	Blocking Blocking
	Average  Average
	CPUTime  bool          // also report the time to issue a call
	Timeout  time.Duration // for the iterations of one sort; 0 is none
}

// AllRoots as a Config's Root takes each rank in turn.
const AllRoots = -1

// queues reports whether iterations are to be left on a stream, and waited for once.
func (cfg Config) queues() bool { return cfg.Streams && cfg.Alloc && cfg.Blocking == AtTheEnd }

// Result is the timing of one case.
type Result struct {
	Collective string  `json:"collective"`
	Backend    string  `json:"backend"`
	Transport  string  `json:"transport"`
	Encrypted  bool    `json:"encrypted"`
	Ranks      int     `json:"ranks"`
	Memory     string  `json:"memory"` // "slice" or "alloc"
	Size       int     `json:"size"`   // bytes in the larger buffer
	Count      int     `json:"count"`  // elements in one rank's part
	DType      string  `json:"dtype"`
	Op         string  `json:"op"`
	Root       int     `json:"root"` // -1 where there is none
	InPlace    bool    `json:"in_place"`
	Time       float64 `json:"time_us"`               // per call
	CPUTime    float64 `json:"cpu_time_us,omitempty"` // per call, until the last was issued; on this rank
	Queued     bool    `json:"queued"`                // the calls were left on a stream, and waited for once
	AlgBW      float64 `json:"algbw"`                 // GB/s
	BusBW      float64 `json:"busbw"`                 // GB/s
	Wrong      *int    `json:"wrong"`                 // elements, on all ranks; nil if not checked

	Schedule string `json:"schedule,omitempty"` // the file of GOCCL_SCHEDULES that ran the timed calls

	Places []verify.RankPlace `json:"places,omitempty"` // the command sets it in a run's first result
}

// Row is one size of one type and reduction: out of place, and then in place where the operation has that form.
type Row struct {
	Results []Result
	Refusal error // why it was not run, or not in place
	Waited  error // why its calls could not be left on a stream
}

// Name is the operation's name in results.
func Name(k hal.Kind) string {
	if k.PointToPoint() {
		return "sendrecv"
	}
	return k.String()
}

// count returns the elements in one rank's part of a buffer of size bytes. As in nccl-tests, a buffer with a part for each
// rank has parts of a multiple of 16 bytes, which may be none.
func count(k hal.Kind, t hal.DType, size, ranks int) int {
	if verify.Parts(k, 2) > 1 {
		size = size / ranks &^ 15
	}
	return size / t.Size()
}

// series lists a case, without its count, for each type, reduction and root.
func (cfg Config) series(ranks int) (cases []verify.Case) {
	if cfg.Kind == hal.Barrier {
		return []verify.Case{{Kind: hal.Barrier}}
	}
	cs, ops := verify.Case{Kind: cfg.Kind}, cfg.Ops
	if cfg.Alloc {
		cs.Place = verify.Allocated
	}
	first, last := max(cfg.Root, 0), max(cfg.Root, 0)
	if cfg.Kind == hal.Send {
		first, last = 1%ranks, 1%ranks
	} else if cfg.Kind.Rooted() && cfg.Root == AllRoots {
		last = ranks - 1
	}
	if !cfg.Kind.Reduces() {
		ops = []hal.ReduceOp{0}
	}
	for _, cs.DType = range cfg.DTypes {
		for _, cs.Op = range ops {
			for cs.Root = first; cs.Root <= last; cs.Root++ {
				cases = append(cases, cs)
			}
		}
	}
	return cases
}

// Run times cfg on c. All ranks call it. It calls begin before each row and end after it.
func Run(ctx context.Context, c *ccl.Comm, cfg Config, begin func(what string, done, total int), end func(Row)) (err error) {
	w := verify.NewWorkspace(c)
	defer func() { err = errors.Join(err, w.Close()) }()
	if cfg.Warmups > 0 {
		if err := keepBusy(ctx, c); err != nil {
			return err
		}
	}
	series, sizes := cfg.series(c.Size()), cfg.Sizes
	if cfg.Kind == hal.Barrier {
		sizes = sizes[:1]
	}
	for i, cs := range series {
		for cycle, ran := 0, true; ran && (cycle < cfg.Cycles || cfg.Cycles == 0); cycle++ {
			ran = false
			for j, size := range sizes {
				if cs.Seed++; cs.Kind != hal.Barrier {
					cs.Count = count(cs.Kind, cs.DType, size, c.Size())
				}
				begin(cs.String(), i*len(sizes)+j, len(series)*len(sizes))
				row, err := measureRow(ctx, c, w, cfg, cs)
				if err != nil {
					return err
				}
				ran = ran || len(row.Results) > 0
				end(row)
			}
		}
	}
	return nil
}

func measureRow(ctx context.Context, c *ccl.Comm, w *verify.Workspace, cfg Config, cs verify.Case) (row Row, err error) {
	// A call without elements is never refused, and must not pass for a result of a type that is.
	if cs.Count == 0 && cs.Kind != hal.Barrier {
		if row.Refusal, err = refusal(ctx, c, w, cs); row.Refusal != nil || err != nil {
			return row, err
		}
	}
	for _, cs.InPlace = range []bool{false, true} {
		if cs.InPlace && !verify.HasInPlace(cs.Kind) {
			break
		}
		result, err := measure(ctx, c, w, cfg, cs)
		if errors.Is(err, ccl.ErrUnsupported) && cfg.queues() {
			row.Waited, cfg.Streams = err, false
			result, err = measure(ctx, c, w, cfg, cs)
		}
		if errors.Is(err, ccl.ErrUnsupported) {
			row.Refusal, row.Waited = err, nil
			break
		}
		if err != nil {
			return row, fmt.Errorf("%v: %w", cs, err)
		}
		row.Results = append(row.Results, result)
	}
	return row, nil
}

// refusal returns why c would refuse cs with one element.
func refusal(ctx context.Context, c *ccl.Comm, w *verify.Workspace, cs verify.Case) (why, err error) {
	cs.Count = 1
	trials, err := w.Load(ctx, cs)
	if err != nil {
		return nil, err
	}
	var b ccl.Batch
	trials[0].Add(&b)
	if _, err = c.Check(&b); errors.Is(err, ccl.ErrUnsupported) {
		return err, nil
	}
	return nil, err
}

// spreadTime is long enough for the system to move new processes, which often start on one core, onto their own.
const spreadTime = 100 * time.Millisecond

// keepBusy keeps all ranks busy for about that long, so that the first rows are timed like the later ones.
func keepBusy(ctx context.Context, c *ccl.Comm) error {
	for start := time.Now(); ; {
		elapsed, err := verify.Totals(ctx, c, []int{int(time.Since(start))})
		if err != nil || elapsed[0] >= c.Size()*int(spreadTime) {
			return err
		}
	}
}

// scheduleSince names the users' schedules that have run a call since before was counted.
func scheduleSince(c *ccl.Comm, before map[string]int64) string {
	var paths []string
	for path, calls := range c.ScheduleCalls() {
		if calls > before[path] {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return strings.Join(paths, ", ")
}

func measure(ctx context.Context, c *ccl.Comm, w *verify.Workspace, cfg Config, cs verify.Case) (Result, error) {
	trials, err := w.Load(ctx, slices.Repeat([]verify.Case{cs}, cfg.Batch)...)
	if err != nil {
		return Result{}, err
	}
	l := newLoop(c, cfg, trials)
	if _, _, err := l.run(ctx, max(cfg.Warmups, 1)); err != nil { // nccl-tests too never times the first call
		return Result{}, err
	}
	if err := barrier(ctx, c); err != nil {
		return Result{}, err
	}
	before := c.ScheduleCalls()
	issued, elapsed, err := l.run(ctx, cfg.Iterations)
	if err != nil {
		return Result{}, err
	}
	schedule := scheduleSince(c, before)
	if elapsed, err = cfg.Average.over(ctx, c, elapsed); err != nil {
		return Result{}, err
	}

	wrong := 0
	for range cfg.Checks {
		found, err := l.check(ctx)
		if err != nil {
			return Result{}, err
		}
		wrong += found
	}
	sums, err := verify.Totals(ctx, c, []int{wrong})
	if err != nil {
		return Result{}, err
	}

	perCall := func(d time.Duration) float64 {
		return float64(max(d, 1)) / float64(cfg.Iterations) / float64(cfg.Batch) / 1e3
	}
	r := Result{
		Collective: Name(cs.Kind), Backend: cfg.Backend, Ranks: c.Size(), Memory: "slice", Root: -1, InPlace: cs.InPlace,
		Transport: cfg.Transport, Encrypted: cfg.Encrypted,
		Size: cs.Count * cs.DType.Size() * verify.Parts(cs.Kind, c.Size()), Count: cs.Count,
		Time: perCall(elapsed), Queued: l.queued, Schedule: schedule,
	}
	if cfg.CPUTime {
		r.CPUTime = perCall(issued)
	}
	r.AlgBW = float64(r.Size) / r.Time / 1e3
	r.BusBW = r.AlgBW * recorder.BusFactor(cs.Kind, c.Size())
	if cfg.Alloc {
		r.Memory = "alloc"
	}
	if cs.DType != 0 {
		r.DType = cs.DType.String()
	}
	if cs.Kind.Reduces() {
		r.Op = cs.Op.String()
	}
	if cs.Kind.Rooted() {
		r.Root = cs.Root
	}
	if cfg.Checks > 0 {
		r.Wrong = &sums[0]
	}
	return r, nil
}
