package ddp_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/host"
)

func TestOwnedIsAnEqualCut(t *testing.T) {
	for _, ranks := range []int{1, 2, 3, 7, 16} {
		onRanks(t, ranks, func(ctx context.Context, c *ccl.Comm) error {
			params := []ddp.Param{param("a", 300), {Name: "frozen", Value: ccl.Slice([]int8{1})}, param("", 1), param("b", 257), param("b", 5), param("b#3", 258)}
			m, err := ddp.New(ctx, c, params, smallBuckets)
			if err != nil {
				return err
			}
			index := map[string]int{}
			for i, p := range m.Values() {
				index[p.Name] = i
			}
			assert.Equal(t, map[string]int{"a": 0, "frozen": 1, "#2": 2, "b#3#3": 3, "b#4": 4, "b#3": 5}, index)

			var mine [][2]int
			values, grads := m.Owned()
			for i, v := range values {
				p := params[index[v.Name]]
				to := v.From + v.Data.Len()
				assert.Equal(t, ddp.Part{Name: v.Name, From: v.From, Total: p.Value.Len(), Data: p.Grad.Sub(v.From, to)}, grads[i])
				assert.Same(t, &p.Value.Sub(v.From, to).Bytes()[0], &v.Data.Bytes()[0])
				assert.Same(t, &p.Grad.Sub(v.From, to).Bytes()[0], &grads[i].Data.Bytes()[0])
				for j := v.From; j < to; j++ {
					mine = append(mine, [2]int{index[v.Name], j})
				}
			}
			const total = 821
			assert.Contains(t, []int{total / ranks, (total + ranks - 1) / ranks}, len(mine))
			all, err := host.AllGather(ctx, c, mine)
			seen := map[[2]int]bool{}
			for _, element := range slices.Concat(all...) {
				seen[element] = true
			}
			assert.Equal(t, [2]int{total, total}, [2]int{len(seen), len(slices.Concat(all...))})
			return err
		})
	}
}

type manner struct{ device, stream bool }

// updateMixedTypes subtracts gradients from values of other types. All numbers are exact.
func updateMixedTypes(ctx context.Context, t *testing.T, c *ccl.Comm, how manner) error {
	var params []ddp.Param
	fill := func(n int, of func(i int) float64) (values []float64) {
		for i := range n {
			values = append(values, of(i))
		}
		return values
	}
	var squares float64
	for k, n := range []int{5, 300, 1, 30, 7, 420, 2} {
		value, grad := []ccl.DType{ccl.Float64, ccl.BFloat16, ccl.Float32}[k%3], []ccl.DType{ccl.Float32, ccl.Float16}[k/6]
		// Only the first and last ranks have samples, so their shares are exact.
		mine := fill(n, func(i int) float64 { return float64((i+k)%9 + []int{-1, 1}[min(c.Rank(), 1)]*min(c.Size()-1, 1)) })
		p := ddp.Param{Value: ccl.SliceAs(memory(n, value), value), Grad: ccl.SliceAs(encode(grad, mine), grad)}
		if how.stream || how.device && c.Rank()%2 == 1 {
			p = ddp.Param{Value: onDevice(ctx, t, c, value, make([]float64, n)...), Grad: onDevice(ctx, t, c, grad, mine...)}
		}
		params = append(params, p)
		for i := range n {
			squares += math.Pow(float64((i+k)%9), 2)
		}
	}
	m, err := ddp.New(ctx, c, params, smallBuckets)
	if err == nil && how.stream {
		err = m.SetStream(0, scaleKernel(ctx, c))
	}
	if err != nil {
		return err
	}
	samples := 0
	if c.Rank() == 0 || c.Rank() == c.Size()-1 {
		samples = 3
	}
	err = m.Update(ctx, samples, func(norm float64) (err error) {
		assert.Equal(t, math.Sqrt(squares), norm)
		values, grads := m.Owned()
		for i, v := range values {
			step := encode(v.Data.DType(), valuesOf(ctx, t, c, grads[i].Data))
			err = errors.Join(err, c.Copy(ctx, v.Data, ccl.SliceAs(step, v.Data.DType())))
		}
		return err
	})
	if err = errors.Join(err, m.Verify(ctx)); err != nil {
		return err
	}
	for k, p := range params {
		assert.Equal(t, fill(p.Value.Len(), func(i int) float64 { return float64((i + k) % 9) }), valuesOf(ctx, t, c, p.Value), "tensor %d", k)
	}
	return m.Close()
}

func TestUpdateMixedTypes(t *testing.T) {
	for _, ranks := range []int{1, 2, 3, 7} {
		onRanks(t, ranks, func(ctx context.Context, c *ccl.Comm) error { return updateMixedTypes(ctx, t, c, manner{}) })
	}
}

// In shared memory, Update gives the two long tensors buckets of their own, and Average does not.
func TestUpdateAndAverageTakeTurns(t *testing.T) {
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		params := []ddp.Param{param("a", 5), param("b", 50_000), param("c", 8), param("d", 60_001)}
		m, err := ddp.New(ctx, c, params)
		for step := 1; step <= 2 && err == nil; step++ {
			for _, p := range params {
				mustConvert(p.Grad, ccl.Slice(slices.Repeat([]float32{float32(step * c.Rank())}, p.Grad.Len())))
			}
			err = errors.Join(m.Average(ctx, 1), m.Update(ctx, []int{1, 1, 2}[c.Rank()], func(float64) error {
				values, grads := m.Owned()
				for i := range values {
					mustConvert(values[i].Data, grads[i].Data)
				}
				return nil
			}))
			for _, p := range params {
				assert.Equal(t, []float64{float64(step)}, slices.Compact(valuesOf(ctx, t, c, p.Value)))
			}
		}
		return err
	})
}

