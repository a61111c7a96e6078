package main

import (
	"bytes"
	"fmt"
	"math/bits"
	"slices"
)

// Vector registers. The first three each start a run of unroll registers.
const (
	vAcc       = 0
	vNext      = 4
	vRaw       = 8
	vTemp      = 12
	vHalves    = 15 // float8 on its way through 16-bit lanes
	vDivisor   = 16
	vConstants = 17
)

// neon writes the arm64 kernels. They keep dst in R0, the slice headers after the first in
// [R1, R2), the position in R3, its limit in R4 and the first source in R5. R6 and R7 are scratch.
type neon struct {
	bytes.Buffer
	kernel
	constants []uint64
}

func generateNEON() {
	c := newCatalogue(func(kernel) bool { return true })
	var a neon
	a.WriteString("//go:build !purego\n\n#include \"textflag.h\"\n")
	for _, a.kernel = range c.kernels {
		a.function()
	}
	a.WriteString(c.table("neon"))
	write("neon_arm64.s", a.Bytes())
	write("neon_arm64.go", c.declarations("neon"))
}

func (a *neon) line(format string, args ...any) { fmt.Fprintf(a, "\t"+format+"\n", args...) }
func (a *neon) label(name string, n int)        { fmt.Fprintf(a, "\n%s%d:\n", name, n) }

func log2(n int) int { return bits.TrailingZeros(uint(n)) }

func (a *neon) function() {
	fmt.Fprintf(a, "\nTEXT ·%s(SB), NOSPLIT, $0-57\n", a.name("neon"))
	a.line("MOVD dst+8(FP), R0")
	a.line("MOVD srcs+16(FP), R1")
	a.line("MOVD nsrc+24(FP), R2")
	a.line("MOVD from+32(FP), R3")
	a.line("MOVD to+40(FP), R4")
	a.line("ADD R2<<1, R2, R2")
	a.line("ADD R2<<3, R1, R2")
	a.line("MOVD.P %d(R1), R5", sliceBytes)
	if a.op == avg {
		a.loadDivisor()
	}

	// The stages say which constants they need, and those are loaded ahead of them.
	a.constants = nil
	start := a.Len()
	for _, n := range []int{unroll * a.lanes(), a.lanes()} {
		a.stage(n)
	}
	for _, n := range a.pieces() {
		if n < a.lanes() {
			a.stage(n)
		}
	}
	a.line("RET")
	stages := string(a.Bytes()[start:])
	a.Truncate(start)
	for i, bits := range a.constants {
		a.line("MOVD $%#x, R7", bits)
		a.line("VDUP R7, V%d.D2", vConstants+i)
	}
	a.WriteString(stages)
}

// splat64 returns the register that repeats bits.
func (a *neon) splat64(bits uint64) int {
	if !slices.Contains(a.constants, bits) {
		a.constants = append(a.constants, bits)
	}
	return vConstants + slices.Index(a.constants, bits)
}

func (a *neon) splat32(bits uint32) int { return a.splat64(uint64(bits) * (1<<32 + 1)) }
func (a *neon) splat16(bits uint16) int { return a.splat32(uint32(bits) * (1<<16 + 1)) }

// lanes returns the elements in one accumulator.
func (a *neon) lanes() int { return 16 / a.t.carrier().size() }

// stage writes a loop that takes n elements for as long as that many remain.
func (a *neon) stage(n int) {
	accs := max(n/a.lanes(), 1)
	a.line("B more%d", n)
	a.label("loop", n)
	a.load("R5", vAcc, accs, n)
	if !a.converts() {
		a.line("MOVD R1, R6")
		a.line("CMP R2, R6")
		a.line("BEQ folded%d", n)
		a.label("source", n)
		a.line("MOVD.P %d(R6), R7", sliceBytes)
		a.load("R7", vNext, accs, n)
		for i := range accs {
			a.fold(vAcc+i, vNext+i)
		}
		a.line("CMP R2, R6")
		a.line("BNE source%d", n)
		a.label("folded", n)
	}
	result := vAcc
	for i := range accs {
		a.finish(vAcc + i)
		if t := a.out(); t != t.carrier() {
			result = vRaw
			a.encode(i, accs)
		}
	}
	a.line("ADD R3<<%d, R0, R7", log2(a.out().size()))
	a.store(result, n*a.out().size())
	a.line("ADD $%d, R3", n)
	a.label("more", n)
	a.line("ADD $%d, R3, R7", n)
	a.line("CMP R4, R7")
	a.line("BLE loop%d", n)
}

// load puts n elements of the source at base, in the carrier type, into count registers from to.
func (a *neon) load(base string, to, count, n int) {
	t, raw := a.in(), to
	if t != t.carrier() {
		raw = vRaw
	}
	a.line("ADD R3<<%d, %s, R7", log2(t.size()), base)
	switch size := n * t.size(); size {
	case 1, 2:
		a.line("%sU (R7), R7", scalarMoves[size])
		a.line("FMOVD R7, F%d", raw)
	case 4, 8, 16:
		a.line("%s (R7), F%d", scalarMoves[size], raw)
	default:
		for i := 0; i < size/16; i += 2 {
			a.line("FLDPQ %d(R7), (F%d, F%d)", i*16, raw+i, raw+i+1)
		}
	}
	if raw != to {
		for i := range count {
			a.decode(to+i, i)
		}
	}
}

func (a *neon) store(from, size int) {
	switch size {
	case 1, 2:
		a.line("FMOVD F%d, R6", from)
		a.line("%s R6, (R7)", scalarMoves[size])
	case 4, 8, 16:
		a.line("%s F%d, (R7)", scalarMoves[size], from)
	default:
		for i := 0; i < size/16; i += 2 {
			a.line("FSTPQ (F%d, F%d), %d(R7)", from+i, from+i+1, i*16)
		}
	}
}

var scalarMoves = map[int]string{1: "MOVB", 2: "MOVH", 4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}
