package kernel

import (
	"math"
	"math/big"
	"slices"
	"testing"

	"github.com/ccl/ccl/hal"
)

// The reference works one element at a time from the formats' definitions, and shares no code with
// the kernels.

var narrowTypes = []hal.DType{hal.Float16, hal.BFloat16, hal.Float8E4M3, hal.Float8E5M2}

func forEachImplementation(t *testing.T, test func(*testing.T, *implementation)) {
	for _, m := range available() {
		t.Run(m.name, func(t *testing.T) { test(t, &m) })
	}
}

func get(b []byte, size, i int) (bits uint64) {
	for j := range size {
		bits |= uint64(b[i*size+j]) << (8 * j)
	}
	return bits
}

func put(b []byte, size, i int, bits uint64) {
	for j := range size {
		b[i*size+j] = byte(bits >> (8 * j))
	}
}

func pack(size int, values ...uint64) []byte {
	b := make([]byte, size*len(values))
	for i, bits := range values {
		put(b, size, i, bits)
	}
	return b
}

// format describes an 8- or 16-bit float.
type format struct {
	sign, nan uint64
	// ladder holds the value of each encoding from 0 up. In all but E4M3 the last stands for
	// infinity, and holds the power of two that would come next.
	ladder              []float64
	infinite, saturates bool
}

var formats = map[hal.DType]*format{
	hal.Float16:    {sign: 0x8000, nan: 0x7E00, ladder: ladder(10, 15, 0x7C00), infinite: true},
	hal.BFloat16:   {sign: 0x8000, nan: 0x7FC0, ladder: ladder(7, 127, 0x7F80), infinite: true},
	hal.Float8E5M2: {sign: 0x80, nan: 0x7E, ladder: ladder(2, 15, 0x7C), infinite: true, saturates: true},
	hal.Float8E4M3: {sign: 0x80, nan: 0x7F, ladder: ladder(3, 7, 0x7E), saturates: true},
}

func ladder(fraction, bias, last int) []float64 {
	values := make([]float64, last+1)
	for code := range values {
		exponent, digits := code>>fraction, code%(1<<fraction)
		if exponent > 0 {
			digits += 1 << fraction
		}
		values[code] = math.Ldexp(float64(digits), max(exponent, 1)-bias-fraction)
	}
	return values
}

func (f *format) value(bits uint64) float64 {
	code, last := int(bits&^f.sign), len(f.ladder)-1
	if code > last {
		return math.NaN()
	}
	x := f.ladder[code]
	if code == last && f.infinite {
		x = math.Inf(1)
	}
	if bits&f.sign != 0 {
		return -x
	}
	return x
}

func (f *format) nearest(x float64) uint64 {
	if math.IsNaN(x) {
		return f.nan
	}
	rungs := f.ladder
	if f.infinite && f.saturates {
		rungs = rungs[:len(rungs)-1]
	}
	code, _ := slices.BinarySearch(rungs, math.Abs(x))
	if code == len(rungs) {
		code--
	} else if code > 0 {
		if middle := (rungs[code-1] + rungs[code]) / 2; math.Abs(x) < middle || math.Abs(x) == middle && code%2 == 1 {
			code--
		}
	}
	if math.Signbit(x) {
		return uint64(code) | f.sign
	}
	return uint64(code)
}

func valueOf(t hal.DType, bits uint64) float64 {
	switch t {
	case hal.Float64:
		return math.Float64frombits(bits)
	case hal.Float32:
		return float64(math.Float32frombits(uint32(bits)))
	}
	return formats[t].value(bits)
}

func bitsOf(t hal.DType, x float64) uint64 {
	switch {
	case t == hal.Float64 && math.IsNaN(x):
		return 0x7FF8000000000000
	case t == hal.Float64:
		return math.Float64bits(x)
	case t == hal.Float32 && math.IsNaN(x):
		return 0x7FC00000
	case t == hal.Float32:
		return uint64(math.Float32bits(float32(x)))
	}
	return formats[t].nearest(x)
}

func referenceConvert(from, to hal.DType, src []byte) []byte {
	n := len(src) / from.Size()
	out := make([]byte, n*to.Size())
	for i := range n {
		put(out, to.Size(), i, bitsOf(to, valueOf(from, get(src, from.Size(), i))))
	}
	return out
}

func referenceReduce(t hal.DType, op hal.ReduceOp, srcs [][]byte, ranks int) []byte {
	out, column := make([]byte, len(srcs[0])), make([]uint64, len(srcs))
	for i := range len(out) / t.Size() {
		for s, src := range srcs {
			column[s] = get(src, t.Size(), i)
		}
		if t.IsFloat() {
			put(out, t.Size(), i, referenceFloat(t, op, column, ranks))
		} else {
			put(out, t.Size(), i, referenceInt(t, op, column, ranks))
		}
	}
	return out
}

// referenceFloat gets float32 arithmetic by rounding float64's, which has over twice the digits
// and so gives the same result.
func referenceFloat(t hal.DType, op hal.ReduceOp, column []uint64, ranks int) uint64 {
	carry := func(x float64) float64 {
		if t == hal.Float64 {
			return x
		}
		return float64(float32(x))
	}
	below := func(a, b float64) bool { return a < b || a == b && math.Signbit(a) }
	acc := valueOf(t, column[0])
	for _, bits := range column[1:] {
		switch x := valueOf(t, bits); {
		case op == hal.Sum, op == hal.Avg:
			acc = carry(acc + x)
		case op == hal.Prod:
			acc = carry(acc * x)
		case math.IsNaN(x), op == hal.Max && below(acc, x), op == hal.Min && below(x, acc):
			acc = x
		}
	}
	if op == hal.Avg {
		acc = carry(acc / carry(float64(ranks)))
	}
	return bitsOf(t, acc)
}

func referenceInt(t hal.DType, op hal.ReduceOp, column []uint64, ranks int) uint64 {
	spare := 64 - 8*t.Size()
	number := func(bits uint64) *big.Int {
		if t <= hal.Int64 {
			return big.NewInt(int64(bits) << spare >> spare)
		}
		return new(big.Int).SetUint64(bits << spare >> spare)
	}
	if op == hal.Avg {
		mean := new(big.Int)
		for _, x := range column {
			mean.Add(mean, number(x))
		}
		mean.Quo(mean, big.NewInt(int64(ranks)))
		return mean.And(mean, new(big.Int).SetUint64(math.MaxUint64)).Uint64()
	}
	acc := column[0]
	for _, x := range column[1:] {
		switch {
		case op == hal.Sum:
			acc += x
		case op == hal.Prod:
			acc *= x
		case op == hal.Max && number(x).Cmp(number(acc)) > 0, op == hal.Min && number(x).Cmp(number(acc)) < 0:
			acc = x
		}
	}
	return acc
}
