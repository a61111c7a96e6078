package ddp_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp"
)

// awaitStream waits for the work on the default stream. Without an accelerator, there must be none to wait for.
func awaitStream(ctx context.Context, c *ccl.Comm) error {
	if !c.HasAccelerator() {
		return nil
	}
	work, err := c.Enqueue(ctx, 0, &ccl.Batch{})
	if err != nil {
		return err
	}
	return work.Wait()
}

// scaleKernel has the effect of a kernel on the default stream. Like one, it makes a NaN of 0 times NaN.
func scaleKernel(ctx context.Context, c *ccl.Comm) func(dst, src ccl.Buffer, factor float64) error {
	return func(dst, src ccl.Buffer, factor float64) error {
		if dst.Addr() == 0 || src.Addr() == 0 {
			return errors.New("a kernel was given a Go slice")
		}
		in, out := ccl.SliceAs(memory(src.Len(), src.DType()), src.DType()), ccl.SliceAs(memory(dst.Len(), dst.DType()), dst.DType())
		return errors.Join(awaitStream(ctx, c), c.Copy(ctx, in, src), ccl.Convert(out, in, factor), c.Copy(ctx, dst, out))
	}
}

func everythingOnAStream(ctx context.Context, t *testing.T, c *ccl.Comm) error {
	shapes := []shape{{3, ccl.Float32}, {7, ccl.Float16}, {500, ccl.Float32}, {0, ccl.Float32}, {33, ccl.BFloat16}, {61, ccl.Float32}}
	for _, tr := range []trial{{overlap: true}, {bfloat16: true}} {
		tr.shapes, tr.samples, tr.stream = shapes, steps(c.Size()), true
		if err := tr.run(ctx, t, c); err != nil {
			return err
		}
	}
	return updateMixedTypes(ctx, t, c, manner{device: true, stream: true})
}

func TestStream(t *testing.T) {
	for _, job := range []ccltest.Job{{Ranks: 1}, {Ranks: 3}, {Ranks: 2, Product: "nvidia"}, {Ranks: 3, Product: "atlas-a2"}} {
		ccltest.Run(t, job, func(ctx context.Context, c *ccl.Comm) error { return everythingOnAStream(ctx, t, c) })
	}
}

func onDevice(ctx context.Context, t *testing.T, c *ccl.Comm, dtype ccl.DType, values ...float64) ccl.Buffer {
	b, err := c.Alloc(len(values), dtype)
	assert.NoError(t, errors.Join(err, c.Copy(ctx, b, ccl.SliceAs(encode(dtype, values), dtype))))
	return b
}

func valuesOf(ctx context.Context, t *testing.T, c *ccl.Comm, b ccl.Buffer) []float64 {
	data := memory(b.Len(), b.DType())
	assert.NoError(t, c.Copy(ctx, ccl.SliceAs(data, b.DType()), b))
	return decode(b.DType(), data)
}

func TestStreamRefusalsChangeNothing(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		mine := float64(2 + 2*c.Rank())
		p := ddp.Param{Name: "w", Value: ccl.Slice([]float32{0}), Grad: onDevice(ctx, t, c, ccl.Float32, mine)}
		m, err1 := ddp.New(ctx, c, []ddp.Param{p})
		narrow, err2 := ddp.New(ctx, c, []ddp.Param{p}, ddp.WithBFloat16(true))
		hosted, err3 := ddp.New(ctx, c, []ddp.Param{param("w", 1)})
		half, err4 := ddp.New(ctx, c, []ddp.Param{{Value: p.Value, Grad: onDevice(ctx, t, c, ccl.Float16, mine)}})
		if err := errors.Join(err1, err2, err3, err4); err != nil {
			return err
		}
		assert.NoError(t, half.SetStream(0, nil))
		refused(t, half.Average(ctx, 1), ccl.ErrUnsupported, "travel as float32")
		refused(t, hosted.SetStream(0, nil), ccl.ErrInvalid, `that of tensor 0 "w" is a Go slice`)
		if c.Rank() == 0 {
			assert.NoError(t, m.SetStream(0, nil))
		}
		refused(t, m.Average(ctx, 1), ccl.ErrMismatch, "rank 0 has a stream without a scale function, but rank 1 has no stream")
		assert.NoError(t, errors.Join(m.SetStream(0, nil), narrow.SetStream(0, nil)))
		refused(t, m.Average(ctx, 1+c.Rank()), ccl.ErrUnsupported, "unequal sample counts")
		refused(t, narrow.Average(ctx, 1), ccl.ErrUnsupported, "WithBFloat16")
		refused(t, m.Accumulate(ctx, 1), ccl.ErrUnsupported, "add the gradients on the device")
		refused(t, m.Rebind([]ddp.Param{param("w", 1)}), ccl.ErrInvalid, "is a Go slice")
		refused(t, m.Update(ctx, 1, keep), ccl.ErrInvalid, "Update on a stream needs them in device memory")
		assert.Equal(t, []float64{mine}, valuesOf(ctx, t, c, p.Grad))

		err := m.Average(ctx, 1)
		_, clipping := m.Clip(ctx, 100)
		refused(t, clipping, ccl.ErrUnsupported, "Clip scales")
		assert.Equal(t, []float64{3}, valuesOf(ctx, t, c, p.Grad))

		assert.NoError(t, m.SetStream(0, scaleKernel(ctx, c)))
		norm, clipping := m.Clip(ctx, 1.5)
		assert.Equal(t, []float64{3, 1.5}, append([]float64{norm}, valuesOf(ctx, t, c, p.Grad)...))
		return errors.Join(err, clipping)
	})

	ccltest.Run(t, ccltest.Job{Ranks: 2, Product: "atlas-a2"}, func(ctx context.Context, c *ccl.Comm) error {
		single, err1 := ddp.New(ctx, c, []ddp.Param{{Value: ccl.Slice([]float32{0}), Grad: onDevice(ctx, t, c, ccl.Float32, 1)}})
		double, err2 := ddp.New(ctx, c, []ddp.Param{{Value: ccl.Slice([]float32{0}), Grad: onDevice(ctx, t, c, ccl.Float64, 1)}})
		if err := errors.Join(err1, err2, single.SetStream(0, nil)); err != nil {
			return err
		}
		refused(t, single.Average(ctx, 1), ccl.ErrUnsupported, "no Avg of float32")
		refused(t, double.SetStream(0, nil), ccl.ErrUnsupported, "sums float64 only on the host")
		return double.Average(ctx, 1)
	})
}

func TestAFailedKernelReleasesTheOthers(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		m, err := ddp.New(ctx, c, []ddp.Param{{Value: ccl.Slice([]float32{0}), Grad: onDevice(ctx, t, c, ccl.Float32, 1)}})
		if err != nil {
			return err
		}
		failure := []error{nil, errors.New("the launch failed")}[c.Rank()]
		assert.NoError(t, m.SetStream(0, func(_, _ ccl.Buffer, _ float64) error { return failure }))
		assert.ErrorContains(t, m.Average(ctx, 1+c.Rank()), "the launch failed")
		return nil
	})
}
