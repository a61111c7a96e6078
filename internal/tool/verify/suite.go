package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
)

// Options adjust Run. All but NoAbort must be the same on all ranks.
type Options struct {
	// Large is the size in bytes of the larger buffer in each operation's large case. Zero leaves those out.
	Large int
	// Failures adds, last, a call that times out and one on which ranks disagree, each followed by Shrink. They leave no
	// work on a device, provided that GOCCL_CHECK is on.
	Failures bool
	// Abort adds a call that times out on the device, which the library must then abort, and Shrink.
	Abort bool
	// NoAbort says that this rank's device cannot abort. If any rank says so, that row is not run.
	NoAbort bool
	// Provoking, if not nil, is called before each of those failures.
	Provoking func()
	// Progress, if not nil, is called as each row of the report begins.
	Progress func(row string, done, total int)
}

// Row counts the cases of one operation or feature.
type Row struct {
	Name    string `json:"name"`
	Passed  int    `json:"passed"`
	Refused int    `json:"refused"` // by the product's rules, and in the way that Comm.Check foretold
	Failed  int    `json:"failed"`
	NotRun  string `json:"not_run,omitempty"` // the reason, if the backend cannot play the row
}

// Report is what one rank saw.
type Report struct {
	Rows     []Row
	Failures []error // wrong values and other violations that left the communicator usable
	// Comm is the communicator to go on with, and to close: Run's own, or the one that replaced it after a failure.
	Comm *ccl.Comm
}

// A suite is one rank's run. After a violation it carries on, to stay in step with the ranks that saw none.
// Its methods return an error only where that cannot be done.
type suite struct {
	*Workspace
	opts   Options
	report Report
	row    *Row
	seed   int

	splitRefused bool
}

// Run checks every operation, type and reduction on c, and then batches, Start, Enqueue, Copy, Split, Fork, serving
// and the refusal of bad arguments. All ranks call it. The error is that of a call that failed, after which the run cannot go on;
// otherwise the report's Comm is usable.
func Run(ctx context.Context, c *ccl.Comm, opts Options) (_ Report, err error) {
	s := &suite{Workspace: NewWorkspace(c), opts: opts, report: Report{Comm: c}}
	defer func() { err = errors.Join(err, s.Close()) }()

	type section struct {
		name string
		run  func(context.Context) error
	}
	var sections []section
	for _, k := range hal.Kinds() {
		if k != hal.Recv || c.Size() > 1 {
			run := func(ctx context.Context) error { return s.operation(ctx, k, opts.Large) }
			sections = append(sections, section{k.String(), run})
		}
	}
	sections = append(sections, []section{
		{"batch", s.batches}, {"start", s.starts}, {"enqueue", s.enqueues},
		{"copy", s.copies}, {"split", s.splits}, {"fork", s.forks}, {"serve", s.serves}, {"invalid", s.invalid},
	}...)
	if opts.Failures && c.Size() > 1 {
		timeout := func(ctx context.Context) error { return s.timeout(ctx, do) }
		sections = append(sections, section{"timeout", timeout}, section{"mismatch", s.mismatch})
	}
	if opts.Abort && c.Size() > 1 {
		sections = append(sections, section{"abort", s.abort})
	}

	for i, sec := range sections {
		if opts.Progress != nil {
			opts.Progress(sec.name, i, len(sections))
		}
		s.report.Rows = append(s.report.Rows, Row{Name: sec.name})
		s.row = &s.report.Rows[i]
		if err := sec.run(ctx); err != nil {
			s.row.Failed++
			return s.report, err
		}
	}
	return s.report, nil
}

func (s *suite) fail(format string, args ...any) {
	s.row.Failed++
	s.report.Failures = append(s.report.Failures,
		fmt.Errorf("rank %d of %d: %w", s.comm.Rank(), s.comm.Size(), fmt.Errorf(format, args...)))
}

// uneven is a count that no vector width divides, and enough for every rank to have a turn in a reduction.
func (s *suite) uneven() int { return min(s.comm.Size()+66|1, period) }

// vary fills in what a case does not fix, differently each time.
func (s *suite) vary(k hal.Kind, t hal.DType, op hal.ReduceOp) Case {
	s.seed++
	r := mix(uint64(s.seed))
	return Case{
		Kind: k, DType: t, Op: op, Count: s.uneven(), Uneven: true, Seed: s.seed,
		Root: s.seed % s.comm.Size(), InPlace: r&1 == 0, Skewed: r&2 == 0, Place: Place(r >> 2 % 3),
	}
}