func TestDeathAtEachCallOfUpdate(t *testing.T) {
	dieAtEachCall(t, func(ctx context.Context, c *ccl.Comm) error {
		m, err := ddp.New(ctx, c, []ddp.Param{param("a", 300), param("b", 4), param("c", 4)}, smallBuckets)
		if err != nil {
			return err
		}
		return m.Update(ctx, 1, keep)
	})
}

func TestUpdateFailsOnAllRanks(t *testing.T) {
	errFull := errors.New("out of memory")
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		p, value, _ := floats("w", 3)
		m, err1 := ddp.New(ctx, c, []ddp.Param{p})
		tied, err2 := ddp.New(ctx, c, []ddp.Param{p, {Value: p.Value, Grad: param("", 3).Grad}})
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		refused(t, tied.Update(ctx, 1, keep), ccl.ErrInvalid, "list shared weights once")
		refused(t, m.Update(ctx, 1, nil), ccl.ErrInvalid, "no function")
		var err error
		switch c.Rank() {
		case 0:
			err = m.Update(ctx, 1, keep)
		default:
			err = m.Average(ctx, 1)
		}
		refused(t, err, ccl.ErrMismatch, "rank 0 is in Update, but rank 1 is in Average")

		err = m.Update(ctx, 1, func(float64) error {
			for _, err := range []error{m.Average(ctx, 1), m.Wait(), m.Ready(0), m.Verify(ctx), m.Accumulate(ctx, 1)} {
				assert.ErrorIs(t, err, ccl.ErrInvalid)
			}
			if c.Rank() == 1 {
				return errFull
			}
			value[c.Rank()] = 7
			return nil
		})
		refused(t, err, ddp.ErrStopped, "by rank 1: out of memory")
		assert.Equal(t, c.Rank() == 1, errors.Is(err, errFull))
		assert.Equal(t, []float32{7, 0, 7}, value)
		assert.NoError(t, m.Update(ctx, 1, keep))

		err = m.Update(ctx, 1, func(float64) error {
			if c.Rank() == 2 {
				return m.Close()
			}
			return nil
		})
		assert.ErrorContains(t, err, "closed during")
		return nil
	})
}

func TestClip(t *testing.T) {
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		a, _, first := floats("a", 1)
		second := []float64{4, 0}
		first[0] = float32(3 * c.Rank())
		m, err := ddp.New(ctx, c, []ddp.Param{a, {Value: ccl.Slice([]float32{0, 0}), Grad: ccl.Slice(second)}})
		if err != nil {
			return err
		}
		clip := func(limit float64) error {
			_, err := m.Clip(ctx, limit)
			return err
		}
		refused(t, clip(1), ccl.ErrInvalid, "after Average")
		assert.NoError(t, m.Average(ctx, 1))
		refused(t, clip(0), ccl.ErrInvalid, "above 0")
		refused(t, clip(math.NaN()), ccl.ErrInvalid, "above 0")
		refused(t, clip(float64(1+c.Rank())), ccl.ErrMismatch, "rank 0 clips to 1, but rank 1 to 2")
		for _, test := range [][4]float64{{math.Inf(1), 5, 3, 4}, {5, 5, 3, 4}, {2.5, 5, 1.5, 2}} {
			norm, err := m.Clip(ctx, test[0])
			assert.NoError(t, err)
			got := []float64{norm, float64(first[0]), second[0]}
			assert.Equal(t, test[1:], got)
		}
		for _, bad := range []float64{math.Inf(1), math.NaN()} {
			second[1] = bad
			assert.NoError(t, m.Average(ctx, 1))
			norm, err := m.Clip(ctx, 1)
			assert.NoError(t, err)
			assert.Equal(t, fmt.Sprint(bad, 1.5), fmt.Sprint(norm, first[0]))
		}
		return nil
	})
}

func TestAccumulate(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		grad := onDevice(ctx, t, c, ccl.Float16, 0)
		m, err := ddp.New(ctx, c, []ddp.Param{{Value: ccl.Slice([]int8{0})}, {Value: ccl.Slice([]float32{0}), Grad: grad}})
		if err != nil {
			return err
		}
		set := func(x float64) error {
			return c.Copy(ctx, grad, ccl.SliceAs(encode(ccl.Float16, []float64{x}), ccl.Float16))
		}
		refused(t, m.Accumulate(ctx, -1), ccl.ErrInvalid, "-1 samples")

		// A stopped step takes its sums with it.
		err = errors.Join(set(math.NaN()), m.Accumulate(ctx, 5))
		refused(t, m.SetStream(0, nil), ccl.ErrInvalid, "between Accumulate and its step")
		assert.ErrorIs(t, m.Stop(ctx, assert.AnError), ddp.ErrStopped)

		// Rank 0 has 3 samples of 61,440 and 1 of 4,096, whose sum float16 cannot hold. Rank 1 has 4 of 2,048.
		if c.Rank() == 0 {
			err = errors.Join(err, set(61440), m.Accumulate(ctx, 3), set(math.NaN()), m.Accumulate(ctx, 0), set(4096), m.Accumulate(ctx, 1), set(math.NaN()))
		} else {
			err = errors.Join(err, set(2048))
		}
		refused(t, m.Average(ctx, -1), ccl.ErrInvalid, "-1 samples")
		err = errors.Join(err, m.Begin(ctx, 4*c.Rank()), m.Ready(1), m.Wait())
		assert.Equal(t, []float64{24576}, valuesOf(ctx, t, c, grad))

		err = errors.Join(err, set(1), m.Average(ctx, 1))
		assert.Equal(t, []float64{1}, valuesOf(ctx, t, c, grad))
		return err
	})
}
