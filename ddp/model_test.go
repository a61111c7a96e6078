package ddp_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

func TestNewAndBroadcastCopyValues(t *testing.T) {
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		p, value, grad := floats("w", 2)
		tied, count := ddp.Param{Value: p.Value, Grad: ccl.Slice(make([]float64, 2))}, []int64{0}
		set := func() {
			value[0], value[1], grad[0], count[0] = float32(c.Rank()+1), -1, float32(c.Rank()), int64(c.Rank()+7)
		}
		set()
		m, err := ddp.New(ctx, c, []ddp.Param{p, tied, {Name: "count", Value: ccl.Slice(count)}, {}})
		if err != nil {
			return err
		}
		assert.Equal(t, []float32{1, -1}, value)
		assert.Equal(t, []int64{7}, count)
		assert.Equal(t, float32(c.Rank()), grad[0])

		set()
		assert.ErrorIs(t, m.Broadcast(ctx, 3), ccl.ErrInvalid)
		err = m.Broadcast(ctx, 2)
		assert.Equal(t, []float32{3, -1}, value)
		assert.Equal(t, []int64{9}, count)
		return err
	})
}

func TestNewNamesTheFirstDifference(t *testing.T) {
	a, b, c := func() ddp.Param { return param("a", 4) }, func() ddp.Param { return param("b", 4) }, func() ddp.Param { return param("c", 2) }
	halves := func(t ccl.DType) ccl.Buffer { return ccl.SliceAs(make([]uint16, 4), t) }
	shared := param("a", 4)
	for name, test := range map[string]struct {
		params []ddp.Param // of rank 2
		option ddp.Option
		kind   error
		want   string
	}{
		"fewer": {[]ddp.Param{a(), b()}, nil, ccl.ErrMismatch,
			`tensor 2 is "c" (2 float32) on rank 0, but missing on rank 2; they have 3 and 2 tensors`},
		"more": {[]ddp.Param{a(), b(), c(), param("d\n", 1)}, nil, ccl.ErrMismatch,
			`tensor 3 is missing on rank 0, but "d\n" (1 float32) on rank 2; they have 3 and 4 tensors`},
		"order": {[]ddp.Param{b(), a(), c()}, nil, ccl.ErrMismatch,
			`tensor 0 is "a" (4 float32) on rank 0, but "b" (4 float32) on rank 2`},
		"length, with the same total": {[]ddp.Param{a(), param("b", 3), param("c", 3)}, nil, ccl.ErrMismatch,
			`tensor 1 is "b" (4 float32) on rank 0, but "b" (3 float32) on rank 2`},
		"type": {[]ddp.Param{a(), {Name: "b", Value: halves(ccl.Float16), Grad: halves(ccl.Float16)}, c()}, nil, ccl.ErrMismatch,
			`tensor 1 is "b" (4 float32) on rank 0, but "b" (4 float16) on rank 2`},
		"gradient's type": {[]ddp.Param{a(), {Name: "b", Value: b().Value, Grad: halves(ccl.BFloat16)}, c()}, nil, ccl.ErrMismatch,
			`but "b" (4 float32, gradient of 4 bfloat16) on rank 2`},
		"frozen": {[]ddp.Param{{Name: "a", Value: a().Value}, b(), c()}, nil, ccl.ErrMismatch, `but "a" (4 float32, no gradient) on rank 2`},
		"option": {[]ddp.Param{a(), b(), c()}, ddp.WithBFloat16(true), ccl.ErrMismatch, "WithBFloat16(true) on rank 2"},

		"none":        {nil, nil, ccl.ErrInvalid, "on rank 2, there are no tensors"},
		"bucket size": {[]ddp.Param{a(), b(), c()}, ddp.WithBucketBytes(0), ccl.ErrInvalid, "on rank 2, WithBucketBytes needs 1 or more"},
		"integers": {[]ddp.Param{{Name: "a", Value: a().Value, Grad: halves(ccl.Uint16)}}, nil, ccl.ErrInvalid,
			`tensor 0 "a" has a gradient of uint16`},
		"short gradient": {[]ddp.Param{{Value: a().Value, Grad: c().Grad}}, nil, ccl.ErrInvalid, "tensor 0 has 4 elements, but its gradient has 2"},
		"nil gradient":   {[]ddp.Param{{Value: a().Value, Grad: ccl.Slice[float32](nil)}}, nil, ccl.ErrInvalid, "but its gradient has 0"},
		"bad bounds":     {[]ddp.Param{a(), {Name: "b", Value: b().Value.Sub(3, 9)}, c()}, nil, ccl.ErrInvalid, `tensor 1 "b" is unusable`},
		"bad type":       {[]ddp.Param{{Value: a().Value, Grad: halves(99)}}, nil, ccl.ErrInvalid, "tensor 0 is unusable"},
		"own gradient":   {[]ddp.Param{{Value: shared.Value, Grad: shared.Value}}, nil, ccl.ErrInvalid, "tensor 0 is unusable"},
		"listed twice":   {[]ddp.Param{shared, b(), shared, c()}, nil, ccl.ErrInvalid, `tensor 2 "a" overlaps an earlier one`},
	} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, 3, func(ctx context.Context, comm *ccl.Comm) error {
				first, value, _ := floats("a", 4)
				value[0] = float32(comm.Rank())
				params, option := []ddp.Param{first, b(), c()}, ddp.Option(nil)
				if comm.Rank() == 2 {
					params, option = test.params, test.option
				}
				_, err := ddp.New(ctx, comm, params, option)
				refused(t, err, test.kind, test.want)
				assert.Equal(t, float32(comm.Rank()), value[0])
				return comm.Barrier(ctx)
			})
		})
	}
}

