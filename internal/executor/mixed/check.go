package mixed

import (
	"fmt"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/executor/lower"
)

var errEnqueue = fmt.Errorf("%w: Enqueue cannot run on a mixed communicator, because the host carries the data "+
	"between vendors; use Do or Start", hal.ErrUnsupported)

// Check gives the worst of the groups' verdicts on ops.
func (r *Runner) Check(ops []hal.Op, use lower.Use) (caps.Verdict, error) {
	worst := caps.Native
	var refusal error
	enqueue := use.Enqueue
	use.Enqueue = false
	for i := range r.groups {
		g := &r.groups[i]
		verdict, err := g.rules.Check(ops, use)
		for j := 0; j < len(ops) && err == nil; j++ {
			// That a step is composed is no news to the caller. That it leaves the mode is.
			var steps caps.Verdict
			if steps, err = r.checkSteps(g, &ops[j], use); steps != caps.Composed {
				verdict = lower.Worse(verdict, steps)
			}
		}
		worst = lower.Worse(worst, verdict)
		if err != nil && refusal == nil {
			refusal = fmt.Errorf("for the %s ranks of this mixed communicator: %w", g.name, err)
		}
	}
	if refusal == nil && enqueue {
		refusal = errEnqueue
	}
	return worst, refusal
}

// checkSteps judges the calls of other kinds that g makes among its own ranks on behalf of op.
func (r *Runner) checkSteps(g *group, op *hal.Op, use lower.Use) (caps.Verdict, error) {
	var steps [2]hal.Op
	if n := len(g.ranks); n > 1 && op.Count > 0 {
		count := ceilDiv(min(op.Count, r.chunk/max(1, op.DType.Size())), n)
		if op.Kind.Reduces() {
			p := partialOf(op)
			steps[0] = hal.Op{Kind: hal.ReduceScatter, DType: p.Type, Reduce: p.Op, Count: count * p.Lanes}
		}
		switch op.Kind {
		case hal.AllReduce, hal.Reduce, hal.Broadcast, hal.AllGather, hal.AllGatherV:
			steps[1] = hal.Op{Kind: hal.AllGather, DType: op.DType, Count: count}
		default:
		}
	}
	return g.rules.Check(steps[:], use)
}

// partialOf is the form of the groups' partial results.
func partialOf(op *hal.Op) call.Partial { return call.PartialOf(op.DType, op.Reduce) }
