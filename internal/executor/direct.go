package executor

import (
	"context"
	"fmt"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/executor/lower"
)

// direct is for a Conn that has every call and compares them itself.
type direct struct{ conn hal.Conn }

// Check refuses only to enqueue the averages that no vendor's library can leave on a stream.
func (direct) Check(ops []hal.Op, use lower.Use) (caps.Verdict, error) {
	for i := 0; use.Enqueue && i < len(ops); i++ {
		if op := &ops[i]; op.Reduce == hal.Avg && op.Count > 0 && (!op.DType.IsFloat() || op.DType.Size() == 1) {
			return caps.Native, fmt.Errorf("%w: Enqueue cannot run %s of %s with avg, because on an accelerator the host "+
				"takes part in it; use Sum, Do or Start", hal.ErrUnsupported, op.Kind, op.DType)
		}
	}
	return caps.Native, nil
}

func (d direct) Do(ctx context.Context, ops []hal.Op, _ lower.Use) error {
	_, err := d.conn.Submit(ctx, 0, ops)
	return err
}

func (d direct) Enqueue(ctx context.Context, s hal.Stream, ops []hal.Op, _ lower.Use) (hal.Ticket, error) {
	return d.conn.Submit(ctx, s, ops)
}

// Compare is only ever given a barrier here, as such a Conn runs enqueued work by Do.
func (d direct) Compare(ctx context.Context, ops []hal.Op) error { return d.Do(ctx, ops, lower.Use{}) }

func (d direct) Wait(ctx context.Context, t hal.Ticket) error { return d.conn.Wait(ctx, t) }

func (d direct) Abort() error {
	if aborter, can := d.conn.(hal.Aborter); can {
		return aborter.Abort()
	}
	return nil
}

func (d direct) Close() error {
	if err := d.conn.Close(); err != nil {
		return fmt.Errorf("%w: %w", scratch.ErrBusy, err)
	}
	return nil
}
