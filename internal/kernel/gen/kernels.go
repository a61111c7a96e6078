package main

import (
	"fmt"
	"go/format"
	"log"
	"math"
	"strings"
)

// dtype is an element type, named as in package hal.
type dtype string

const (
	i8, i16, i32, i64   dtype = "Int8", "Int16", "Int32", "Int64"
	u8, u16, u32, u64   dtype = "Uint8", "Uint16", "Uint32", "Uint64"
	f16, bf16, f32, f64 dtype = "Float16", "BFloat16", "Float32", "Float64"
	e4m3, e5m2          dtype = "Float8E4M3", "Float8E5M2"
)

// dtypes is in the order of hal's constants, which index the tables.
var dtypes = []dtype{i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, e4m3, e5m2}

func (t dtype) size() int {
	switch t {
	case i8, u8, e4m3, e5m2:
		return 1
	case i16, u16, f16, bf16:
		return 2
	case i32, u32, f32:
		return 4
	}
	return 8
}

func (t dtype) float() bool { return strings.Contains(string(t), "Float") }

// carrier returns the type that t has in registers.
func (t dtype) carrier() dtype {
	if t.float() && t != f64 {
		return f32
	}
	return t
}

type float8Format struct {
	fraction, bias uint32
	largest        float32
	nan            float32 // what the canonical NaN's bits would mean as a number
}

var float8Formats = map[dtype]float8Format{
	e4m3: {fraction: 3, bias: 7, largest: 448, nan: 480},
	e5m2: {fraction: 2, bias: 15, largest: 57344, nan: 98304},
}

// operation is a column of the tables.
type operation string

const (
	sum, prod, maximum, minimum, avg operation = "Sum", "Prod", "Max", "Min", "Avg"
	widen, narrow                    operation = "Widen", "Narrow"
)

// operations is in the order of the tables' columns, from 1: hal's reductions, then the conversions.
var operations = []operation{sum, prod, maximum, minimum, avg, widen, narrow}

type kernel struct {
	t  dtype
	op operation
}

func (k kernel) name(isa string) string { return isa + string(k.op) + string(k.t) }
func (k kernel) converts() bool         { return k.op == widen || k.op == narrow }

func (k kernel) in() dtype {
	if k.op == narrow {
		return f32
	}
	return k.t
}

func (k kernel) out() dtype {
	if k.op == widen {
		return f32
	}
	return k.t
}

// nanPattern returns 8 bytes of the carrier value that encodes as the output's canonical NaN.
func (k kernel) nanPattern() uint64 {
	if format, ok := float8Formats[k.out()]; ok {
		return uint64(math.Float32bits(format.nan)) * (1<<32 + 1)
	}
	if k.t == f64 {
		return 0x7FF80000_00000000
	}
	return 0x7FC00000_7FC00000
}

// pieces returns the element counts of the stages that take less than a vector.
func (k kernel) pieces() []int {
	if n := 8 / max(k.in().size(), k.out().size()); n > 1 {
		return []int{n, 1}
	}
	return []int{1}
}

// catalogue is the kernels of one instruction set.
type catalogue struct {
	kernels []kernel
	slots   []slot
}

// slot is one entry of the table of addresses.
type slot struct {
	offset int
	kernel kernel
}

// tableBytes is the size of the package's table type.
const tableBytes = 16 * 8 * 8

// newCatalogue lists the kernels worth having, among those that the instruction set has. What is
// left out, for want of a fitting instruction, runs as portable Go.
func newCatalogue(has func(kernel) bool) catalogue {
	var c catalogue
	for row, t := range dtypes {
		for column, op := range operations {
			k := kernel{t, op}
			shared := row >= 4 && !t.float() && (op == sum || op == prod)
			if shared {
				k.t = dtypes[row-4] // wrapping arithmetic is the same with a sign
			}
			if !has(k) ||
				k.converts() && t.carrier() == t ||
				op == avg && !t.float() ||
				op != sum && !t.float() && t.size() == 8 {
				continue
			}
			c.slots = append(c.slots, slot{((row+1)*8 + column + 1) * 8, k})
			if !shared {
				c.kernels = append(c.kernels, k)
			}
		}
	}
	return c
}

// table returns the assembly that fills the variable <isa>Kernels.
func (c catalogue) table(isa string) string {
	var b strings.Builder
	b.WriteString("\n")
	for _, s := range c.slots {
		fmt.Fprintf(&b, "DATA ·%sKernels+%d(SB)/8, $·%s(SB)\n", isa, s.offset, s.kernel.name(isa))
	}
	fmt.Fprintf(&b, "GLOBL ·%sKernels(SB), NOPTR, $%d\n", isa, tableBytes)
	return b.String()
}

// declarations returns the Go side of the assembly, by which go vet checks it.
func (c catalogue) declarations(isa string) []byte {
	var b strings.Builder
	fmt.Fprintf(&b, "//go:build !purego\n\npackage kernel\n\n// Filled in by the assembly.\nvar %sKernels table\n\n", isa)
	for _, k := range c.kernels {
		fmt.Fprintf(&b, "func %s%s\n", k.name(isa), parameters)
	}
	text, err := format.Source([]byte(b.String()))
	if err != nil {
		log.Fatal(err)
	}
	return text
}
