package ddp_test

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

func onRanks(t testing.TB, n int, fn func(context.Context, *ccl.Comm) error, opts ...ccl.Option) {
	t.Helper()
	ccltest.Run(t, ccltest.Job{Ranks: n, Options: opts}, fn)
}

// floats is a tensor with float32 weights and gradient.
func floats(name string, n int) (p ddp.Param, value, grad []float32) {
	value, grad = make([]float32, n), make([]float32, n)
	return ddp.Param{Name: name, Value: ccl.Slice(value), Grad: ccl.Slice(grad)}, value, grad
}

func param(name string, n int) ddp.Param {
	p, _, _ := floats(name, n)
	return p
}

func memory(n int, t ccl.DType) []byte { return make([]byte, n*t.Size(), n*t.Size()+16) } // large enough to be aligned

func mustConvert(dst, src ccl.Buffer) {
	if err := ccl.Convert(dst, src, 1); err != nil {
		panic(err)
	}
}

func encode(t ccl.DType, values []float64) []byte {
	data := memory(len(values), t)
	mustConvert(ccl.SliceAs(data, t), ccl.Slice(values))
	return data
}

func decode(t ccl.DType, data []byte) []float64 {
	values := make([]float64, len(data)/t.Size())
	mustConvert(ccl.Slice(values), ccl.SliceAs(data, t))
	return values
}

type shape struct {
	n int
	t ccl.DType
}

// mixedShapes has every floating-point type, fused and alone, in buckets of smallBuckets.
var mixedShapes = []shape{
	{3, ccl.Float32}, {7, ccl.Float16}, {1, ccl.Float64}, {500, ccl.Float32}, {0, ccl.Float32}, {33, ccl.BFloat16},
	{200, ccl.Float64}, {5, ccl.Float8E4M3}, {61, ccl.Float32}, {9, ccl.Float16}, {2, ccl.Float64}, {6, ccl.Float8E5M2},
	{700, ccl.BFloat16}, {240, ccl.Float32},
}

var smallBuckets = ddp.WithBucketBytes(1 << 10)

// epsilon is the spacing of a type's values, relative to their size, at its widest.
var epsilon = map[ccl.DType]float64{
	ccl.Float64: 0x1p-52, ccl.Float32: 0x1p-23, ccl.Float16: 0x1p-10, ccl.BFloat16: 0x1p-7, ccl.Float8E4M3: 0x1p-3, ccl.Float8E5M2: 0x1p-2,
}

// gradient is exact in its type. In the wide types it uses bits that a narrower type would lose.
func gradient(t ccl.DType, rank, step, tensor, i int) float64 {
	x := float64(1+(3*rank+step+5*tensor+i)%7) * float64(1-2*(i%2))
	if t.Size() >= 4 {
		x *= 1 + 64*epsilon[t]
	}
	return x
}

// trial averages known gradients and compares the result with a plain weighted mean.
type trial struct {
	shapes   []shape
	samples  [][]int // by step and rank
	device   bool    // odd ranks keep their tensors in device memory
	overlap  bool    // ranks mark gradients in orders of their own, and some not at all
	bfloat16 bool
	stream   bool // all ranks keep their gradients in device memory, and call SetStream
}

func (tr trial) run(ctx context.Context, t *testing.T, c *ccl.Comm) (err error) {
	params := make([]ddp.Param, len(tr.shapes))
	for i, s := range tr.shapes {
		value := encode(s.t, slices.Repeat([]float64{float64(c.Rank())}, s.n))
		params[i] = ddp.Param{Value: ccl.SliceAs(value, s.t), Grad: ccl.SliceAs(memory(s.n, s.t), s.t)}
		if tr.stream || tr.device && c.Rank()%2 == 1 {
			if params[i].Grad, err = c.Alloc(s.n, s.t); err != nil {
				return err
			}
		}
	}
	m, err := ddp.New(ctx, c, params, smallBuckets, ddp.WithBFloat16(tr.bfloat16))
	if err == nil && tr.stream {
		err = m.SetStream(0, scaleKernel(ctx, c))
	}
	if err != nil {
		return err
	}
	for step, samples := range tr.samples {
		for i, s := range tr.shapes {
			values := make([]float64, s.n)
			for j := range values {
				if values[j] = gradient(s.t, c.Rank(), step, i, j); samples[c.Rank()] == 0 {
					values[j] = math.NaN()
				}
			}
			if err := c.Copy(ctx, params[i].Grad, ccl.SliceAs(encode(s.t, values), s.t)); err != nil {
				return err
			}
		}
		if err := tr.average(ctx, m, c.Rank()+step, samples[c.Rank()]); err != nil {
			return err
		}
		if tr.stream {
			if err := awaitStream(ctx, c); err != nil {
				return err
			}
		}
		var bits []byte
		for i, s := range tr.shapes {
			data := memory(s.n, s.t)
			if err := c.Copy(ctx, ccl.SliceAs(data, s.t), params[i].Grad); err != nil {
				return err
			}
			if err := tr.check(step, i, decode(s.t, data)); err != nil {
				return err
			}
			bits = append(bits, data...)
		}
		first, err := ddp.BroadcastBytes(ctx, c, bits, 0)
		if err != nil {
			return err
		}
		assert.Equal(t, first, bits, "rank %d has other bits than rank 0 in step %d", c.Rank(), step)
	}
	return m.Close()
}

func (tr trial) average(ctx context.Context, m *ddp.Model, manner, samples int) error {
	if !tr.overlap || manner%4 == 3 {
		return m.Average(ctx, samples)
	}
	if err := m.Begin(ctx, samples); err != nil {
		return err
	}
	for i := range tr.shapes {
		if manner%4 == 2 && i > len(tr.shapes)/2 {
			break
		}
		if manner%4 != 1 {
			i = len(tr.shapes) - 1 - i
		}
		if err := m.Ready(i); err != nil {
			return err
		}
	}
	return m.Wait()
}

func (tr trial) check(step, tensor int, got []float64) error {
	t, samples := tr.shapes[tensor].t, tr.samples[step]
	tolerance := epsilon[t]
	if tr.bfloat16 {
		tolerance = max(tolerance, epsilon[ccl.BFloat16])
	}
	if t.Size() >= 4 {
		tolerance *= 4
	}
	for i, x := range got {
		var sum, total float64
		for rank, n := range samples {
			sum, total = sum+float64(n)*gradient(t, rank, step, tensor, i), total+float64(n)
		}
		if want := sum / total; !(math.Abs(x-want) <= tolerance*math.Abs(want)) {
			return fmt.Errorf("step %d, tensor %d of %v, element %d: got %v, want %v", step, tensor, t, i, x, want)
		}
	}
	return nil
}

// steps returns an even step, an uneven one, one in which only the last rank has samples, and an even one.
func steps(ranks int) [][]int {
	all := make([][]int, 4)
	for rank := range ranks {
		for step, n := range []int{16, 1 + 3*rank, 5 * ((rank + 1) / ranks), 1} {
			all[step] = append(all[step], n)
		}
	}
	return all
}
