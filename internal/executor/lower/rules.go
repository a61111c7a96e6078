package lower

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/rules/matrix"
	"github.com/ccl/ccl/internal/rules/route"
)

// Rules gives the verdicts under one set of Capabilities, each worked out once. It may be used from several goroutines.
type Rules struct {
	capabilities Capabilities
	profiles     [2]*matrix.Profile // as set, and for training
	steps        []int              // the sizes at which a verdict may change
	maxCount     int
	plans        [calls]atomic.Pointer[plan]
	// releases are the rules that a call must pass, oldest first. The first is this one, whose routes are taken.
	releases []*Rules
}

// plan is all that is known about one kind, type and reduction.
type plan struct {
	route   route.Route
	found   bool
	answers []atomic.Pointer[matrix.Answer] // by size, then workload, then in place
	logged  atomic.Bool
}

// NewRules returns the rules for c. Errors wrap hal.ErrInvalid.
func NewRules(c Capabilities) (*Rules, error) {
	if c.Policy != "strict" && c.Policy != "vendor" && c.Policy != "portable" {
		return nil, fmt.Errorf("%w: unknown policy %q; use one of strict, vendor, portable", hal.ErrInvalid, c.Policy)
	}
	r := &Rules{capabilities: c, maxCount: standard.count}
	target := c.Target
	for i := range r.profiles {
		r.profiles[i] = matrix.Unlimited()
		if target.Product != "" {
			var err error
			if r.profiles[i], err = matrix.Resolve(target); err != nil {
				return nil, err
			}
		}
		r.steps = append(r.steps, r.profiles[i].SizeSteps()...)
		target.Workload = "training"
	}
	slices.Sort(r.steps)
	r.steps, r.releases = slices.Compact(r.steps), []*Rules{r}
	if c.AnyRelease {
		return r, r.addLaterReleases()
	}
	return r, nil
}

// Worse returns the worse of two verdicts.
func Worse(a, b caps.Verdict) caps.Verdict {
	if severity(b) > severity(a) {
		return b
	}
	return a
}

func severity(v caps.Verdict) int {
	switch v {
	case caps.Native:
		return 0
	case caps.Composed:
		return 1
	case caps.Fallback:
		return 2
	default:
		return 3
	}
}

// Check returns the worst verdict among ops, and the first refusal.
func (r *Rules) Check(ops []hal.Op, use Use) (caps.Verdict, error) {
	worst := caps.Native
	var refusal error
	for i := range ops {
		op := &ops[i]
		if call.Empty(op) {
			continue
		}
		for _, release := range r.releases {
			verdict, objection := release.decide(op, use)
			worst = Worse(worst, verdict)
			if refusal == nil && objection.Reason != "" {
				refusal = r.refusal(op, use)
			}
		}
	}
	return worst, refusal
}

func (r *Rules) has(k hal.Kind, t hal.DType, op hal.ReduceOp) bool {
	i := callIndex(k, t, op)
	return i/8 < len(r.capabilities.Offers) && r.capabilities.Offers[i/8]&(1<<(i%8)) != 0 && r.profiles[0].Has(k, t, op)
}

func (r *Rules) plan(k hal.Kind, t hal.DType, op hal.ReduceOp) *plan {
	slot := &r.plans[callIndex(k, t, op)]
	if p := slot.Load(); p != nil {
		return p
	}
	p := &plan{answers: make([]atomic.Pointer[matrix.Answer], 4*(len(r.steps)+1))}
	p.route, p.found = route.Find(route.Part{Kind: k, DType: t, Op: op}, r.has)
	slot.CompareAndSwap(nil, p)
	return slot.Load()
}

