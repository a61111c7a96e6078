package haltest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccl/ccl"
)

func scenarios() []scenario {
	return append([]scenario{
		{name: "barrier", ranks: 3, unchecked: true, act: barrierWaits},
		{name: "child-outlives-parent", ranks: 2, act: childOutlivesParent},
		{name: "mismatch-count", ranks: 3, act: mismatchedCount},
		{name: "mismatch-collective", ranks: 2, act: mismatchedCollective},
		{name: "mismatch-skipped", ranks: 2, act: skippedCall},
	}, faultScenarios()...)
}

// barrierWaits has each rank in turn enter a barrier last.
func barrierWaits(ctx context.Context, a *actor) error {
	var early error
	for late := range a.Size() {
		all := int32((late + 1) * a.Size())
		if a.Rank() == late {
			time.Sleep(2 * a.moment)
		}
		a.arrived.Add(1)
		if err := a.Barrier(ctx); err != nil {
			return skipIfRefused(err)
		}
		if a.arrived.Load() < all {
			early = errors.New("left the barrier before every rank had entered it")
		}
	}
	return early
}

func childOutlivesParent(ctx context.Context, a *actor) error {
	child, err := a.Split(ctx, 0, 0)
	if err != nil {
		return skipIfRefused(err)
	}
	return errors.Join(a.Close(), run(ctx, child, a.baseline), child.Close())
}

func mismatchedCount(ctx context.Context, a *actor) error {
	cs := a.baseline
	if a.last() {
		cs.Count++
	}
	return a.broke(ctx, run(ctx, a.Comm, cs), ccl.ErrMismatch)
}

func mismatchedCollective(ctx context.Context, a *actor) error {
	var b ccl.Batch
	b.Barrier()
	if _, err := a.Check(&b); err != nil {
		return skipIfRefused(err)
	}
	if a.last() {
		return a.broke(ctx, a.Barrier(ctx), ccl.ErrMismatch)
	}
	return a.broke(ctx, a.allReduce(ctx), ccl.ErrMismatch)
}

// skippedCall has one rank refused, whose next call must not pair with the others' first.
func skippedCall(ctx context.Context, a *actor) error {
	if a.last() {
		if err := a.Broadcast(ctx, ccl.Buffer{}, -1); !errors.Is(err, ccl.ErrInvalid) {
			return fmt.Errorf("root -1 gave %s, want ErrInvalid", fmt.Sprint(err))
		}
	}
	return a.broke(ctx, a.allReduce(ctx), ccl.ErrMismatch)
}
