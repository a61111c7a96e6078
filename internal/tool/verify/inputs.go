package verify

import (
	"math"
	"math/big"

	"github.com/ccl/ccl/hal"
)

// period is the number of elements after which a rank's input repeats, which lets large buffers be filled and
// compared at the speed of memory. It is prime, so a chunk that lands in the wrong place does not match.
const period = 1021

// inputs gives each rank's src for one call, and the reduction of them all.
//
// Vendors keep their own order and rounding, and some saturate integers. So the values are such that every partial
// result, in any order, is exact and in range. Within that they use as many bits as they can, and both signs, so
// that a call made with another type or reduction gives another result. Where a type is too narrow for all ranks to
// contribute to one element, they take turns and the others hold the reduction's identity. The exception is
// an Avg of integers, which must be right for any values, and so gets any.
type inputs struct {
	dtype hal.DType
	op    hal.ReduceOp // 0 for data that is only moved
	ranks int
	seed  uint64
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (in inputs) random(rank, i int) uint64 {
	return mix(mix(in.seed+1) + uint64(rank+1)<<32 + uint64(i))
}

// contributors is the number of ranks that hold something other than the identity in one element of a sum or product.
func (in inputs) contributors() int {
	limit := 64
	switch narrow := in.dtype.Size() == 1; {
	case in.op == hal.Prod:
		limit = 3
	case in.op == hal.Avg && in.dtype.IsFloat():
		limit = 3 // each adds a rounding to the tolerance
		if narrow {
			limit = 2
		}
	case narrow:
		limit = 4
	}
	return min(in.ranks, limit)
}

// element returns the bits of element i on a rank.
func (in inputs) element(rank, i int) uint64 {
	i %= period
	r := in.random(rank, i)
	if in.op == 0 {
		return truncate(in.dtype, r)
	}
	turn := (rank + i*in.contributors()) % in.ranks
	if in.dtype.IsFloat() {
		return formats[in.dtype].encode(in.float(r, in.random(-1, i), turn))
	}
	return truncate(in.dtype, in.integer(r, turn))
}

func (in inputs) integer(r uint64, turn int) uint64 {
	if in.op == hal.Max || in.op == hal.Min || in.op == hal.Avg {
		return r
	}
	k, width := in.contributors(), 8*in.dtype.Size()
	if isSigned(in.dtype) {
		width--
	}
	limit, identity := uint64(math.MaxUint64)>>(64-width)/uint64(k), uint64(0)
	if in.op == hal.Prod {
		limit, identity = math.MaxUint64>>(64-width/k), 1
	}
	if turn >= k {
		return identity
	}
	v := 1 + r%limit
	if isSigned(in.dtype) && mix(r)&1 == 1 {
		return -v
	}
	return v
}

// float makes a value from r, which is this rank's own random number, and common, which all ranks share.
func (in inputs) float(r, common uint64, turn int) float64 {
	p, k := formats[in.dtype].precision(), in.contributors()
	sign := 1 - 2*float64(mix(r)&1)
	// within returns a number in [1, 2) of that many significant bits.
	within := func(bits int) float64 { return 1 + scale(float64(r%(1<<(bits-1))), 1-bits) }
	switch {
	case in.op == hal.Max || in.op == hal.Min:
		return sign * scale(within(p), int(r>>56%11)-5)
	case in.op == hal.Prod && turn >= k:
		return 1
	case in.op == hal.Prod:
		bits := [...]int{p - p/2, p / 2, 1}[turn]
		return sign * scale(within(bits), int(r>>56%3)-1)
	case turn >= k:
		return 0
	}
	whole := float64(1 + r%(1<<p/uint64(k)))
	if in.op == hal.Avg {
		// One sign for all keeps the error relative, and the factor keeps the quotients normal.
		return (1 - 2*float64(common&1)) * 16 * whole
	}
	return sign * scale(whole, int(common%7)-3)
}

// reduced returns the bits of element i of the reduction over all ranks.
func (in inputs) reduced(i int) uint64 {
	switch t := in.dtype; {
	case t.IsFloat():
		f := formats[t]
		return f.encode(fold(in, func(rank int) float64 { return f.decode(in.element(rank, i)) }))
	case in.op == hal.Avg:
		return in.mean(func(rank int) uint64 { return in.element(rank, i) })
	case isSigned(t):
		return truncate(t, uint64(fold(in, func(rank int) int64 { return signExtend(t, in.element(rank, i)) })))
	default:
		return fold(in, func(rank int) uint64 { return in.element(rank, i) })
	}
}

// mean returns the bits of the mean of integers, truncated toward zero.
func (in inputs) mean(bits func(rank int) uint64) uint64 {
	var sum, v big.Int
	for rank := range in.ranks {
		if isSigned(in.dtype) {
			v.SetInt64(signExtend(in.dtype, bits(rank)))
		} else {
			v.SetUint64(bits(rank))
		}
		sum.Add(&sum, &v)
	}
	if sum.Quo(&sum, v.SetInt64(int64(in.ranks))); sum.Sign() < 0 {
		return truncate(in.dtype, uint64(sum.Int64()))
	}
	return sum.Uint64()
}

func fold[T int64 | uint64 | float64](in inputs, value func(rank int) T) T {
	result := value(0)
	for rank := 1; rank < in.ranks; rank++ {
		switch v := value(rank); in.op {
		case hal.Sum, hal.Avg:
			result += v
		case hal.Prod:
			result *= v
		case hal.Max:
			result = max(result, v)
		case hal.Min:
			result = min(result, v)
		}
	}
	if in.op == hal.Avg {
		result /= T(in.ranks)
	}
	return result
}

// matches reports whether got is as good a result of the reduction as want, whose bits differ.
// A zero may have either sign. An average of floats may have been scaled before it was summed, with a rounded
// reciprocal, unless the division is by a power of two and so exact.
func (in inputs) matches(got, want uint64) bool {
	if !in.dtype.IsFloat() {
		return false
	}
	f := formats[in.dtype]
	g, w := f.decode(got), f.decode(want)
	var tolerance float64
	if in.op == hal.Avg {
		unit := scale(1, -f.precision())
		// A reciprocal below the normal range keeps fewer bits.
		tiny := scale(float64(in.ranks), f.minExponent())
		if in.ranks&(in.ranks-1) != 0 || tiny > 1 {
			roundings := float64(in.contributors() + 2)
			tolerance = math.Expm1(roundings*math.Log1p(unit)) + unit*math.Floor(tiny)
		}
	}
	return math.Abs(g-w) <= tolerance*math.Abs(w)
}
