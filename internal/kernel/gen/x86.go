package main

import (
	"bytes"
	"fmt"
	"log"
	"strings"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

type vec = reg.VecVirtual

// x86 writes the kernels for one vector width. Operands are in Go's order, the reverse of Intel's.
type x86 struct {
	*build.Context
	isa       string
	width     int // bytes in a vector
	constants map[uint64]operand.Mem

	// The kernel being written, and its registers.
	kernel
	dst, first, rest, end, at, to, stream reg.Register
	divisor                               vec
	labels                                int
}

func generateX86() {
	has := func(k kernel) bool { return k != kernel{i8, prod} }
	all, reductions := newCatalogue(has), newCatalogue(func(k kernel) bool { return has(k) && !k.converts() })
	for isa, width := range map[string]int{"avx2": 32, "avx512": 64} {
		writeX86(isa, width, all, (*x86).function)
		writeX86(isa+"Copy", width, reductions, (*x86).functionWithCopy)
	}
}

func writeX86(isa string, width int, c catalogue, function func(*x86)) {
	x := &x86{Context: build.NewContext(), isa: isa, width: width, constants: map[uint64]operand.Mem{}}
	x.ConstraintExpr("!purego")
	for _, x.kernel = range c.kernels {
		function(x)
	}
	file, err := x.Result()
	if err == nil {
		err = pass.Compile.Execute(file)
	}
	if err != nil {
		log.Fatal(err)
	}
	text, err := printer.NewGoAsm(printer.Config{}).Print(file)
	if err != nil {
		log.Fatal(err)
	}
	_, text, _ = bytes.Cut(text, []byte("\n\n")) // avo's own header
	name := strings.Replace(isa, "Copy", "_copy", 1) + "_amd64"
	write(name+".s", append(text, c.table(isa)...))
	write(name+".go", c.declarations(isa))
}

// prologue starts a kernel, and loads its arguments.
func (x *x86) prologue() {
	x.Function(x.name(x.isa))
	x.Attributes(attr.NOSPLIT)
	x.SignatureExpr("func" + parameters)
	x.labels = 0
	x.dst, x.rest, x.end = x.argument("dst"), x.argument("srcs"), x.argument("nsrc")
	x.at, x.to = x.argument("from"), x.argument("to")
	x.first = x.GP64()
	x.MOVQ(operand.Mem{Base: x.rest}, x.first)
	x.IMUL3Q(operand.U32(sliceBytes), x.end, x.end)
	x.ADDQ(x.rest, x.end)
	x.ADDQ(operand.U8(sliceBytes), x.rest)
	if x.op == avg {
		x.loadDivisor(x.argument("ranks"))
	}
}

func (x *x86) function() {
	x.prologue()
	lanes := x.lanes()
	x.jumpIfFewer(lanes, "pieces")
	x.stream = x.Load(x.Param("stream"), x.GP8())
	if x.op == sum || x.op == avg {
		x.Comment("Two sources, with both pointers in registers.")
		second := x.GP64()
		x.LEAQ(operand.Mem{Base: x.rest, Disp: sliceBytes}, second)
		x.CMPQ(second, x.end)
		x.JNE(operand.LabelRef("any"))
		x.MOVQ(operand.Mem{Base: x.rest}, second)
		x.stage(unroll, lanes, func(accs []vec) { x.foldSource(accs, second, unroll, lanes) })
		x.Label("any")
	}
	x.stageOfAny(unroll, lanes)
	x.stageOfAny(1, lanes)
	x.Label("pieces")
	for _, n := range x.pieces() {
		x.stageOfAny(1, n)
	}
	x.VZEROUPPER()
	x.RET()
}

func (x *x86) argument(name string) reg.Register { return x.Load(x.Param(name), x.GP64()) }

func (x *x86) newLabel(name string) string {
	x.labels++
	return fmt.Sprint(name, x.labels)
}

func (x *x86) compareRemaining(n int) {
	next := x.GP64()
	x.LEAQ(operand.Mem{Base: x.at, Disp: n}, next)
	x.CMPQ(next, x.to)
}

func (x *x86) jumpIfFewer(n int, label string) {
	x.compareRemaining(n)
	x.JGT(operand.LabelRef(label))
}

// stageOfAny writes a stage for any number of sources.
func (x *x86) stageOfAny(groups, n int) {
	x.Commentf("%d x %d elements at a time.", groups, n)
	x.stage(groups, n, func(accs []vec) {
		if x.converts() {
			return
		}
		loop, done := x.newLabel("source"), x.newLabel("folded")
		slice, src := x.GP64(), x.GP64()
		x.MOVQ(x.rest, slice)
		x.CMPQ(slice, x.end)
		x.JEQ(operand.LabelRef(done))
		x.Label(loop)
		x.MOVQ(operand.Mem{Base: slice}, src)
		x.foldSource(accs, src, groups, n)
		x.ADDQ(operand.U8(sliceBytes), slice)
		x.CMPQ(slice, x.end)
		x.JNE(operand.LabelRef(loop))
		x.Label(done)
	})
}

// stage writes a loop that takes groups of n elements for as long as that many remain.
func (x *x86) stage(groups, n int, foldRest func(accs []vec)) {
	loop, done := x.newLabel("loop"), x.newLabel("done")
	x.jumpIfFewer(groups*n, done)
	x.Label(loop)
	var accs []vec
	for g := range groups {
		for _, v := range x.decode(x.address(x.first, x.in(), g*n), n) {
			accs = append(accs, x.begin(v))
		}
	}
	foldRest(accs)
	for _, acc := range accs {
		x.finish(acc)
	}
	x.replaceNaNs(accs, groups > 1)
	results := make([]vec, groups)
	for g, each := 0, len(accs)/groups; g < groups; g++ {
		results[g] = x.encode(accs[g*each : (g+1)*each])
	}
	x.storeAll(results, n)
	x.ADDQ(operand.U32(groups*n), x.at)
	x.compareRemaining(groups * n)
	x.JLE(operand.LabelRef(loop))
	x.Label(done)
}

func (x *x86) foldSource(accs []vec, src reg.Register, groups, n int) {
	for g := range groups {
		for _, v := range x.decode(x.address(src, x.in(), g*n), n) {
			x.fold(accs[0], v)
			accs = accs[1:]
		}
	}
}

func (x *x86) address(base reg.Register, t dtype, element int) operand.Mem {
	return operand.Mem{Base: base, Index: x.at, Scale: uint8(t.size()), Disp: element * t.size()}
}

// storeAll stores n elements from each result. Only the unrolled stages bypass the cache.
func (x *x86) storeAll(results []vec, n int) {
	size := n * x.out().size()
	each := func(store func(v, to operand.Op)) {
		for g, v := range results {
			store(low(v, size), x.address(x.dst, x.out(), g*n))
		}
	}
	cached := func(v, to operand.Op) { x.store(v, to, size) }
	if len(results) == 1 || size < 16 {
		each(cached)
		return
	}
	plain, done := x.newLabel("cached"), x.newLabel("stored")
	x.TESTB(x.stream, x.stream)
	x.JZ(operand.LabelRef(plain))
	each(x.VMOVNTDQ)
	x.JMP(operand.LabelRef(done))
	x.Label(plain)
	each(cached)
	x.Label(done)
}

func (x *x86) store(v, to operand.Op, size int) {
	switch size {
	case 1:
		x.VPEXTRB(operand.U8(0), v, to)
	case 2:
		x.VPEXTRW(operand.U8(0), v, to)
	case 4:
		x.VMOVD(v, to)
	case 8:
		x.VMOVQ(v, to)
	default:
		x.VMOVUPS(v, to)
	}
}

// loadPiece reads exactly size bytes, at most 8, and clears the rest of the register.
func (x *x86) loadPiece(from operand.Mem, size int) vec {
	v := x.vector()
	switch size {
	case 8:
		x.VMOVQ(from, v.AsX())
	case 4:
		x.VMOVD(from, v.AsX())
	default:
		r := x.GP32()
		if size == 2 {
			x.MOVWLZX(from, r)
		} else {
			x.MOVBLZX(from, r)
		}
		x.VMOVD(r, v.AsX())
	}
	return v
}

func (x *x86) vector() vec {
	if x.width == 64 {
		return x.ZMM()
	}
	return x.YMM()
}

// low names the smallest part of v that holds size bytes.
func low(v vec, size int) reg.Register {
	switch size {
	case 64:
		return v.AsZ()
	case 32:
		return v.AsY()
	}
	return v.AsX()
}

// inRegister returns v, loading it first if it is in memory.
func (x *x86) inRegister(v operand.Op) vec {
	if r, ok := v.(vec); ok {
		return r
	}
	r := x.vector()
	x.VMOVUPS(v, r)
	return r
}

// splat64 returns a vector in memory that repeats bits.
func (x *x86) splat64(bits uint64) operand.Mem {
	m, ok := x.constants[bits]
	if !ok {
		m = x.StaticGlobal(fmt.Sprintf("splat%016x", bits))
		x.DataAttributes(attr.RODATA | attr.NOPTR)
		for range x.width / 8 {
			x.AppendDatum(operand.U64(bits))
		}
		x.constants[bits] = m
	}
	return m
}

func (x *x86) splat32(bits uint32) operand.Mem { return x.splat64(uint64(bits) * (1<<32 + 1)) }
func (x *x86) splat16(bits uint16) operand.Mem { return x.splat32(uint32(bits) * (1<<16 + 1)) }
