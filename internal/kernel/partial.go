package kernel

import (
	"math/bits"
	"unsafe"

	"github.com/ccl/ccl/hal"
)

// An integer Avg is summed in 16-bit digits, lowest first, each in an int32. The top digit of a signed type has the
// sign. Every other digit is held less digitBias, so that all are in the range of int16, and the sums of maxRanks fit.
const (
	digitBits = 16
	digitBias = 1 << (digitBits - 1)
	maxRanks  = 1 << 16
)

type integer interface{ signed | unsigned }

func isSigned[T integer]() bool { return ^T(0) < 0 }

func digitsOf[T integer]() int { return (int(unsafe.Sizeof(T(0))) + 1) / 2 }

// ToPartial converts all of src, of type t, at the start of dst, to the form that package call's PartialOf gives a
// reduction that widens. The two must not overlap.
func ToPartial(t hal.DType, dst, src []byte) {
	switch digits := view[int32](dst); t {
	case hal.Int8:
		toDigits(digits, view[int8](src))
	case hal.Int16:
		toDigits(digits, view[int16](src))
	case hal.Int32:
		toDigits(digits, view[int32](src))
	case hal.Int64:
		toDigits(digits, view[int64](src))
	case hal.Uint8:
		toDigits(digits, src)
	case hal.Uint16:
		toDigits(digits, view[uint16](src))
	case hal.Uint32:
		toDigits(digits, view[uint32](src))
	case hal.Uint64:
		toDigits(digits, view[uint64](src))
	default:
		Widen(t, dst, src)
	}
}

// FromPartial fills dst with the result of op, given in all the combined partial results of exactly so many ranks.
// It may overwrite all. The two must not overlap.
func FromPartial(t hal.DType, op hal.ReduceOp, dst, all []byte, ranks int) {
	checkConversion(t.IsFloat() || op == hal.Avg && 0 < ranks && ranks <= maxRanks)
	switch sums := view[int32](all); t {
	case hal.Int8:
		meanOfDigits(view[int8](dst), sums, ranks)
	case hal.Int16:
		meanOfDigits(view[int16](dst), sums, ranks)
	case hal.Int32:
		meanOfDigits(view[int32](dst), sums, ranks)
	case hal.Int64:
		meanOfDigits(view[int64](dst), sums, ranks)
	case hal.Uint8:
		meanOfDigits(dst, sums, ranks)
	case hal.Uint16:
		meanOfDigits(view[uint16](dst), sums, ranks)
	case hal.Uint32:
		meanOfDigits(view[uint32](dst), sums, ranks)
	case hal.Uint64:
		meanOfDigits(view[uint64](dst), sums, ranks)
	default:
		if op == hal.Avg {
			Reduce(hal.Float32, op, all, [][]byte{all}, ranks)
		}
		Narrow(t, dst, all)
	}
}

func toDigits[T integer](digits []int32, src []T) {
	n := digitsOf[T]()
	digits = digits[:n*len(src)]
	for i, x := range src {
		for d := range n {
			rest := int64(x) >> (digitBits * d)
			if isSigned[T]() && d == n-1 {
				digits[n*i+d] = int32(rest)
			} else {
				digits[n*i+d] = int32(uint16(rest)) - digitBias
			}
		}
	}
}

func meanOfDigits[T integer](dst []T, sums []int32, ranks int) {
	n, bias := digitsOf[T](), int64(ranks)*digitBias
	sums = sums[:n*len(dst)]
	for i := range dst {
		var halves [2]int64
		for d := range n {
			sum := int64(sums[n*i+d])
			if !isSigned[T]() || d < n-1 {
				sum += bias
			}
			halves[d/2] += sum << (digitBits * (d % 2))
		}
		dst[i] = quotient[T](halves[0], halves[1], ranks)
	}
}

// averageInts is Reduce for an Avg of integers. It sums 64-bit values as two halves.
func averageInts[T integer](dst []T, srcs [][]byte, ranks int) {
	for at := 0; at < len(dst); at += block {
		out := dst[at:min(at+block, len(dst))]
		var lows, highs [block]int64
		for _, src := range srcs {
			for i, x := range view[T](src)[at:][:len(out)] {
				if unsafe.Sizeof(x) < 8 {
					lows[i] += int64(x)
				} else {
					lows[i] += int64(uint32(x))
					highs[i] += int64(x >> (4 * unsafe.Sizeof(x)))
				}
			}
		}
		for i := range out {
			out[i] = quotient[T](lows[i], highs[i], ranks)
		}
	}
}

// quotient divides low + high·2³² by ranks, and truncates toward zero. Only a 64-bit type has a high half, and its
// low half is not negative.
func quotient[T integer](low, high int64, ranks int) T {
	if unsafe.Sizeof(T(0)) < 8 {
		return T(low / int64(ranks))
	}
	lo, carry := bits.Add64(uint64(high)<<32, uint64(low), 0)
	hi := uint64(high>>32) + carry
	negative := int64(hi) < 0
	if negative {
		lo, carry = bits.Sub64(0, lo, 0)
		hi = -hi - carry
	}
	q, _ := bits.Div64(hi%uint64(ranks), lo, uint64(ranks))
	if negative {
		q = -q
	}
	return T(q)
}
