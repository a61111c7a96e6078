package verify

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func TestFormatsAgreeWithKnownCodes(t *testing.T) {
	for _, tc := range []struct {
		dtype hal.DType
		value float64
		bits  uint64
	}{
		{hal.Float16, 1, 0x3C00}, {hal.Float16, -65504, 0xFBFF}, {hal.Float16, 0x1p-24, 1}, {hal.Float16, 0x1p-14, 0x400},
		{hal.BFloat16, 1, 0x3F80}, {hal.BFloat16, -3.140625, 0xC049},
		{hal.Float8E4M3, 1, 0x38}, {hal.Float8E4M3, 448, 0x7E}, {hal.Float8E4M3, 0x1p-9, 1},
		{hal.Float8E5M2, 1, 0x3C}, {hal.Float8E5M2, -57344, 0xFB}, {hal.Float8E5M2, 0x1p-16, 1},
	} {
		assert.Equal(t, tc.bits, formats[tc.dtype].encode(tc.value), tc)
		assert.Equal(t, tc.value, formats[tc.dtype].decode(tc.bits), tc)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		v := math.Ldexp(random.NormFloat64(), random.IntN(260)-140)
		require.Equal(t, math.Float64bits(v), formats[hal.Float64].encode(v))
		require.Equal(t, v, formats[hal.Float64].decode(math.Float64bits(v)))
		require.Equal(t, uint64(math.Float32bits(float32(v))), formats[hal.Float32].encode(v))
	}
}

func eachReduction(ranks []int, f func(inputs)) {
	for _, n := range ranks {
		for _, dtype := range hal.DTypes() {
			for _, op := range hal.ReduceOps() {
				f(inputs{dtype: dtype, op: op, ranks: n, seed: uint64(n)})
			}
		}
	}
}

func exactly(t hal.DType, bits uint64) *big.Float {
	v := new(big.Float).SetPrec(512)
	switch {
	case t.IsFloat():
		return v.SetFloat64(formats[t].decode(bits))
	case isSigned(t):
		return v.SetInt64(signExtend(t, bits))
	}
	return v.SetUint64(bits)
}

func representable(t hal.DType, v *big.Float) bool {
	var bits uint64
	switch {
	case t.IsFloat():
		f, _ := v.Float64()
		if math.Abs(f) > 448 && t.Size() == 1 || math.Abs(f) > 65504 && t == hal.Float16 {
			return false
		}
		bits = formats[t].encode(f)
	case isSigned(t):
		i, _ := v.Int64()
		bits = uint64(i)
	default:
		bits, _ = v.Uint64()
	}
	return exactly(t, truncate(t, bits)).Cmp(v) == 0
}

func TestPartialResultsAreExactInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	eachReduction([]int{2, 3, 7, 200}, func(in inputs) {
		if in.op == hal.Max || in.op == hal.Min || in.op == hal.Avg && !in.dtype.IsFloat() {
			return
		}
		for i := range 2000 / in.ranks {
			order := random.Perm(in.ranks)
			partial := exactly(in.dtype, in.element(order[0], i))
			for _, rank := range order[1:] {
				if v := exactly(in.dtype, in.element(rank, i)); in.op == hal.Prod {
					partial.Mul(partial, v)
				} else {
					partial.Add(partial, v)
				}
				if !representable(in.dtype, partial) {
					t.Fatalf("%+v: element %d reaches %v", in, i, partial)
				}
			}
		}
	})
}

// noticed reports whether a short call's result is rejected when got computes it.
func noticed(in inputs, got func(i int) uint64) bool {
	for i := range in.ranks + 66 {
		if got, want := got(i), in.reduced(i); got != want && !in.matches(got, want) {
			return true
		}
	}
	return false
}

// reducedAs folds in's values on those ranks as another type and reduction.
func reducedAs(in, as inputs, ranks func(int) int, i int) uint64 {
	t := as.dtype
	switch {
	case t.IsFloat():
		return formats[t].encode(fold(as, func(r int) float64 { return formats[t].decode(in.element(ranks(r), i)) }))
	case as.op == hal.Avg:
		return as.mean(func(r int) uint64 { return in.element(ranks(r), i) })
	case isSigned(t):
		return truncate(t, uint64(fold(as, func(r int) int64 { return signExtend(t, in.element(ranks(r), i)) })))
	}
	return truncate(t, fold(as, func(r int) uint64 { return in.element(ranks(r), i) }))
}

func TestInputsTellMistakesApart(t *testing.T) {
	same := func(rank int) int { return rank }
	eachReduction([]int{2, 3, 7}, func(in inputs) {
		for _, op := range hal.ReduceOps() {
			as := in
			as.op = op
			assert.Equal(t, op != in.op, noticed(in, func(i int) uint64 { return reducedAs(in, as, same, i) }), "%+v as %v", in, op)
		}
		for lost := range in.ranks {
			twice := func(rank int) int {
				if rank == lost {
					return (rank + 1) % in.ranks
				}
				return rank
			}
			assert.True(t, noticed(in, func(i int) uint64 { return reducedAs(in, in, twice, i) }), "%+v without rank %d", in, lost)
		}
		for _, other := range hal.DTypes() {
			if other == in.dtype || other.Size() != in.dtype.Size() {
				continue
			}
			// Some pairs of types share some reductions, such as the signed and unsigned sum, but never all.
			told := false
			for _, op := range hal.ReduceOps() {
				in, as := in, in
				in.op, as.op, as.dtype = op, op, other
				told = told || noticed(in, func(i int) uint64 { return reducedAs(in, as, same, i) })
			}
			assert.True(t, told, "%+v as %v", in, other)
		}
	})
}

func TestAMeanOfAWrappedSumIsNoticed(t *testing.T) {
	eachReduction([]int{2, 3, 7}, func(in inputs) {
		if in.op != hal.Avg || in.dtype.IsFloat() {
			return
		}
		assert.True(t, noticed(in, func(i int) uint64 {
			var sum uint64
			for rank := range in.ranks {
				sum += in.element(rank, i)
			}
			if isSigned(in.dtype) {
				return truncate(in.dtype, uint64(signExtend(in.dtype, sum)/int64(in.ranks)))
			}
			return truncate(in.dtype, sum) / uint64(in.ranks)
		}), "%+v", in)
	})
}

// NCCL averages floats by scaling each input with the rounded reciprocal, in the type itself.
func TestAverageMayBeScaledFirst(t *testing.T) {
	eachReduction([]int{2, 3, 5, 7, 8, 24, 200}, func(in inputs) {
		if in.op != hal.Avg || !in.dtype.IsFloat() {
			return
		}
		f := formats[in.dtype]
		round := func(v float64) float64 { return f.decode(f.encode(v)) }
		assert.False(t, noticed(in, func(i int) uint64 {
			var sum float64
			for rank := range in.ranks {
				sum = round(sum + round(f.decode(in.element(rank, i))*round(1/float64(in.ranks))))
			}
			return f.encode(sum)
		}), "%+v", in)
	})
}
