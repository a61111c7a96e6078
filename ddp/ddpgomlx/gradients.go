package ddpgomlx

import (
	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/model"
)

// gradients has the graphs that work on a replica's gradients. Each is compiled when it is first used.
type gradients struct {
	means  *model.Store // of the accumulated batches; apart from the model, so that no checkpoint holds them
	scalar dtypes.DType

	adding, collecting, clipping *model.Exec
}

func newGradients(store *model.Store, r *replica) *gradients {
	var holders []*model.Variable
	scalar := dtypes.Float32 // wide enough for every gradient; not all backends have float64
	for _, v := range r.variables {
		if v.gradient != nil {
			holders = append(holders, v.gradient)
			if v.gradient.DType() == dtypes.Float64 {
				scalar = dtypes.Float64
			}
		}
	}
	means := model.NewStore()
	mean := func(holder *model.Variable) *model.Variable {
		shape := holder.Shape().Clone()
		shape.DType = widen(shape.DType)
		return means.VariableWithShape("/means"+holder.Path(), shape, graph.Zeros)
	}

	add := func(_ *model.Scope, share *graph.Node) {
		// A gradient with no share, or a mean with none, may be NaN.
		none, all := graph.Equal(share, graph.ZerosLike(share)), graph.Equal(share, graph.OnesLike(share))
		for _, h := range holders {
			m := mean(h)
			was, is := m.NodeValue(share), graph.ConvertDType(h.NodeValue(share), m.DType())
			mixed := graph.Add(was, graph.Mul(graph.Sub(is, was), graph.ConvertDType(share, m.DType())))
			m.SetNodeValue(graph.Where(none, was, graph.Where(all, is, mixed)))
		}
	}
	collect := func(_ *model.Scope, g *graph.Graph) {
		for _, h := range holders {
			h.SetNodeValue(graph.ConvertDType(mean(h).NodeValue(g), h.DType()))
		}
	}
	clip := func(_ *model.Scope, limit *graph.Node) {
		squares := graph.ZerosLike(limit)
		for _, h := range holders {
			sum := graph.ReduceAllSum(graph.Square(graph.ConvertDType(h.NodeValue(limit), widen(h.DType()))))
			squares = graph.Add(squares, graph.ConvertDType(sum, limit.DType()))
		}
		norm := graph.Sqrt(squares)
		factor := graph.Where(graph.GreaterThan(norm, limit), graph.Div(limit, norm), graph.OnesLike(norm))
		for _, h := range holders {
			wide := graph.ConvertDType(h.NodeValue(limit), widen(h.DType()))
			h.SetNodeValue(graph.ConvertDType(graph.Mul(wide, graph.ConvertDType(factor, wide.DType())), h.DType()))
		}
	}
	return &gradients{
		means: means, scalar: scalar,
		adding:     model.MustNewExec(r.backend, means, add),
		collecting: model.MustNewExec(r.backend, store, collect),
		clipping:   model.MustNewExec(r.backend, store, clip),
	}
}

// widen returns the type in which to add up numbers of type t.
func widen(t dtypes.DType) dtypes.DType {
	if t == dtypes.Float16 || t == dtypes.BFloat16 {
		return dtypes.Float32
	}
	return t
}

// accumulate mixes the latest gradients into the means, of whose samples they have this share.
func (g *gradients) accumulate(share float64) error {
	_, err := g.adding.Call(shapes.CastAsDType(share, g.scalar))
	return err
}

// collect puts the means in the gradients' place.
func (g *gradients) collect() error {
	_, err := g.collecting.Call()
	return err
}

// clip scales the gradients so that their norm is at most limit, unless that is 0.
func (g *gradients) clip(limit float64) error {
	if limit == 0 {
		return nil
	}
	_, err := g.clipping.Call(shapes.CastAsDType(limit, g.scalar))
	return err
}

func (g *gradients) finalize() {
	g.adding.Finalize()
	g.collecting.Finalize()
	g.clipping.Finalize()
	g.means.Finalize()
}
