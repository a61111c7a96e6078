package ddpgomlx

import (
	"slices"
	"strings"

	"github.com/gomlx/gomlx/core/graph"
)

// A mean over the unmasked tokens shows in its graph: it divides by a scalar that is computed from the batch. GoMLX's
// own masked losses and metrics all do.

// divisors returns what each term of mean is divided by. nil stands for a term that is a mean over the rows.
func divisors(mean *graph.Node) []*graph.Node {
	return (&search{batch: map[*graph.Node]bool{}, found: map[*graph.Node][]*graph.Node{}}).divisors(mean)
}

// search remembers its results, since a node may be reached in many ways.
type search struct {
	batch map[*graph.Node]bool
	found map[*graph.Node][]*graph.Node
}

// readsBatch reports whether n depends on the values in the batch's rows.
func (s *search) readsBatch(n *graph.Node) bool {
	reads, known := s.batch[n]
	if known {
		return reads
	}
	switch n.Type() {
	case graph.NodeTypeParameter:
		reads = !n.IsScalar() && strings.HasPrefix(n.GetParameterName(), "arg") // the others are variables
	case graph.NodeTypeDynamicDimensionSize, graph.NodeTypeDynamicShape:
	default:
		reads = slices.ContainsFunc(n.Inputs(), s.readsBatch)
	}
	s.batch[n] = reads
	return reads
}

func (s *search) divisors(nodes ...*graph.Node) (all []*graph.Node) {
	for _, n := range nodes {
		found, known := s.found[n]
		if !known && s.readsBatch(n) {
			found = s.find(n)
			s.found[n] = found
		}
		for _, d := range found {
			if !slices.Contains(all, d) {
				all = append(all, d)
			}
		}
	}
	return all
}

func (s *search) find(n *graph.Node) []*graph.Node {
	in := n.Inputs()
	switch t := n.Type(); {
	case t == graph.NodeTypeDiv && !s.readsBatch(in[1]):
		return s.divisors(in[0])
	case t == graph.NodeTypeDiv && in[1].IsScalar():
		return []*graph.Node{s.bare(in[1])}
	case t == graph.NodeTypeMul && s.readsBatch(in[0]) && s.readsBatch(in[1]):
		if found := slices.DeleteFunc(s.divisors(in...), func(d *graph.Node) bool { return d == nil }); len(found) > 0 {
			return found
		}
	case t == graph.NodeTypeWhere && n.IsScalar():
		return s.divisors(in[1:]...)
	case n.IsScalar(), keepsValue(t), t == graph.NodeTypeReduceSum,
		t == graph.NodeTypeAdd, t == graph.NodeTypeSub, t == graph.NodeTypeNeg, t == graph.NodeTypeMul:
		return s.divisors(in...)
	}
	return []*graph.Node{nil}
}

func keepsValue(t graph.NodeType) bool {
	return t == graph.NodeTypeIdentity || t == graph.NodeTypeConvertDType || t == graph.NodeTypeReshape
}

// bare returns the divisor n without conversions, constant factors and guards against 0.
func (s *search) bare(n *graph.Node) *graph.Node {
	t, in := n.Type(), slices.DeleteFunc(slices.Clone(n.Inputs()), func(in *graph.Node) bool { return !s.readsBatch(in) })
	if len(in) == 1 && (keepsValue(t) || t == graph.NodeTypeMax || t == graph.NodeTypeAdd || t == graph.NodeTypeMul) {
		return s.bare(in[0])
	}
	return n
}
