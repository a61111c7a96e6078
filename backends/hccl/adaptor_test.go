//go:build hccl && cgo

package hccl_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/hccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/hal/haltest"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// adaptor is this backend with a mistake of the kind that HCCL accepts without an error. Like the adaptors that
// make them, it knows no products, and offers whatever its mistake turns into a call that the chip has.
type adaptor struct {
	hal.Accelerator
	mistake func(*hal.Op)
}

func (a adaptor) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	chip, err := matrix.Resolve(matrix.Target{Product: "atlas-a2", Release: "9.2"})
	if err != nil {
		return nil, err
	}
	conn, err := a.Accelerator.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return adapted{conn, chip, a.mistake}, nil
}

type adapted struct {
	hal.Conn
	chip    *matrix.Profile
	mistake func(*hal.Op)
}

func (adapted) Features() hal.Features { return hal.Features{Streams: true, SeparateBuffers: true} }

func (a adapted) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	op := hal.Op{Kind: k, DType: t, Reduce: r}
	a.mistake(&op)
	return a.chip.Has(op.Kind, op.DType, op.Reduce)
}

func (a adapted) Submit(ctx context.Context, s hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	ops = slices.Clone(ops)
	for i := range ops {
		a.mistake(&ops[i])
	}
	return a.Conn.Submit(ctx, s, ops)
}

func TestTheSuiteCatchesAdaptorMistakes(t *testing.T) {
	check := func(t *testing.T, mistake func(*hal.Op)) error {
		standin.Open(t, "hccl")
		t.Setenv("STANDIN_DEVICES", "2")
		return haltest.Check(t.Context(), adaptor{hccl.New().(hal.Accelerator), mistake}, ccl.WithTimeout(standin.Timeout))
	}
	t.Run("none", func(t *testing.T) { require.NoError(t, check(t, func(*hal.Op) {})) })
	for _, c := range []struct {
		name, blames string
		mistake      func(*hal.Op)
	}{
		{"Avg is Sum", "avg", func(op *hal.Op) {
			if op.Reduce == hal.Avg {
				op.Reduce = hal.Sum
			}
		}},
		{"uint32 is int8", "uint32", func(op *hal.Op) {
			if op.DType == hal.Uint32 {
				op.DType = hal.Int8
			}
		}},
		{"Broadcast counts elements as bytes", "broadcast", func(op *hal.Op) {
			if op.Kind == hal.Broadcast {
				op.DType = hal.Uint8
			}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			err := check(t, c.mistake)
			require.ErrorContains(t, err, c.blames)
			require.NotErrorIs(t, err, ccl.ErrBackend, "it must be the results that give it away")
		})
	}
}
