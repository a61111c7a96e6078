package main

import "math"

// opcode is a vector instruction that is written as a number, because Go's assembler lacks most of
// those needed here. Comments in the output list its registers in Arm's order, destination first.
type opcode struct {
	name string
	bits uint32
}

var (
	// Three registers with equal lanes; bits 22 and 23 give the lanes' size.
	opADD, opMUL    = opcode{"add", 0x4E208400}, opcode{"mul", 0x4E209C00}
	opSMAX, opSMIN  = opcode{"smax", 0x4E206400}, opcode{"smin", 0x4E206C00}
	opUMAX, opUMIN  = opcode{"umax", 0x6E206400}, opcode{"umin", 0x6E206C00}
	opFADD, opFMUL  = opcode{"fadd", 0x4E20D400}, opcode{"fmul", 0x6E20DC00}
	opFMAX, opFMIN  = opcode{"fmax", 0x4E20F400}, opcode{"fmin", 0x4EA0F400}
	opFDIV, opFCMEQ = opcode{"fdiv", 0x6E20FC00}, opcode{"fcmeq", 0x4E20E400}

	opSUB = opcode{"sub", 0x6E208400}

	// To, within and from 16-bit lanes, for bytes.
	opSHLL8, opXTN8 = opcode{"shll", 0x2E213800}, opcode{"xtn", 0x0E212800}
	opSSHR1         = opcode{"sshr #1", 0x4F1F0400}

	// Between 16- and 32-bit lanes.
	opFCVTL, opFCVTN = opcode{"fcvtl", 0x0E217800}, opcode{"fcvtn", 0x0E216800}
	opSHLL, opADDHN  = opcode{"shll", 0x2E613800}, opcode{"addhn", 0x0E604000}
	opXTN16          = opcode{"xtn", 0x0E612800}
)

// on returns the form of o for lanes of type t.
func (o opcode) on(t dtype) opcode {
	size := log2(t.size())
	if t.float() {
		size -= 2
	}
	return opcode{o.name, o.bits | uint32(size)<<22}
}

// half returns the form of o that reads or writes the lower (0) or upper (1) half of the register
// with the smaller lanes.
func (o opcode) half(which int) opcode {
	if which == 0 {
		return o
	}
	return opcode{o.name + "2", o.bits | 1<<30}
}

func (a *neon) unary(o opcode, d, n int) {
	a.line("WORD $0x%08x // %s v%d, v%d", o.bits|uint32(n<<5|d), o.name, d, n)
}

func (a *neon) binary(o opcode, d, n, m int) {
	a.line("WORD $0x%08x // %s v%d, v%d, v%d", o.bits|uint32(m<<16|n<<5|d), o.name, d, n, m)
}

// named writes an instruction that Go's assembler does have, on the whole register.
func (a *neon) named(name string, d, n, m int) { a.line("%s V%d.B16, V%d.B16, V%d.B16", name, m, n, d) }

func (a *neon) shiftRight(d, n int, by uint32) { a.line("VUSHR $%d, V%d.S4, V%d.S4", by, n, d) }

func (a *neon) loadDivisor() {
	a.line("MOVD ranks+48(FP), R7")
	if a.t.carrier() == f32 {
		a.line("SCVTFS R7, F%d", vDivisor)
		a.line("VDUP V%d.S[0], V%[1]d.S4", vDivisor)
	} else {
		a.line("SCVTFD R7, F%d", vDivisor)
		a.line("VDUP V%d.D[0], V%[1]d.D2", vDivisor)
	}
}

// fold relies on fmax and fmin, which keep NaNs and put -0 below +0.
func (a *neon) fold(acc, next int) {
	var ops map[operation]opcode
	switch a.t {
	case i8, i16, i32, i64:
		ops = map[operation]opcode{sum: opADD, prod: opMUL, maximum: opSMAX, minimum: opSMIN}
	case u8, u16, u32:
		ops = map[operation]opcode{maximum: opUMAX, minimum: opUMIN}
	default:
		ops = map[operation]opcode{sum: opFADD, avg: opFADD, prod: opFMUL, maximum: opFMAX, minimum: opFMIN}
	}
	a.binary(ops[a.op].on(a.t.carrier()), acc, acc, next)
}

// finish turns an accumulator into the result, with canonical NaNs, not yet rounded.
func (a *neon) finish(acc int) {
	if !a.t.float() {
		return
	}
	if a.op == avg {
		a.binary(opFDIV.on(a.t.carrier()), acc, acc, vDivisor)
	}
	if format, ok := float8Formats[a.out()]; ok {
		a.binary(opFMIN, acc, acc, a.splat32(math.Float32bits(format.largest)))
		a.binary(opFMAX, acc, acc, a.splat32(math.Float32bits(-format.largest)))
	}
	a.binary(opFCMEQ.on(a.t.carrier()), vTemp, acc, acc)
	a.named("VBIF", acc, a.splat64(a.nanPattern()), vTemp)
}
