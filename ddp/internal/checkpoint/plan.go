package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ccl/ccl"
)

// Offer is a part that a rank holds.
type Offer struct {
	Name                string
	DType               ccl.DType
	From, Length, Total int
	Sum                 uint64 // of its elements
}

type held struct {
	*Offer
	rank int
}

// Conflict is why the ranks' offers make no checkpoint.
type Conflict struct {
	Kind error // ccl.ErrInvalid or ccl.ErrMismatch
	Text string
}

func conflict(kind error, format string, args ...any) *Conflict {
	return &Conflict{kind, fmt.Sprintf(format, args...)}
}

// Plan decides which rank writes what, given each rank's offers. File r is rank r's, and is still to be filled in.
func Plan(offers [][]Offer) (*Manifest, *Conflict) {
	byName := map[string][]held{}
	for rank := range offers {
		for i := range offers[rank] {
			o := &offers[rank][i]
			byName[o.Name] = append(byName[o.Name], held{o, rank})
		}
	}
	m := &Manifest{Files: make([]File, len(offers)), Tensors: []Tensor{}}
	written := make([]int64, len(offers))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		t, c := cover(byName[name], written)
		if c != nil {
			return nil, c
		}
		m.Tensors = append(m.Tensors, t)
	}
	m.place()
	return m, nil
}

// cover makes a tensor of its parts. Of the ranks that hold a piece, the one with the fewest bytes so far writes it.
func cover(parts []held, written []int64) (Tensor, *Conflict) {
	t := Tensor{Name: parts[0].Name, Length: parts[0].Total, Pieces: []Piece{}}
	for _, p := range parts {
		if p.Total != t.Length {
			return t, conflict(ccl.ErrMismatch, "%q has %d elements on rank %d, but %d on rank %d", t.Name, t.Length, parts[0].rank, p.Total, p.rank)
		}
	}
	parts = slices.DeleteFunc(parts, func(p held) bool { return p.Length == 0 })
	slices.SortStableFunc(parts, func(a, b held) int { return cmp.Compare(a.From, b.From) })
	next := 0
	for i := 0; i < len(parts) && parts[i].From == next; {
		first, writer := parts[i], parts[i].rank
		t.DType, next = nameOf(parts[0].DType), next+first.Length
		for ; i < len(parts) && parts[i].From < next; i++ {
			switch p := parts[i]; {
			case p.DType != parts[0].DType:
				return t, conflict(ccl.ErrMismatch, "%q is %v on rank %d, but %v on rank %d", t.Name, parts[0].DType, parts[0].rank, p.DType, p.rank)
			case p.From != first.From || p.Length != first.Length:
				return t, conflict(ccl.ErrInvalid, "rank %d has elements %d to %d of %q, and rank %d has %d to %d; parts must be the same or apart",
					first.rank, first.From, next, t.Name, p.rank, p.From, p.From+p.Length)
			case p.Sum != first.Sum && p.rank == first.rank:
				return t, conflict(ccl.ErrInvalid, "rank %d lists elements %d to %d of %q twice, with different values; give each tensor a name of its own",
					p.rank, first.From, next, t.Name)
			case p.Sum != first.Sum:
				return t, conflict(ccl.ErrMismatch, "ranks %d and %d hold different values for elements %d to %d of %q, and only one could be saved; "+
					"make them equal, as Model.Broadcast does, or give them different names", first.rank, p.rank, first.From, next, t.Name)
			case written[p.rank] < written[writer]:
				writer = p.rank
			}
		}
		written[writer] += t.Bytes(first.Length)
		t.Pieces = append(t.Pieces, Piece{From: first.From, Length: first.Length, File: writer})
	}
	if next < t.Length {
		return t, conflict(ccl.ErrInvalid, "no rank has element %d of %q, which has %d", next, t.Name, t.Length)
	}
	return t, nil
}

// place gives each piece its key and offset. The widest types come first, so that every piece is aligned.
func (m *Manifest) place() {
	type key struct {
		file int
		name string
	}
	taken, ends := map[key]bool{}, make([]int64, len(m.Files))
	for _, width := range []int64{8, 4, 2, 1} {
		for _, t := range m.Tensors {
			if t.Bytes(1) != width {
				continue
			}
			for i := range t.Pieces {
				p := &t.Pieces[i]
				if p.Key = t.Name; len(t.Pieces) > 1 {
					p.Key = fmt.Sprintf("%s[%d:%d]", t.Name, p.From, p.From+p.Length)
				}
				for p.Key == "__metadata__" || taken[key{p.File, p.Key}] { // safetensors reserves that one
					p.Key += "'"
				}
				taken[key{p.File, p.Key}] = true
				p.Offset = ends[p.File]
				ends[p.File] += t.Bytes(p.Length)
			}
		}
	}
}
