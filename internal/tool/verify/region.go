package verify

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
)

// guardBytes is the least room on each side of a buffer that a call must leave alone. It is also the alignment of
// regions, so that a buffer that is not skewed is aligned as an allocator would align it.
const guardBytes = 512

// poison fills guards, and dst before a call.
var poison = bytes.Repeat([]byte{0xA5}, 4096)

// A stretch is elements [from, to) of a region, which hold copies of unit laid end to end from element origin.
type stretch struct {
	from, to int
	origin   int
	unit     []byte
	role     string  // for messages
	reduced  *inputs // set where the elements are a reduction's results
}

// A region is the memory of one buffer with its guards, or of both buffers of an in-place call.
type region struct {
	dtype         hal.DType
	guard, length int       // elements before the buffer, and in it
	before, after []stretch // the contents
	onDevice      bool

	image  []byte     // the region itself, or its copy on the host
	memory ccl.Buffer // the region itself
}

func newRegion(cs Case, length int, onDevice bool) *region {
	r := &region{dtype: cs.DType, guard: guardBytes / cs.DType.Size(), length: length, onDevice: onDevice}
	if cs.Skewed {
		r.guard++
	}
	r.before = []stretch{{to: r.bytes() / cs.DType.Size(), unit: poison, role: "memory that is no part of the result"}}
	return r
}

func (r *region) bytes() int {
	return ((r.guard+r.length)*r.dtype.Size()/guardBytes + 2) * guardBytes
}

// buffer returns n elements of the buffer from its element start.
func (r *region) buffer(start, n int) ccl.Buffer { return r.memory.Sub(r.guard+start, r.guard+start+n) }

// holding describes n elements of the buffer from its element start, of which the i-th is element(i).
func (r *region) holding(start, n int, role string, element func(i int) uint64) stretch {
	size := r.dtype.Size()
	unit := make([]byte, min(n, period)*size)
	for i := range min(n, period) {
		store(unit[i*size:][:size], element(i))
	}
	start += r.guard
	return stretch{from: start, to: start + n, origin: start, unit: unit, role: role}
}

// overlay returns the contents with top in place of whatever it covers.
func overlay(contents []stretch, top stretch) []stretch {
	if top.from == top.to {
		return contents
	}
	result := append(make([]stretch, 0, len(contents)+2), top)
	for _, s := range contents {
		left, right := s, s
		left.to, right.from = min(s.to, top.from), max(s.from, top.to)
		for _, rest := range [...]stretch{left, right} {
			if rest.from < rest.to {
				result = append(result, rest)
			}
		}
	}
	return result
}

// walk calls f with successive parts of the image under s, what they should hold, and their first element's index.
func (r *region) walk(s stretch, f func(image, want []byte, index int)) {
	size := r.dtype.Size()
	for at, end := s.from*size, s.to*size; at < end; {
		want := s.unit[(at-s.origin*size)%len(s.unit):]
		n := min(len(want), end-at)
		f(r.image[at:at+n], want[:n], at/size)
		at += n
	}
}

func (r *region) fill() {
	for _, s := range r.before {
		r.walk(s, func(image, want []byte, _ int) { copy(image, want) })
	}
}

// compare adds to wrong the elements of the image that differ from contents.
func (r *region) compare(contents []stretch, wrong *Wrong) {
	size := r.dtype.Size()
	for _, s := range contents {
		r.walk(s, func(image, unit []byte, index int) {
			if bytes.Equal(image, unit) {
				return
			}
			for at := 0; at < len(image); at += size {
				got, want := load(image[at:][:size]), load(unit[at:][:size])
				if got == want || s.reduced != nil && s.reduced.matches(got, want) {
					continue
				}
				if wrong.Count++; wrong.Count == 1 {
					wrong.Example = fmt.Sprintf("element %d (%s) is %s, want %s",
						index+at/size-r.guard, s.role, show(r.dtype, got), show(r.dtype, want))
				}
			}
		})
	}
}

func store(b []byte, bits uint64) {
	switch len(b) {
	case 1:
		b[0] = byte(bits)
	case 2:
		binary.NativeEndian.PutUint16(b, uint16(bits))
	case 4:
		binary.NativeEndian.PutUint32(b, uint32(bits))
	default:
		binary.NativeEndian.PutUint64(b, bits)
	}
}

func load(b []byte) uint64 {
	switch len(b) {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.NativeEndian.Uint16(b))
	case 4:
		return uint64(binary.NativeEndian.Uint32(b))
	default:
		return binary.NativeEndian.Uint64(b)
	}
}