func (r *Rules) judge(op *hal.Op, use Use) (*plan, *matrix.Answer) {
	asked := matrix.Call{
		Kind: op.Kind, DType: op.DType, Op: op.Reduce, Bytes: vectorBytes(op, r.capabilities.Target.Ranks), InPlace: call.InPlace(op),
	}
	if asked.DType == 0 && asked.Kind != hal.Barrier {
		asked.DType = hal.Uint8
	}
	p := r.plan(asked.Kind, asked.DType, asked.Op)
	band := 0
	for band < len(r.steps) && asked.Bytes >= r.steps[band] {
		band++
	}
	slot := &p.answers[4*band+2*bit(use.Training)+bit(asked.InPlace)]
	answer := slot.Load()
	if answer == nil {
		answer = new(r.profiles[bit(use.Training)].Judge(asked, r.has))
		slot.Store(answer)
	}
	return p, answer
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

// asBytes reports whether op is issued as an AllToAllV of bytes. A rank with nothing to send or receive need not
// know the others' type, so where there may be such a rank, no rank's calls may depend on the type.
func (r *Rules) asBytes(op *hal.Op) bool {
	if op.Kind == hal.AllToAllV || op.Kind == hal.AllToAllVC && hasIdleRank(op.Matrix, len(op.SrcCounts)) {
		return r.plan(hal.AllToAllV, hal.Uint8, 0).found
	}
	return false
}

// objection is why a call is refused. It is zero if the call runs.
type objection struct{ Reason, Instead string }

// decide judges op by this release alone.
func (r *Rules) decide(op *hal.Op, use Use) (caps.Verdict, objection) {
	p, answer := r.judge(op, use)
	way, wire := &p.route, p.route.Wire
	if r.asBytes(op) {
		way, wire = &r.plan(hal.AllToAllV, hal.Uint8, 0).route, hal.Uint8
	}
	var why objection
	switch {
	case !p.found:
		return caps.Unsupported, objection{answer.Reason, answer.Instead}
	case answer.Verdict == caps.Unsupported && (!way.Host || r.capabilities.Policy != "portable" && !use.OnHost):
		why = objection{answer.Reason, answer.Instead}
	case answer.Verdict == caps.Fallback && r.capabilities.Policy == "strict":
		why = objection{answer.Reason, "GOCCL_POLICY=vendor, which lets it run outside the mode"}
		if answer.Instead != "" {
			why.Instead = answer.Instead + "; or " + why.Instead
		}
	case use.Enqueue && way.Waits:
		why = objection{"Enqueue cannot run it, because the host takes part (" + way.How + ").", "use Do or Start"}
	case r.tooLong(op, way.Method, wire):
		why = objection{fmt.Sprintf("One rank's part may have at most %d elements of %s.", r.maxCount, wire), "divide it among several calls"}
	}
	return answer.Verdict, why
}

// refusal is the error for an op that some release refuses.
func (r *Rules) refusal(op *hal.Op, use Use) error {
	ruling := r.Rule(op, use)
	why := ruling.Reason
	if ruling.Instead != "" {
		why += " Instead: " + ruling.Instead + "."
	}
	if len(r.releases) > 1 {
		why += " That is so in " + strings.Join(ruling.Releases, " and ") + "; all releases apply unless GOCCL_RELEASE names one."
	}
	return fmt.Errorf("%w: %s on %s: %s", hal.ErrUnsupported, describe(op), r.product(), why)
}

// tooLong reports whether op would give the library a count above its limit, in a call that cannot be cut.
func (r *Rules) tooLong(op *hal.Op, m route.Method, wire hal.DType) bool {
	if op.Count <= r.maxCount/8 && max(op.Src.Size, op.Dst.Size) <= r.maxCount {
		return false
	}
	if contiguous(op.Kind) || op.Kind.PointToPoint() ||
		m != route.Direct && m != route.Broadcasts && m != route.Reduces && (m != route.Divide || call.PartialOf(op.DType, op.Reduce).Widening > 1) {
		return false
	}
	return call.LongestPart(op)*op.DType.Size()/wire.Size() > r.maxCount
}

func (r *Rules) product() string { return cmp.Or(r.capabilities.Target.Product, "this backend") }

// announce tells the user, once for each kind of call, that op leaves the chosen mode or is computed on the host.
// It reports whether op is to be issued, and is a call that the library has.
func (r *Rules) announce(logger *slog.Logger, rank int, op *hal.Op, use Use) bool {
	if call.Empty(op) {
		return false
	}
	first, answer := r.judge(op, use)
	for i, release := range r.releases {
		p := first
		if i > 0 {
			p, answer = release.judge(op, use)
		}
		if severity(answer.Verdict) >= severity(caps.Fallback) && (!use.OnHost || !p.route.Host) && !first.logged.Swap(true) {
			message := "ccl: the call runs outside the chosen mode"
			if p.route.Host {
				message = "ccl: the call is computed on the host"
			}
			logger.Warn(message, "call", describe(op), "verdict", string(answer.Verdict), "product", r.product(),
				"release", release.capabilities.Target.Release, "rank", rank, "reason", answer.Reason)
		}
	}
	return first.route.Native
}
