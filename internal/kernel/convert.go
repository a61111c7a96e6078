package kernel

import (
	"math"

	"github.com/ccl/ccl/hal"
)

// The only NaNs that this package writes.
const (
	nan64   = 0x7FF8 << 48
	nan32   = 0x7FC0 << 16
	nanBF16 = 0x7FC0
	nanF16  = 0x7E00
	nanE5M2 = 0x7E
	nanE4M3 = 0x7F
)

const (
	sign32 = 1 << 31
	inf32  = 0xFF << 23
)

// Every float8 value, by its encoding.
var fromE4M3, fromE5M2 = float8Tables()

func float8Tables() (e4m3, e5m2 [256]float32) {
	for i := range uint16(256) {
		// E5M2 is the top byte of a float16. E4M3 lines up one bit lower, with a bias that is 8 less.
		e5m2[i] = fromFloat16(i << 8)
		e4m3[i] = fromFloat16(i&0x80<<8|i&0x7F<<7) * 256
		if i&0x7F == nanE4M3 {
			e4m3[i] = math.Float32frombits(nan32)
		}
	}
	return e4m3, e5m2
}

func fromFloat16(h uint16) float32 {
	sign, magnitude := uint32(h&0x8000)<<16, uint32(h&0x7FFF)
	var bits uint32
	switch {
	case magnitude < 0x400:
		bits = sign | math.Float32bits(float32(magnitude)*0x1p-24)
	case magnitude < 0x7C00:
		bits = sign | (magnitude<<13 + (127-15)<<23)
	case magnitude == 0x7C00:
		bits = sign | inf32
	default:
		bits = nan32
	}
	return math.Float32frombits(bits)
}

// shorten rounds the bits of a float32 that is neither negative nor NaN to a format with the given
// fraction bits and exponent bias, as if that format's exponent had no upper limit.
func shorten(magnitude, fraction, bias uint32) uint32 {
	drop := 23 - fraction
	if magnitude < (128-bias)<<23 {
		// A denormal. Adding a number whose last place is the format's step makes the CPU round it.
		anchor := (128 - bias + drop) << 23
		return math.Float32bits(math.Float32frombits(magnitude)+math.Float32frombits(anchor)) - anchor
	}
	return (magnitude - (127-bias)<<23 + 1<<(drop-1) - 1 + magnitude>>drop&1) >> drop
}

func widenPortable(t hal.DType, dst []float32, src []byte) {
	switch t {
	case hal.Float16:
		for i, h := range view[uint16](src) {
			dst[i] = fromFloat16(h)
		}
	case hal.BFloat16:
		for i, h := range view[uint16](src) {
			if h&0x7FFF > inf32>>16 {
				h = nanBF16
			}
			dst[i] = math.Float32frombits(uint32(h) << 16)
		}
	case hal.Float8E4M3:
		for i, b := range src {
			dst[i] = fromE4M3[b]
		}
	default:
		for i, b := range src {
			dst[i] = fromE5M2[b]
		}
	}
}

// narrowPortable has a loop for each format so that shorten's parameters are constants in it.
func narrowPortable(t hal.DType, dst []byte, src []float32) {
	switch t {
	case hal.Float16:
		out := view[uint16](dst)[:len(src)]
		for i, x := range src {
			bits := math.Float32bits(x)
			out[i] = uint16(orNaN(bits, bits>>31<<15|min(shorten(bits&^sign32, 10, 15), 0x7C00), nanF16))
		}
	case hal.BFloat16:
		out := view[uint16](dst)[:len(src)]
		for i, x := range src {
			bits := math.Float32bits(x)
			out[i] = uint16(orNaN(bits, (bits+0x7FFF+bits>>16&1)>>16, nanBF16))
		}
	case hal.Float8E4M3:
		out := dst[:len(src)]
		for i, x := range src {
			bits := math.Float32bits(x)
			out[i] = byte(orNaN(bits, bits>>31<<7|min(shorten(bits&^sign32, 3, 7), 0x7E), nanE4M3))
		}
	default:
		out := dst[:len(src)]
		for i, x := range src {
			bits := math.Float32bits(x)
			out[i] = byte(orNaN(bits, bits>>31<<7|min(shorten(bits&^sign32, 2, 15), 0x7B), nanE5M2))
		}
	}
}

// orNaN returns nan if bits is a float32 NaN, and otherwise rounded.
func orNaN(bits, rounded, nan uint32) uint32 {
	if bits&^sign32 > inf32 {
		return nan
	}
	return rounded
}
