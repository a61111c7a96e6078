package ddp

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ccl/ccl"
)

// Part is a run of elements of a flat tensor, in Go or device memory.
type Part struct {
	Name  string     // of the tensor
	From  int        // the index in the tensor of the first element
	Total int        // elements in the whole tensor
	Data  ccl.Buffer // the elements
}

// Values returns each tensor's values, whole, for [Save] and [Load]. It is local.
//
// A part has its [Param]'s name. Where that is empty or not unique, the tensor's index is added, as in "bias#3".
func (m *Model) Values() []Part {
	m.mu.Lock()
	defer m.mu.Unlock()
	var parts []Part
	for i, name := range m.partNames() {
		parts = append(parts, Part{Name: name, Total: m.params[i].Value.Len(), Data: m.params[i].Value})
	}
	return parts
}

// Owned returns this rank's cut of the trained tensors, for [Model.Update]: values[i] and grads[i] are the same elements
// of one tensor, named as by [Model.Values]. The ranks' cuts cover every element once, and differ in size by at most one.
// Give an optimizer state for these elements only, and save it as parts with the same From and Total.
//
// It is local. The parts are the live memory, so call it again after [Model.Rebind]. The cut stays the same.
func (m *Model) Owned() (values, grads []Part) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var spans []span
	for _, b := range m.sharded {
		spans = append(spans, b.owned...)
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.tensor, b.tensor) })
	names := m.partNames()
	for _, s := range spans {
		p := m.params[s.tensor]
		values = append(values, Part{names[s.tensor], s.from, p.Value.Len(), p.Value.Sub(s.from, s.to)})
		grads = append(grads, Part{names[s.tensor], s.from, p.Value.Len(), p.Grad.Sub(s.from, s.to)})
	}
	return values, grads
}

func (m *Model) partNames() []string {
	uses := map[string]int{"": 1}
	for _, p := range m.params {
		uses[p.Name]++
	}
	names := make([]string, len(m.params))
	for i, p := range m.params {
		for names[i] = p.Name; uses[p.Name] > 1 && uses[names[i]] > 0; {
			names[i] += fmt.Sprint("#", i)
		}
	}
	return names
}

// cutBuckets cuts each bucket among all ranks, so that all share the work of each call. The elements that a bucket
// leaves over go to the ranks in turn.
func (m *Model) cutBuckets() {
	size, turn := m.comm.Size(), 0
	m.counts = make([]int, size)
	for _, b := range m.sharded {
		b.cut, b.valueCounts = make([]int, size+1), make([]int, size)
		for rank := range size {
			from, to := share(b.length, (rank-turn+size)%size, size)
			b.cut[rank+1] = b.cut[rank] + to - from
		}
		turn = (turn + b.length) % size
		for _, s := range b.spans {
			from := 0
			for rank, n := range m.countsWithin(b, s.at, s.at+s.len()) {
				b.valueCounts[rank] += n * m.params[s.tensor].Value.DType().Size()
				if rank == m.comm.Rank() && n > 0 {
					b.owned = append(b.owned, span{s.tensor, from, from + n, s.at + from})
				}
				from += n
			}
		}
	}
}

// countsWithin returns how many of a range of b's elements each rank owns. The result is valid until the next call.
func (m *Model) countsWithin(b *bucket, from, to int) []int {
	for rank := range m.counts {
		m.counts[rank] = max(0, min(to, b.cut[rank+1])-max(from, b.cut[rank]))
	}
	return m.counts
}

// ownPart returns this rank's part of memory, and whether all parts are equal, as the vendors' own calls need.
func (m *Model) ownPart(memory ccl.Buffer, counts []int) (mine ccl.Buffer, equal bool) {
	from := sum(counts[:m.comm.Rank()])
	return memory.Sub(from, from+counts[m.comm.Rank()]), slices.Min(counts) == slices.Max(counts)
}

// bytesOf describes the memory of b as bytes.
func bytesOf(b ccl.Buffer) ccl.Buffer {
	if b.Addr() == 0 {
		return ccl.Slice(b.Bytes())
	}
	return ccl.DevicePtr(b.Addr(), b.Len()*b.DType().Size(), ccl.Uint8)
}
