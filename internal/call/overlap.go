package call

import (
	"cmp"
	"slices"

	"github.com/ccl/ccl/hal"
)

// span is a range of addresses that one operation uses.
type span struct {
	device   bool // the addresses are an accelerator's, which are unrelated to the host's
	from, to uintptr
	op       int
	written  bool
}

// startOf returns m's address on the host, or on the device if it has none there.
func startOf(m hal.Mem) uintptr {
	if m.Ptr == nil {
		return m.Addr
	}
	return uintptr(m.Ptr)
}

func spanOf(m hal.Mem) span {
	return span{device: m.Ptr == nil, from: startOf(m), to: startOf(m) + uintptr(m.Size)}
}

// Overlap reports whether a and b share a byte. Every call asks, so it builds no spans, which do not fit in registers.
func Overlap(a, b hal.Mem) bool {
	s, t := startOf(a), startOf(b)
	return s < t+uintptr(b.Size) && t < s+uintptr(a.Size) && (a.Ptr == nil) == (b.Ptr == nil)
}

// InPlace reports whether op has the in-place form of its kind. Broadcast, which has no other, does not count.
func InPlace(op *hal.Op) bool {
	return op.Kind != hal.Broadcast && op.Src.Size > 0 && op.Dst.Size > 0 && Overlap(op.Dst, op.Src)
}

// Empty reports whether op is known to move nothing on any rank. Such an op may lack a type on some ranks only,
// so it is never judged or issued.
func Empty(op *hal.Op) bool {
	return op.Count == 0 && op.Kind != hal.Barrier && op.Kind != hal.AllToAllV
}

// Same reports whether a and b are the same run.
func Same(a, b hal.Mem) bool {
	return a.Ptr == b.Ptr && (a.Ptr != nil || a.Addr == b.Addr) && a.Size == b.Size
}

// Clip returns those of the bytes [from, to) that m has.
func Clip(m hal.Mem, from, to int) hal.Mem { return m.Slice(min(from, m.Size), min(to, m.Size)) }

// beginsAt reports whether the smaller of op's overlapping buffers begins offset bytes into the larger.
func beginsAt(op *hal.Op, offset int) bool {
	whole, part := spanOf(op.Dst), spanOf(op.Src)
	if op.Src.Size > op.Dst.Size {
		whole, part = part, whole
	}
	return offset >= 0 && part.from == whole.from+uintptr(offset)
}

// checkOverlaps refuses a batch in which one operation writes what another uses.
func (l *List) checkOverlaps(rank int) error {
	l.spans = l.spans[:0]
	for i := range l.Ops {
		op := &l.Ops[i]
		if op.Src.Size > 0 {
			l.spans = append(l.spans, spanOf(op.Src).of(i, false))
		}
		if op.Dst.Size > 0 && (op.Kind != hal.Broadcast || op.Peer != rank) {
			l.spans = append(l.spans, spanOf(op.Dst).of(i, true))
		}
	}
	slices.SortFunc(l.spans, func(a, b span) int {
		if a.device != b.device {
			return cmp.Compare(a.space(), b.space())
		}
		return cmp.Compare(a.from, b.from)
	})

	// Of the spans so far: the written one and the two, of different operations, that reach furthest.
	var written, first, second span
	for i, s := range l.spans {
		if i > 0 && s.device != l.spans[i-1].device {
			written, first, second = span{}, span{}, span{}
		}
		for _, earlier := range [...]span{written, first, second} {
			if s.from < earlier.to && s.op != earlier.op && (s.written || earlier.written) {
				return invalid("%s and %s of one batch overlap, and one writes there", Describe(&l.Ops[earlier.op]), Describe(&l.Ops[s.op]))
			}
		}
		if s.written && s.to > written.to {
			written = s
		}
		switch {
		case s.to > first.to && s.op == first.op:
			first = s
		case s.to > first.to:
			first, second = s, first
		case s.to > second.to && s.op != first.op:
			second = s
		}
	}
	return nil
}

func (s span) of(op int, written bool) span {
	s.op, s.written = op, written
	return s
}

func (s span) space() int {
	if s.device {
		return 1
	}
	return 0
}
