package ccl

import (
	"context"
	"time"

	"github.com/ccl/ccl/internal/comm"
)

// LimitCalls returns a context with which each call, and joining, may take up to limit, in place of the limit of
// [WithTimeout]. A limit of 0 is none. A deadline of the context still applies if it comes first.
//
//	err := c.Barrier(ccl.LimitCalls(ctx, time.Hour)) // rank 0 is saving a checkpoint
func LimitCalls(ctx context.Context, limit time.Duration) context.Context {
	if ctx == nil {
		return nil // the call refuses it
	}
	return comm.WithLimit(ctx, limit)
}

// LabelCalls returns a context whose calls carry label, after any labels that ctx has. Ranks compare labels as they do
// lengths, so calls that look alike but belong to different requests are [ErrMismatch], and are never added together.
// A call without a label differs from one that has any.
//
//	err := c.AllReduce(ccl.LabelCalls(ctx, request.ID), sum, sum, ccl.Sum)
func LabelCalls(ctx context.Context, label string) context.Context {
	if ctx == nil {
		return nil // the call refuses it
	}
	return comm.WithLabel(ctx, label)
}
