package executor

import (
	"context"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/engine"
	"github.com/ccl/ccl/internal/executor/lower"
)

type uncompared struct{ runner }

func (uncompared) Compare(context.Context, []hal.Op) error { return nil }

// compared lets the backend see each operation only after the ranks have agreed on it.
type compared struct {
	runner
	engine  *engine.Engine
	streams bool
}

func (c *compared) Do(ctx context.Context, ops []hal.Op, use lower.Use) error {
	for len(ops) > 0 {
		n, agreed, err := c.agree(ctx, ops, c.streams && !use.Enqueue)
		if err != nil {
			return err
		}
		use.AllStaged, use.Longest = agreed.Unanimous, agreed.Longest
		if err := c.runner.Do(ctx, ops[:n], use); err != nil {
			return err
		}
		ops = ops[n:]
	}
	return nil
}

func (c *compared) Compare(ctx context.Context, ops []hal.Op) error {
	for len(ops) > 0 {
		n, _, err := c.agree(ctx, ops, false)
		if err != nil {
			return err
		}
		ops = ops[n:]
	}
	return nil
}

// maxTogether is how many collectives are compared at once. It bounds the cost when ranks batch differently.
const maxTogether = 64

// agree compares the first n of ops: the messages, or else the collectives that all ranks have batched alike.
// If they batch differently that is one, since another rank may not enter the second before the first is complete.
// Each rank votes on whether all of it reaches the device only through staging.
func (c *compared) agree(ctx context.Context, ops []hal.Op, mayStage bool) (n int, agreed engine.Agreement, err error) {
	messages := call.Messages(ops)
	if n = messages; n == 0 {
		n = min(len(ops), maxTogether)
	}
	for i := range ops[:n] {
		mayStage = mayStage && ops[i].Dst.Addr == 0 && ops[i].Src.Addr == 0
	}
	if messages > 0 {
		agreed, err = c.engine.Announce(ctx, ops[:n], mayStage)
	} else if agreed, err = c.engine.AgreeOnBatch(ctx, ops[:n], mayStage); !agreed.SameBatch {
		n = 1
	}
	return n, agreed, err
}
