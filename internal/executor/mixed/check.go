package mixed

import (
	"fmt"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/executor/lower"
)

// Has reports whether every group can run the call under the policy.
func (c *conn) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	_, err := c.Check([]hal.Op{{Kind: k, DType: t, Reduce: r, Count: 1}}, lower.Use{})
	return err == nil
}

// Check gives the worst of the groups' verdicts on ops.
func (c *conn) Check(ops []hal.Op, use lower.Use) (caps.Verdict, error) {
	worst := caps.Native
	var refusal error
	enqueue := use.Enqueue
	use.Enqueue = false
	for i := range c.groups {
		g := &c.groups[i]
		verdict, err := g.rules.Check(ops, use)
		for j := 0; j < len(ops) && err == nil; j++ {
			// That a step is composed is no news to the caller. That it leaves the mode is.
			var steps caps.Verdict
			if steps, err = c.checkSteps(g, &ops[j], use); steps != caps.Composed {
				verdict = lower.Worse(verdict, steps)
			}
		}
		worst = lower.Worse(worst, verdict)
		if err != nil && refusal == nil {
			refusal = fmt.Errorf("for the %s ranks of this mixed communicator: %w", g.name, err)
		}
	}
	if refusal == nil && enqueue {
		refusal = fmt.Errorf("%w: Enqueue cannot run on a mixed communicator, because the host carries the data "+
			"between vendors; use Do or Start", hal.ErrUnsupported)
	}
	return worst, refusal
}

// checkSteps judges the calls of other kinds that g makes among its own ranks on behalf of op.
func (c *conn) checkSteps(g *group, op *hal.Op, use lower.Use) (caps.Verdict, error) {
	var steps [2]hal.Op
	if n := len(g.ranks); n > 1 && op.Count > 0 {
		count := ceilDiv(min(op.Count, c.chunk/max(1, op.DType.Size())), n)
		if op.Kind.Reduces() {
			steps[0] = hal.Op{Kind: hal.ReduceScatter, DType: wireType(op), Reduce: partialOp(op), Count: count}
		}
		switch op.Kind {
		case hal.AllReduce, hal.Reduce, hal.Broadcast, hal.AllGather, hal.AllGatherV:
			steps[1] = hal.Op{Kind: hal.AllGather, DType: op.DType, Count: count}
		default:
		}
	}
	return g.rules.Check(steps[:], use)
}

// wireType is the type of the groups' partial results. The sum of narrow floats may overflow where their average
// does not.
func wireType(op *hal.Op) hal.DType {
	if op.Reduce == hal.Avg && op.DType.IsFloat() && op.DType.Size() < 4 {
		return hal.Float32
	}
	return op.DType
}

// partialOp is the reduction within a group. Avg is divided once, by the size of the whole communicator.
func partialOp(op *hal.Op) hal.ReduceOp {
	if op.Reduce == hal.Avg {
		return hal.Sum
	}
	return op.Reduce
}