// accepted returns a case of k with a type and reduction that Check accepts, and reports whether there is any.
// It prefers the types that every vendor has.
func (s *suite) accepted(ctx context.Context, k hal.Kind) (Case, bool, error) {
	cs := s.vary(k, 0, 0)
	cs.InPlace = false
	probe := cs
	probe.Place = Slices
	if k == hal.Recv {
		probe.Kind = hal.Send // in which all ranks take part, and so get one answer
	}
	for _, op := range reductions(k) {
		for _, t := range slices.Concat([]hal.DType{hal.Float32, hal.Int32}, hal.DTypes()) {
			probe.DType, probe.Op = t, op
			trials, err := s.Load(ctx, probe)
			if err != nil {
				return cs, false, err
			}
			if _, err := s.comm.Check(batchOf(trials)); !errors.Is(err, ccl.ErrUnsupported) {
				cs.DType, cs.Op = t, op
				return cs, true, nil
			}
		}
	}
	return cs, false, nil
}

// errAllRefused keeps a backend from passing by computing nothing.
var errAllRefused = errors.New("every all-reduce is refused, so little can be checked; " +
	"the policy \"portable\" computes on the host what the library lacks")

// Baseline returns an all-reduce that c accepts. It is local, and gives the same case on all ranks.
func Baseline(ctx context.Context, c *ccl.Comm) (Case, error) {
	s := &suite{Workspace: NewWorkspace(c)}
	cs, err := s.baseline(ctx)
	cs.Place = Slices
	return cs, err
}

func (s *suite) baseline(ctx context.Context) (Case, error) {
	cs, ok, err := s.accepted(ctx, hal.AllReduce)
	if err == nil && !ok {
		err = errAllRefused
	}
	return cs, err
}

func reductions(k hal.Kind) []hal.ReduceOp {
	if k.Reduces() {
		return hal.ReduceOps()
	}
	return []hal.ReduceOp{0}
}

// operation checks k with every type and reduction, and then with every count, placement and form.
func (s *suite) operation(ctx context.Context, k hal.Kind, large int) error {
	if k == hal.Barrier {
		return s.direct(ctx, Case{Kind: k})
	}
	var cases []Case
	for _, t := range hal.DTypes() {
		for _, op := range reductions(k) {
			cases = append(cases, s.vary(k, t, op))
		}
	}
	base, ok, err := s.accepted(ctx, k)
	if err != nil {
		return err
	}
	if ok {
		cases = append(cases, s.forms(base, large)...)
	}
	for _, cs := range cases {
		if err := s.direct(ctx, cs); err != nil {
			return err
		}
	}
	return nil
}

func (s *suite) forms(base Case, large int) (cases []Case) {
	add := func(count int, place Place, inPlace bool) {
		cs := s.vary(base.Kind, base.DType, base.Op)
		cs.Count, cs.Place, cs.InPlace = count, place, inPlace
		cases = append(cases, cs)
	}
	for _, place := range []Place{Slices, Allocated, Mixed} {
		for _, count := range []int{0, 1, 277} {
			add(count, place, false)
			if HasInPlace(base.Kind) {
				add(count, place, true)
			}
		}
	}
	if large > 0 {
		count := large/base.DType.Size()/Parts(base.Kind, s.comm.Size()) | 1
		add(count, Mixed, s.comm.Size()%2 == 1)
		if base.Kind == hal.AllReduce {
			add(count, Slices, s.comm.Size()%2 == 0)
		}
	}
	return cases
}

func batchOf(trials []*Trial) *ccl.Batch {
	var b ccl.Batch
	for _, t := range trials {
		t.Add(&b)
	}
	return &b
}

// direct runs one case through the operation's own method.
func (s *suite) direct(ctx context.Context, cs Case) error {
	trials, err := s.Load(ctx, cs)
	if err != nil {
		return fmt.Errorf("%v: %w", cs, err)
	}
	_, foretold := s.comm.Check(batchOf(trials))
	return s.judge(ctx, trials, foretold, trials[0].Do(ctx))
}

// judge records the outcome of a call of the trials, given what Check and the call returned.
func (s *suite) judge(ctx context.Context, trials []*Trial, foretold, outcome error) error {
	name := trials[0].String()
	if len(trials) > 1 {
		name = fmt.Sprintf("%s: a batch of %d that begins with %s", s.row.Name, len(trials), name)
	}
	refused, failed := errors.Is(outcome, ccl.ErrUnsupported), s.row.Failed
	switch {
	case outcome != nil && !refused:
		return fmt.Errorf("%s: %w", name, outcome)
	case refused && !errors.Is(foretold, ccl.ErrUnsupported):
		return fmt.Errorf("%s: Check accepted a call that was refused: %w", name, outcome)
	case !refused && foretold != nil:
		s.fail("%s ran, although Check said: %w", name, foretold)
	}
	for _, t := range trials {
		wrong, err := t.inspect(ctx, !refused)
		switch {
		case err != nil:
			return fmt.Errorf("%v: %w", t.Case, err)
		case wrong.Count > 0 && refused:
			s.fail("%v was refused, yet wrote: %s", t.Case, wrong.Example)
		case wrong.Count > 0:
			s.fail("%v: %d wrong; %s", t.Case, wrong.Count, wrong.Example)
		}
	}
	switch {
	case s.row.Failed > failed:
	case refused:
		s.row.Refused++
	default:
		s.row.Passed++
	}
	return nil
}
