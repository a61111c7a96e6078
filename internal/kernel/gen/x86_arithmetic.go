package main

import (
	"math"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type instruction = func(...operand.Op)

// byPrecision picks the form of a floating-point instruction that fits the carrier.
func (x *x86) byPrecision(single, double instruction) instruction {
	if x.t == f64 {
		return double
	}
	return single
}

func (x *x86) signBits() operand.Mem {
	if x.t == f64 {
		return x.splat64(1 << 63)
	}
	return x.splat32(1 << 31)
}

// negated reports whether the accumulators hold negatives, because max(a, b) is -min(-a, -b).
func (x *x86) negated() bool { return x.op == maximum && x.t.float() }

// begin returns the accumulator that holds just v.
func (x *x86) begin(v operand.Op) vec {
	acc := x.inRegister(v)
	if x.negated() {
		x.VXORPS(x.signBits(), acc, acc)
	}
	return acc
}

func (x *x86) fold(acc vec, v operand.Op) {
	switch {
	case !x.t.float():
		x.integerInstruction()(v, acc, acc)
	case x.op == sum || x.op == avg:
		x.byPrecision(x.VADDPS, x.VADDPD)(v, acc, acc)
	case x.op == prod:
		x.byPrecision(x.VMULPS, x.VMULPD)(v, acc, acc)
	default:
		// Given a NaN or two zeros, the instruction returns one fixed operand. Taking it both ways
		// round and merging the bits keeps the NaN, or the minus sign.
		next, swapped, least := x.begin(v), x.vector(), x.byPrecision(x.VMINPS, x.VMINPD)
		least(acc, next, swapped)
		least(next, acc, acc)
		x.VORPS(swapped, acc, acc)
	}
}

func (x *x86) integerInstruction() instruction {
	return map[kernel]instruction{
		{i8, sum}: x.VPADDB, {i16, sum}: x.VPADDW, {i32, sum}: x.VPADDD, {i64, sum}: x.VPADDQ,
		{i16, prod}: x.VPMULLW, {i32, prod}: x.VPMULLD,
		{i8, maximum}: x.VPMAXSB, {i16, maximum}: x.VPMAXSW, {i32, maximum}: x.VPMAXSD,
		{u8, maximum}: x.VPMAXUB, {u16, maximum}: x.VPMAXUW, {u32, maximum}: x.VPMAXUD,
		{i8, minimum}: x.VPMINSB, {i16, minimum}: x.VPMINSW, {i32, minimum}: x.VPMINSD,
		{u8, minimum}: x.VPMINUB, {u16, minimum}: x.VPMINUW, {u32, minimum}: x.VPMINUD,
	}[x.kernel]
}

func (x *x86) loadDivisor(ranks reg.Register) {
	x.divisor = x.vector()
	scalar := x.divisor.AsX()
	x.VXORPS(scalar, scalar, scalar)
	if x.t.carrier() == f32 {
		x.VCVTSI2SSQ(ranks, scalar, scalar)
		x.VBROADCASTSS(scalar, x.divisor)
	} else {
		x.VCVTSI2SDQ(ranks, scalar, scalar)
		x.VBROADCASTSD(scalar, x.divisor)
	}
}

// finish turns an accumulator into the result, not yet rounded.
func (x *x86) finish(acc vec) {
	switch {
	case x.negated():
		x.VXORPS(x.signBits(), acc, acc)
	case x.op == avg:
		x.byPrecision(x.VDIVPS, x.VDIVPD)(x.divisor, acc, acc)
	}
	if format, ok := float8Formats[x.out()]; ok {
		// In this order of operands a NaN passes through.
		x.VMINPS(acc, x.inRegister(x.splat32(math.Float32bits(format.largest))), acc)
		x.VMAXPS(acc, x.inRegister(x.splat32(math.Float32bits(-format.largest))), acc)
	}
}

// replaceNaNs puts the value that encodes as the canonical NaN in place of every NaN. With look
// set, AVX2 first looks for one, which costs a third as much as replacing.
func (x *x86) replaceNaNs(accs []vec, look bool) {
	if !x.t.float() {
		return
	}
	nan := x.splat64(x.nanPattern())
	unordered := func(a, b, mask operand.Op) { x.byPrecision(x.VCMPPS, x.VCMPPD)(operand.U8(3), a, b, mask) }
	if x.width == 64 {
		for _, acc := range accs {
			mask := x.K()
			unordered(acc, acc, mask)
			x.byPrecision(x.VMOVUPS, x.VMOVUPD)(nan, mask, acc)
		}
		return
	}
	mask := x.vector()
	if look {
		none, found := x.newLabel("numbers"), x.GP32()
		unordered(accs[0], accs[1], mask)
		for i := 2; i < len(accs); i += 2 {
			more := x.vector()
			unordered(accs[i], accs[i+1], more)
			x.VORPS(more, mask, mask)
		}
		x.VMOVMSKPS(mask, found)
		x.TESTL(found, found)
		x.JZ(operand.LabelRef(none))
		defer x.Label(none)
	}
	for _, acc := range accs {
		unordered(acc, acc, mask)
		x.VBLENDVPS(mask, nan, acc, acc)
	}
}
