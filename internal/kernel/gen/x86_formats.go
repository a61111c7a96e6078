package main

import (
	"math"

	"github.com/mmcloughlin/avo/operand"
)

// interleaved reports whether a whole vector of bfloat16 is carried in two accumulators, one for
// the even elements and one for the odd. That needs no shuffle across lanes.
func (x *x86) interleaved() bool { return x.t == bf16 && !x.converts() }

// lanes returns the elements that one full load takes.
func (x *x86) lanes() int {
	if x.interleaved() {
		return x.width / 2
	}
	return x.width / x.t.carrier().size()
}

// decode returns n elements of the input in the carrier type: registers, or memory if they are
// there as they are needed.
func (x *x86) decode(from operand.Mem, n int) []operand.Op {
	t := x.in()
	var raw operand.Op = from
	if n < x.lanes() {
		piece := x.loadPiece(from, n*t.size())
		if raw = low(piece, x.lanes()*t.size()); x.lanes()*t.size() == x.width {
			raw = piece
		}
	}
	if t == t.carrier() {
		return []operand.Op{raw}
	}
	v := x.vector()
	halves := low(v, x.width/2)
	switch {
	case x.interleaved():
		odd := x.inRegister(raw)
		x.VPSLLD(operand.U8(16), odd, v)
		x.VANDPS(x.splat32(0xFFFF0000), odd, odd)
		return []operand.Op{v, odd}
	case t == bf16:
		x.VPMOVZXWD(raw, v)
		x.VPSLLD(operand.U8(16), v, v)
	case t == f16:
		x.VCVTPH2PS(raw, v)
	case t == e5m2: // the top byte of a float16
		x.VPMOVZXBW(raw, halves)
		x.VPSLLW(operand.U8(8), halves, halves)
		x.VCVTPH2PS(halves, v)
	default:
		// E4M3 becomes a float16 of 1/256 its value, with the top exponent bit clear. Only in its
		// NaN does adding one carry into that bit, which then makes the float16 a NaN too.
		carry := low(x.vector(), x.width/2)
		x.VPMOVSXBW(raw, halves)
		x.VPSLLW(operand.U8(7), halves, halves)
		x.VANDPS(x.splat16(0xBFFF), halves, halves)
		x.VPADDW(x.splat16(0x80), halves, carry)
		x.VANDPS(x.splat16(0x4000), carry, carry)
		x.VORPS(carry, halves, halves)
		x.VCVTPH2PS(halves, v)
		x.VMULPS(x.splat32(math.Float32bits(256)), v, v)
	}
	return []operand.Op{v}
}

// encode rounds one load's accumulators to the output type, packed from the register's low end.
func (x *x86) encode(accs []vec) vec {
	v := accs[0]
	switch t := x.out(); {
	case x.interleaved():
		return x.encodeInterleaved(v, accs[1])
	case t == bf16:
		odd := x.vector()
		x.VPSRLD(operand.U8(16), v, odd)
		x.VANDPS(x.splat32(1), odd, odd)
		x.VPADDD(x.splat32(0x7FFF), v, v)
		x.VPADDD(odd, v, v)
		x.VPSRLD(operand.U8(16), v, v)
		x.pack(v, 2)
	case t == f16:
		x.VCVTPS2PH(operand.U8(0), v, low(v, x.width/2)) // 0: nearest even
	case t == e4m3 || t == e5m2:
		x.encodeFloat8(v, float8Formats[t])
	}
	return v
}

// encodeInterleaved gathers the kept and the dropped halves of the floats, and rounds all at once.
func (x *x86) encodeInterleaved(even, odd vec) vec {
	kept, dropped, isEven := x.vector(), x.vector(), x.vector()
	x.VPSRLD(operand.U8(16), even, kept)
	x.VPSLLD(operand.U8(16), odd, dropped)
	x.takeUpperHalves(odd, kept)
	x.takeUpperHalves(dropped, even)
	// Round up from 0x8000 if the kept half is odd, and from 0x8001 if it is even.
	x.VANDNPS(x.splat16(1), kept, isEven)
	x.VPSUBUSW(isEven, even, dropped)
	x.VPSRLW(operand.U8(15), dropped, dropped)
	x.VPADDW(dropped, kept, kept)
	return kept
}

// takeUpperHalves copies the upper 16 bits of each 32.
func (x *x86) takeUpperHalves(from, to vec) {
	if x.width == 64 {
		x.VPTERNLOGD(operand.U8(0xD8), x.splat32(0xFFFF0000), from, to) // mask ? from : to
	} else {
		x.VPBLENDW(operand.U8(0xAA), from, to, to)
	}
}

// encodeFloat8 takes values already in range. It adds a power of two whose last place is the
// format's step at that magnitude, so the CPU rounds, and the sum's low bits count the steps.
func (x *x86) encodeFloat8(v vec, format float8Format) {
	drop := 23 - format.fraction
	leastNormal := x.splat32((128 - format.bias) << 23)
	sign, exponent, anchor := x.vector(), x.vector(), x.vector()
	x.VANDPS(x.signBits(), v, sign)
	x.VXORPS(sign, v, v)
	x.VANDPS(x.splat32(0xFF<<23), v, exponent)
	x.VPMAXUD(leastNormal, exponent, exponent)
	x.VPADDD(x.splat32(drop<<23), exponent, anchor)
	x.VADDPS(anchor, v, v)
	x.VPSUBD(anchor, v, v)
	x.VPSUBD(leastNormal, exponent, exponent)
	x.VPSRLD(operand.U8(drop), exponent, exponent)
	x.VPADDD(exponent, v, v)
	x.VPSRLD(operand.U8(24), sign, sign)
	x.VORPS(sign, v, v)
	x.pack(v, 1)
}

// pack cuts 32-bit lanes down to size bytes, in which they fit.
func (x *x86) pack(v vec, size int) {
	switch {
	case x.width == 64 && size == 2:
		x.VPMOVDW(v, v.AsY())
	case x.width == 64:
		x.VPMOVDB(v, v.AsX())
	default:
		upper := x.XMM()
		x.VEXTRACTI128(operand.U8(1), v, upper)
		x.VPACKUSDW(upper, v.AsX(), v.AsX())
		if size == 1 {
			x.VPACKUSWB(v.AsX(), v.AsX(), v.AsX())
		}
	}
}
