package bridge

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/ccl/ccl"
)

// A dtype is one of PyTorch's element types, as ccl carries it.
type dtype struct {
	name  string
	ccl   ccl.DType
	class class
}

// A class says which reductions a dtype has.
type class int

const (
	opaque class = iota // none; it moves as bytes
	boolean
	integer
	floating
	complexPair
)

// dtypes is indexed by the codes of Lookup.
var dtypes = []dtype{
	{"this type", ccl.Uint8, opaque},
	{"bool", ccl.Uint8, boolean},
	{"int8", ccl.Int8, integer}, {"int16", ccl.Int16, integer}, {"int32", ccl.Int32, integer}, {"int64", ccl.Int64, integer},
	{"uint8", ccl.Uint8, integer}, {"uint16", ccl.Uint16, integer}, {"uint32", ccl.Uint32, integer}, {"uint64", ccl.Uint64, integer},
	{"float16", ccl.Float16, floating}, {"bfloat16", ccl.BFloat16, floating},
	{"float32", ccl.Float32, floating}, {"float64", ccl.Float64, floating},
	{"float8_e4m3fn", ccl.Float8E4M3, floating}, {"float8_e5m2", ccl.Float8E5M2, floating},
	{"complex32", ccl.Float16, complexPair}, {"complex64", ccl.Float32, complexPair}, {"complex128", ccl.Float64, complexPair},
}

// A tensor is memory that Python owns, and keeps until the call has ended.
type tensor struct {
	data  unsafe.Pointer
	dtype *dtype
	size  int   // in bytes, without the gaps
	dims  []dim // outermost first; nil if it is contiguous
}

// A dim counts elements, and its stride counts bytes.
type dim struct{ length, stride int }

// expanded reports whether one element stands for all those of a dimension.
func (t tensor) expanded() bool {
	return t.size > 0 && slices.ContainsFunc(t.dims, func(d dim) bool { return d.length > 1 && d.stride == 0 })
}

// transfer copies between the tensor and packed, which holds its elements in row-major order.
func (t tensor) transfer(packed []byte, pack bool) {
	if t.size == 0 {
		return
	}
	dims, run := t.dims, t.size
	for _, d := range dims {
		run /= d.length
	}
	for n := len(dims); n > 0 && (dims[n-1].stride == run || dims[n-1].length == 1); n-- {
		dims, run = dims[:n-1], run*dims[n-1].length
	}
	transferRuns(t.data, dims, run, packed, pack)
}

func transferRuns(data unsafe.Pointer, dims []dim, run int, packed []byte, pack bool) (rest []byte) {
	if len(dims) > 0 {
		for i := range dims[0].length {
			packed = transferRuns(unsafe.Add(data, i*dims[0].stride), dims[1:], run, packed, pack)
		}
		return packed
	}
	if own := unsafe.Slice((*byte)(data), run); pack {
		copy(packed, own)
	} else {
		copy(own, packed)
	}
	return packed[run:]
}

// parts are tensors of one dtype, which a call takes as one buffer.
type parts []tensor

func (p parts) size() (bytes int) {
	for _, t := range p {
		bytes += t.size
	}
	return bytes
}

// view returns the parts' own memory, if they lie in it end to end, and it is aligned.
func (p parts) view() ([]byte, bool) {
	var start unsafe.Pointer
	size := 0
	for _, t := range p {
		switch {
		case t.size == 0:
			continue
		case t.dims != nil, size > 0 && uintptr(t.data) != uintptr(start)+uintptr(size):
			return nil, false
		case size == 0:
			if start = t.data; uintptr(start)%uintptr(t.dtype.ccl.Size()) != 0 {
				return nil, false
			}
		}
		size += t.size
	}
	return unsafe.Slice((*byte)(start), size), true
}

// pack returns a copy of the parts, end to end.
func (p parts) pack() []byte {
	packed := allocate(p.size())
	p.transfer(packed, true)
	return packed
}

func (p parts) transfer(packed []byte, pack bool) {
	for _, t := range p {
		t.transfer(packed[:t.size], pack)
		packed = packed[t.size:]
	}
}

// counts returns the lengths of the parts, in ccl's elements.
func (p parts) counts() []int {
	counts := make([]int, len(p))
	for i, t := range p {
		counts[i] = t.size / t.dtype.ccl.Size()
	}
	return counts
}

func (p parts) even() bool {
	return !slices.ContainsFunc(p, func(t tensor) bool { return t.size != p[0].size })
}

// allocate returns bytes that are aligned for any type, with room after them to fill a whole word.
func allocate(size int) []byte {
	words := make([]uint64, (size+7)/8)
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 8*len(words))[:size]
}

// overlap reports whether a and b share memory, and how far b starts after a.
func overlap(a, b []byte) (offset int, shared bool) {
	offset = int(uintptr(unsafe.Pointer(unsafe.SliceData(b))) - uintptr(unsafe.Pointer(unsafe.SliceData(a))))
	return offset, len(a) > 0 && len(b) > 0 && offset < len(a) && -offset < len(b)
}

// oneType returns the dtype of all the tensors, or nil if there are none.
func oneType(lists ...parts) (d *dtype, err error) {
	for _, list := range lists {
		for _, t := range list {
			if d != nil && t.dtype != d {
				return nil, fmt.Errorf("%w: the tensors of a call must have one dtype, but they have %s and %s", ccl.ErrInvalid, d.name, t.dtype.name)
			}
			d = t.dtype
		}
	}
	return d, nil
}
