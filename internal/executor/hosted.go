package executor

import (
	"context"
	"errors"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/engine"
	"github.com/ccl/ccl/internal/executor/lower"
)

// hosted gives the calls with Use.Engine to ccl's own engine, which it owns, and all others to the backend.
type hosted struct {
	Executor
	engine *engine.Engine
}

func (h *hosted) Check(ops []hal.Op, use lower.Use) (caps.Verdict, error) {
	if use.Engine {
		return caps.Native, nil
	}
	return h.Executor.Check(ops, use)
}

func (h *hosted) Do(ctx context.Context, ops []hal.Op, use lower.Use) error {
	if !use.Engine {
		return h.Executor.Do(ctx, ops, use)
	}
	_, err := h.engine.Submit(ctx, 0, ops)
	return err
}

func (h *hosted) Close() error {
	err := h.Executor.Close()
	if errors.Is(err, scratch.ErrBusy) {
		return err
	}
	return errors.Join(err, h.engine.Close())
}
