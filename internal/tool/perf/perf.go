// Package perf times collectives in the manner of nccl-tests, and presents the results.
package perf

import (
	"context"
	"errors"
	"fmt"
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
	Root    int
	Backend string // as results name it
	Alloc   bool   // use memory from Alloc rather than Go slices

	Warmups, Iterations, Checks int // calls of each sort per result
}

// Result is the timing of one case.
type Result struct {
	Collective string  `json:"collective"`
	Backend    string  `json:"backend"`
	Ranks      int     `json:"ranks"`
	Memory     string  `json:"memory"` // "slice" or "alloc"
	Size       int     `json:"size"`   // bytes in the larger buffer
	Count      int     `json:"count"`  // elements in one rank's part
	DType      string  `json:"dtype"`
	Op         string  `json:"op"`
	Root       int     `json:"root"` // -1 where there is none
	InPlace    bool    `json:"in_place"`
	Time       float64 `json:"time_us"` // per call, averaged over the ranks
	AlgBW      float64 `json:"algbw"`   // GB/s
	BusBW      float64 `json:"busbw"`   // GB/s
	Wrong      *int    `json:"wrong"`   // elements, on all ranks; nil if not checked
}

// Row is one size of one type and reduction: out of place, and then in place where the operation has that form.
type Row struct {
	Results []Result
	Refusal error // why it was not run, or not in place
}

// Name is the operation's name in results.
func Name(k hal.Kind) string {
	if k.PointToPoint() {
		return "sendrecv"
	}
	return k.String()
}

// cases lists one case per row. Sizes are rounded down to whole parts, but not to nothing, and repeats are dropped.
func (cfg Config) cases(ranks int) (cases []verify.Case) {
	if cfg.Kind == hal.Barrier {
		return []verify.Case{{Kind: hal.Barrier}}
	}
	cs, ops := verify.Case{Kind: cfg.Kind, Root: cfg.Root}, cfg.Ops
	if cfg.Alloc {
		cs.Place = verify.Allocated
	}
	if cfg.Kind == hal.Send {
		cs.Root = 1 % ranks
	}
	if !cfg.Kind.Reduces() {
		ops = []hal.ReduceOp{0}
	}
	for _, cs.DType = range cfg.DTypes {
		for _, cs.Op = range ops {
			cs.Count = -1
			for _, size := range cfg.Sizes {
				if count := max(size/cs.DType.Size()/verify.Parts(cfg.Kind, ranks), min(size, 1)); count != cs.Count {
					cs.Count = count
					cs.Seed++
					cases = append(cases, cs)
				}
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
	cases := cfg.cases(c.Size())
	for i, cs := range cases {
		begin(cs.String(), i, len(cases))
		var row Row
		for _, cs.InPlace = range []bool{false, true} {
			if cs.InPlace && !verify.HasInPlace(cs.Kind) {
				break
			}
			result, err := measure(ctx, c, w, cfg, cs)
			if errors.Is(err, ccl.ErrUnsupported) {
				row.Refusal = err
				break
			}
			if err != nil {
				return fmt.Errorf("%v: %w", cs, err)
			}
			row.Results = append(row.Results, result)
		}
		end(row)
	}
	return nil
}

// spreadTime is long enough for the system to move new processes, which often start on one core, onto their own.
const spreadTime = 100 * time.Millisecond

// keepBusy keeps all ranks busy for about that long, so that the first rows are timed like the later ones.
func keepBusy(ctx context.Context, c *ccl.Comm) error {
	for start := time.Now(); ; {
		elapsed, ranks, err := verify.Totals(ctx, c, []int{int(time.Since(start))})
		if err != nil || ranks < c.Size() || elapsed[0] >= ranks*int(spreadTime) {
			return err
		}
	}
}

func measure(ctx context.Context, c *ccl.Comm, w *verify.Workspace, cfg Config, cs verify.Case) (Result, error) {
	trials, err := w.Load(ctx, cs)
	if err != nil {
		return Result{}, err
	}
	trial := trials[0]
	if err := repeat(ctx, trial, cfg.Warmups); err != nil {
		return Result{}, err
	}
	if err := c.Barrier(ctx); err != nil && !errors.Is(err, ccl.ErrUnsupported) {
		return Result{}, err
	}
	start := time.Now()
	if err := repeat(ctx, trial, cfg.Iterations); err != nil {
		return Result{}, err
	}
	elapsed := time.Since(start)

	wrong := 0
	for range cfg.Checks {
		found, err := check(ctx, trial)
		if err != nil {
			return Result{}, err
		}
		wrong += found.Count
	}
	sums, ranks, err := verify.Totals(ctx, c, []int{int(elapsed), wrong})
	if err != nil {
		return Result{}, err
	}

	r := Result{
		Collective: Name(cs.Kind), Backend: cfg.Backend, Ranks: c.Size(), Memory: "slice", Root: -1, InPlace: cs.InPlace,
		Size: cs.Count * cs.DType.Size() * verify.Parts(cs.Kind, c.Size()), Count: cs.Count,
		Time: float64(max(sums[0], 1)) / float64(ranks) / float64(cfg.Iterations) / 1e3,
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
		r.Wrong = &sums[1]
	}
	return r, nil
}

func repeat(ctx context.Context, trial *verify.Trial, n int) error {
	for range n {
		if err := trial.Do(ctx); err != nil {
			return err
		}
	}
	return nil
}

func check(ctx context.Context, trial *verify.Trial) (verify.Wrong, error) {
	if err := trial.Refill(ctx); err != nil {
		return verify.Wrong{}, err
	}
	if err := trial.Do(ctx); err != nil {
		return verify.Wrong{}, err
	}
	return trial.Inspect(ctx)
}
