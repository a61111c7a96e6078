package main

import "math"

// decode widens the i-th four elements of the raw registers. It is called for each i in order.
func (a *neon) decode(to, i int) {
	switch a.t {
	case f16:
		a.unary(opFCVTL.half(i%2), to, vRaw+i/2)
	case bf16:
		a.unary(opSHLL.half(i%2), to, vRaw+i/2)
	default:
		a.decodeFloat8(to, i)
	}
}

// decodeFloat8 goes by way of float16, as x86 does.
func (a *neon) decodeFloat8(to, i int) {
	if i%2 == 0 {
		a.unary(opSHLL8.half(i/2), vHalves, vRaw)
		if a.t == e4m3 {
			a.unary(opSSHR1, vHalves, vHalves)
			a.named("VAND", vHalves, vHalves, a.splat16(0xBFFF))
			a.binary(opADD.on(i16), vTemp, vHalves, a.splat16(0x80))
			a.named("VAND", vTemp, vTemp, a.splat16(0x4000))
			a.named("VORR", vHalves, vHalves, vTemp)
		}
	}
	a.unary(opFCVTL.half(i%2), to, vHalves)
	if a.t == e4m3 {
		a.binary(opFMUL, to, to, a.splat32(math.Float32bits(256)))
	}
}

// encode rounds accumulator i of count into the raw registers. It is called for each i in order.
func (a *neon) encode(i, count int) {
	acc := vAcc + i
	switch a.t {
	case f16:
		a.unary(opFCVTN.half(i%2), vRaw+i/2, acc)
	case bf16:
		a.shiftRight(vTemp, acc, 16)
		a.named("VAND", vTemp, vTemp, a.splat32(1))
		a.binary(opADD.on(i32), acc, acc, vTemp)
		a.binary(opADDHN.half(i%2), vRaw+i/2, acc, a.splat32(0x7FFF))
	default:
		a.encodeFloat8(acc, float8Formats[a.t])
		a.unary(opXTN16.half(i%2), vHalves, acc)
		if i%2 == 1 || count == 1 {
			a.unary(opXTN8.half(i/2), vRaw, vHalves)
		}
	}
}

// encodeFloat8 follows the x86 method of the same name.
func (a *neon) encodeFloat8(v int, format float8Format) {
	const sign, exponent, anchor = vTemp, vTemp + 1, vTemp + 2
	drop := 23 - format.fraction
	leastNormal := a.splat32((128 - format.bias) << 23)
	a.named("VAND", sign, v, a.splat32(1<<31))
	a.named("VEOR", v, v, sign)
	a.named("VAND", exponent, v, a.splat32(0xFF<<23))
	a.binary(opUMAX.on(u32), exponent, exponent, leastNormal)
	a.binary(opADD.on(u32), anchor, exponent, a.splat32(drop<<23))
	a.binary(opFADD, v, v, anchor)
	a.binary(opSUB.on(u32), v, v, anchor)
	a.binary(opSUB.on(u32), exponent, exponent, leastNormal)
	a.shiftRight(exponent, exponent, drop)
	a.binary(opADD.on(u32), v, v, exponent)
	a.shiftRight(sign, sign, 24)
	a.named("VORR", v, v, sign)
}