func TestEarliestTensorWinsOverEarliestRank(t *testing.T) {
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		lengths := [][]int{{1, 1}, {1, 2}, {2, 1}}[c.Rank()]
		_, err := ddp.New(ctx, c, []ddp.Param{param("a", lengths[0]), param("b", lengths[1])})
		assert.EqualError(t, err, `ddp: ranks disagree: tensor 0 is "a" (1 float32) on rank 0, but "a" (2 float32) on rank 2`)
		return nil
	})
}

func TestVerifyNamesTensorAndRanks(t *testing.T) {
	onRanks(t, 4, func(ctx context.Context, c *ccl.Comm) error {
		p, value, _ := floats("b", 40_000)
		statistics := []float32{0}
		m, err := ddp.New(ctx, c, []ddp.Param{{Value: ccl.Slice(statistics)}, param("a", 3), p})
		if err != nil {
			return err
		}
		statistics[0] = float32(c.Rank())
		assert.NoError(t, m.Verify(ctx))

		minusZero, tiny := float32(math.Copysign(0, -1)), float32(math.SmallestNonzeroFloat32)
		for _, test := range []struct {
			values [4]float32
			want   []int
		}{
			{[4]float32{0, 0, tiny, 0}, []int{2}},
			{[4]float32{minusZero, 0, 0, 0}, []int{0}},
			{[4]float32{1, 2, 2, 1}, []int{1, 2}},
			{[4]float32{1, 2, 3, 3}, []int{0, 1}},
		} {
			value[len(value)-1] = test.values[c.Rank()]
			err := m.Verify(ctx)
			assert.Equal(t, &ddp.DriftError{Index: 2, Name: "b", Ranks: test.want}, err)
			refused(t, err, ccl.ErrMismatch, `tensor 2 "b" has drifted on rank`)
		}
		return errors.Join(m.Broadcast(ctx, 1), m.Verify(ctx))
	})
}

func TestVerifyReadsDeviceMemory(t *testing.T) {
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) (err error) {
		p, value, _ := floats("w", 40_000)
		value[39_999] = 1
		if c.Rank() == 1 {
			p.Value, err = c.Alloc(len(value), ccl.Float32)
			assert.NoError(t, err)
		}
		m, err := ddp.New(ctx, c, []ddp.Param{p})
		if err != nil {
			return err
		}
		assert.NoError(t, m.Verify(ctx))
		if c.Rank() == 1 {
			err = c.Copy(ctx, p.Value.Sub(39_999, 40_000), ccl.Slice([]float32{2}))
		}
		assert.Equal(t, &ddp.DriftError{Name: "w", Ranks: []int{1}}, m.Verify(ctx))
		return err
	})
}

func TestFirstStepCatchesWeightsSetAfterNew(t *testing.T) {
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		p, value, _ := floats("w", 3)
		m, err := ddp.New(ctx, c, []ddp.Param{p})
		if err != nil {
			return err
		}
		assert.NoError(t, m.Verify(ctx))
		if c.Rank() == 0 {
			value[1] = 5 // a checkpoint that only this rank loads
		}
		assert.ErrorContains(t, m.Average(ctx, 1), `tensor 0 "w" has drifted on rank 0`)
		assert.NoError(t, m.Begin(ctx, 1))
		assert.ErrorContains(t, m.Wait(), `tensor 0 "w" has drifted on rank 0`)
		return errors.Join(m.Broadcast(ctx, 0), m.Average(ctx, 1))
	})
}

func TestRebind(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		old, _, oldGrad := floats("a", 2)
		oldGrad[0] = float32(c.Rank())
		m, err := ddp.New(ctx, c, []ddp.Param{old, param("b", 1)})
		if err != nil {
			return err
		}
		moved, _, grad := floats("a", 2)
		grad[1] = float32(4 * c.Rank())
		assert.NoError(t, m.Rebind([]ddp.Param{moved, param("b", 1)}))

		refused(t, m.Rebind([]ddp.Param{old}), ccl.ErrInvalid, "the number of tensors was 2, but is now 1")
		refused(t, m.Rebind([]ddp.Param{old, param("b", 2)}), ccl.ErrInvalid, `tensor 1 was "b" (1 float32), but is now "b" (2 float32)`)
		refused(t, m.Rebind([]ddp.Param{old, param("c", 1)}), ccl.ErrInvalid, `but is now "c"`)
		refused(t, m.Rebind([]ddp.Param{old, {Name: "b", Value: param("", 1).Value, Grad: old.Grad.Sub(0, 1)}}), ccl.ErrInvalid, "overlaps")

		err = m.Average(ctx, 1)
		assert.Equal(t, []float32{0, 2}, grad)
		assert.Equal(t, []float32{float32(c.Rank()), 0}, oldGrad)
		return errors.Join(err, c.Close(), m.Close())
	})
}

func TestNilArguments(t *testing.T) {
	var none context.Context
	for _, ctx := range []context.Context{none, t.Context()} {
		_, err1 := ddp.New(ctx, nil, nil)
		_, err2 := ddp.NewSampler(ctx, nil, ddp.Sampling{Samples: 1, Batch: 1})
		_, err3 := ddp.BroadcastBytes(ctx, nil, nil, 0)
		_, err4 := ddp.GatherBytes(ctx, nil, nil, 0)
		for _, err := range []error{err1, err2, err3, err4, ddp.AverageMetrics(ctx, nil, 1, nil)} {
			refused(t, err, ccl.ErrInvalid, "is nil")
		}
	}
}
