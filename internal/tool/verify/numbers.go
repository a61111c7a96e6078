package verify

import (
	"math"
	"strconv"

	"github.com/ccl/ccl/hal"
)

// A format is a binary floating-point type. The conversions here are deliberately not the engine's.
// They cover finite values only.
type format struct {
	exponent, fraction int // widths in bits
}

var formats = [...]format{
	hal.Float16:    {5, 10},
	hal.BFloat16:   {8, 7},
	hal.Float32:    {8, 23},
	hal.Float64:    {11, 52},
	hal.Float8E4M3: {4, 3},
	hal.Float8E5M2: {5, 2},
}

// precision is the number of significant bits.
func (f format) precision() int { return f.fraction + 1 }

// minExponent is the exponent of the smallest normal number.
func (f format) minExponent() int { return 2 - 1<<(f.exponent-1) }

func (f format) signBit() uint64 { return 1 << (f.exponent + f.fraction) }

// encode rounds v, which must be in range, to nearest even.
func (f format) encode(v float64) uint64 {
	var sign uint64
	if v < 0 {
		sign, v = f.signBit(), -v
	}
	if v == 0 {
		return 0
	}
	_, e := math.Frexp(v)
	e = max(e-1, f.minExponent())
	significand := uint64(math.RoundToEven(scale(v, f.fraction-e)))
	// A normal number's leading bit adds the missing one to the exponent field.
	return sign | (uint64(e-f.minExponent())<<f.fraction + significand)
}

// decode reads the codes of infinity and NaN as numbers larger than any input or result here.
func (f format) decode(bits uint64) float64 {
	significand := bits & (1<<f.fraction - 1)
	e := int((bits &^ f.signBit()) >> f.fraction)
	if e > 0 {
		significand |= 1 << f.fraction
		e--
	}
	v := scale(float64(significand), e+f.minExponent()-f.fraction)
	if bits&f.signBit() != 0 {
		return -v
	}
	return v
}

func isSigned(t hal.DType) bool {
	return t == hal.Int8 || t == hal.Int16 || t == hal.Int32 || t == hal.Int64
}

// signExtend reads the low bits that make up an element of t as a signed integer.
func signExtend(t hal.DType, bits uint64) int64 {
	spare := 64 - 8*t.Size()
	return int64(bits<<spare) >> spare
}

// truncate keeps the low bits that make up an element of t.
func truncate(t hal.DType, bits uint64) uint64 { return bits & (math.MaxUint64 >> (64 - 8*t.Size())) }

// show prints an element for an error message.
func show(t hal.DType, bits uint64) string {
	switch {
	case isSigned(t):
		return strconv.FormatInt(signExtend(t, bits), 10)
	case !t.IsFloat():
		return strconv.FormatUint(bits, 10)
	}
	f, raw := formats[t], "0x"+strconv.FormatUint(bits, 16)
	if top := uint64(1<<f.exponent-1) << f.fraction; bits&top == top {
		return raw
	}
	return strconv.FormatFloat(f.decode(bits), 'g', -1, 64) + " (" + raw + ")"
}

// powers holds 2 to the powers -64 to 63.
var powers = func() (p [128]float64) {
	for i := range p {
		p[i] = math.Ldexp(1, i-64)
	}
	return p
}()

// scale is math.Ldexp, which would be much of the suite's time under the race detector.
func scale(v float64, e int) float64 {
	if e >= -64 && e < 64 {
		return v * powers[e+64]
	}
	return math.Ldexp(v, e)
}
