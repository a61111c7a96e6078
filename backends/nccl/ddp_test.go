//go:build nccl && cgo

package nccl_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/backends/nccl"
	"github.com/ccl/ccl/ddp"
)

const ranks = 2

// A step of 200 tensors is made while the devices do no communication, so it cannot have waited for any.
func TestStepOnAStreamNeitherCopiesNorWaits(t *testing.T) {
	const tensors, length = 200, 16
	for name, test := range map[string]struct {
		extra    int // samples of rank 1
		bfloat16 bool
		scales   int
	}{"even": {}, "uneven": {extra: 1, scales: tensors}, "bfloat16": {bfloat16: true, scales: 2 * tensors}} {
		t.Run(name, func(t *testing.T) {
			model := standin.Open(t, "nccl")
			var before map[string]int
			stall := together(func() {
				before = model.Calls()
				model.Stall(standin.Work)
			})
			release := together(func() {
				after := model.Calls()
				assert.Equal(t, before["cuMemcpyAsync"], after["cuMemcpyAsync"], "copies")
				assert.Greater(t, after["ncclAllReduce"], before["ncclAllReduce"])
				model.Release()
			})
			require.NoError(t, ccl.Run(t.Context(), ranks, func(ctx context.Context, c *ccl.Comm) error {
				values, err1 := c.Alloc(tensors*length, ccl.Float32)
				grads, err2 := c.Alloc(tensors*length, ccl.Float32)
				var params []ddp.Param
				for i := range tensors {
					params = append(params, ddp.Param{Name: fmt.Sprint(i), Value: values.Sub(i*length, (i+1)*length), Grad: grads.Sub(i*length, (i+1)*length)})
				}
				m, err := ddp.New(ctx, c, params, ddp.WithBFloat16(test.bfloat16))
				if err := errors.Join(err1, err2, err); err != nil {
					return err
				}
				scales, samples := 0, 1+test.extra*c.Rank()
				data := slices.Repeat([]float32{float32(2 + 2*c.Rank())}, tensors*length)
				err = errors.Join(m.SetStream(0, func(_, _ ccl.Buffer, _ float64) error { scales++; return nil }),
					m.Average(ctx, samples), m.Average(ctx, samples), m.Verify(ctx), c.Copy(ctx, grads, ccl.Slice(data)))

				stall()
				scales = 0
				step, cancel := context.WithCancel(ctx)
				err = errors.Join(err, m.Average(step, samples))
				cancel() // the work on the stream outlasts it
				assert.Equal(t, test.scales, scales)
				release()

				if err = errors.Join(err, m.Close(), c.Copy(ctx, ccl.Slice(data), grads)); test.scales == 0 {
					assert.Equal(t, slices.Repeat([]float32{3}, len(data)), data)
				}
				return err
			}, standin.Vendor{New: nccl.New}.Options()...))
		})
	}
}

func TestCloseReportsAStepThatFailedOnTheStream(t *testing.T) {
	const systemError = 2
	model := standin.Open(t, "nccl")
	stall, fail := together(func() { model.Stall(standin.Work) }), together(func() { model.AsyncError(systemError) })
	require.NoError(t, ccl.Run(t.Context(), ranks, func(ctx context.Context, c *ccl.Comm) error {
		grad, err1 := c.Alloc(8, ccl.Float32)
		value := ccl.Slice(make([]float32, 4))
		m, err2 := ddp.New(ctx, c, []ddp.Param{{Value: value, Grad: grad.Sub(0, 4)}, {Value: value, Grad: grad.Sub(4, 8)}}, ddp.WithBucketBytes(1))
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		err := errors.Join(m.SetStream(0, nil), m.Average(ctx, 1), m.Average(ctx, 1), m.Verify(ctx))
		stall()
		err = errors.Join(err, m.Average(ctx, 1))
		fail()
		assert.Error(t, m.Close())
		return err
	}, standin.Vendor{New: nccl.New}.Options()...))
}

// together returns a function that each rank calls once. It runs fn when all have, and returns after that.
func together(fn func()) func() {
	var arrived sync.WaitGroup
	arrived.Add(ranks)
	once := sync.OnceFunc(fn)
	return func() {
		arrived.Done()
		arrived.Wait()
		once()
	}
}
