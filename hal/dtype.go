package hal

import (
	"fmt"
	"strings"
)

// DType is the type of a buffer's elements. Its zero value is no type.
type DType uint8

// The element types. Float8E4M3 and Float8E5M2 are the OCP formats E4M3FN and E5M2.
const (
	Int8 DType = iota + 1
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float16
	BFloat16
	Float32
	Float64
	Float8E4M3
	Float8E5M2
)

var (
	dtypeNames = []string{
		"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
		"float16", "bfloat16", "float32", "float64", "float8e4m3", "float8e5m2",
	}
	dtypeSizes   = [256]uint8{0, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 1, 1}
	dtypeAliases = map[string]DType{
		"i8": Int8, "i16": Int16, "i32": Int32, "i64": Int64, "char": Int8, "int": Int32,
		"u8": Uint8, "u16": Uint16, "u32": Uint32, "u64": Uint64,
		"f16": Float16, "fp16": Float16, "half": Float16, "bf16": BFloat16, "bfp16": BFloat16,
		"f32": Float32, "fp32": Float32, "float": Float32, "f64": Float64, "fp64": Float64, "double": Float64,
		"fp8e4m3": Float8E4M3, "f8e4m3": Float8E4M3, "float8e4m3fn": Float8E4M3,
		"fp8e5m2": Float8E5M2, "f8e5m2": Float8E5M2,
	}
)

// DTypes lists every element type.
func DTypes() []DType { return enumerate[DType](dtypeNames) }

// ParseDType reads a type's name in any letter case, also as vendors spell it (fp16, bfp16, half).
func ParseDType(name string) (DType, error) { return parse("type", name, dtypeNames, dtypeAliases) }

// String returns the lower-case name, such as "bfloat16".
func (t DType) String() string { return nameOf("DType", t, dtypeNames) }

// Size returns the bytes in one element, or 0 if t is not one of the constants.
func (t DType) Size() int { return int(dtypeSizes[t]) }

// IsFloat reports whether t is a floating-point type.
func (t DType) IsFloat() bool { return t >= Float16 && t <= Float8E5M2 }

// ReduceOp is the way a reduction combines the ranks' elements. Its zero value is no reduction.
type ReduceOp uint8

// The reductions. Avg is the sum divided by the number of ranks. For integers that sum does not wrap, and the quotient
// is truncated toward zero, so ccl asks only a Conn with [Features.Complete] for it, and otherwise composes it from Sum.
const (
	Sum ReduceOp = iota + 1
	Prod
	Max
	Min
	Avg
)

var reduceNames = []string{"sum", "prod", "max", "min", "avg"}

// ReduceOps lists every reduction.
func ReduceOps() []ReduceOp { return enumerate[ReduceOp](reduceNames) }

// ParseReduceOp reads a reduction's name in any letter case.
func ParseReduceOp(name string) (ReduceOp, error) {
	return parse("reduction", name, reduceNames, map[string]ReduceOp{"product": Prod, "mean": Avg, "average": Avg})
}

// String returns the lower-case name, such as "sum".
func (r ReduceOp) String() string { return nameOf("ReduceOp", r, reduceNames) }

// The enumerations of this package count from 1, in the order of their names.

func enumerate[T ~uint8](names []string) []T {
	all := make([]T, len(names))
	for i := range all {
		all[i] = T(i + 1)
	}
	return all
}

func nameOf[T ~uint8](typeName string, v T, names []string) string {
	if v == 0 || int(v) > len(names) {
		return fmt.Sprintf("%s(%d)", typeName, uint8(v))
	}
	return names[v-1]
}

var separators = strings.NewReplacer("_", "", "-", "")

func parse[T ~uint8](what, name string, names []string, aliases map[string]T) (T, error) {
	key := separators.Replace(strings.ToLower(name))
	for i, known := range names {
		if key == known {
			return T(i + 1), nil
		}
	}
	if v, ok := aliases[key]; ok {
		return v, nil
	}
	return 0, fmt.Errorf("%w: unknown %s %q; use one of %s", ErrInvalid, what, name, strings.Join(names, ", "))
}
