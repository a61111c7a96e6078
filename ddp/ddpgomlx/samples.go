package ddpgomlx

import (
	"math"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
)

// samplesPath is where a graph leaves its number of samples, after a 1 that shows that it has.
const samplesPath = ownScope + "/samples"

func samplesVariable(store *model.Store) *model.Variable {
	return store.VariableWithValue(samplesPath, []float32{0, 0}).SetTrainable(false)
}

// SetSamples says over how many samples the loss is a mean, where those are not the rows of the first input: the
// tokens that are not padding, say. Call it from the model or the loss, with a scalar that is a whole number. Ranks and
// accumulated batches are weighted by it, and so is every metric in [Optimizer.Eval]. With 0, the batch is ignored.
//
// Like all that builds a GoMLX graph, it reports errors by panicking.
func SetSamples(count *graph.Node) {
	if count == nil || !count.IsScalar() {
		panic(invalid("SetSamples needs a scalar"))
	}
	store := model.GetStore(count)
	if store == nil || store.VariablesAsConst() || store.IsDonated() {
		return // the graph is for inference
	}
	count = graph.StopGradient(graph.ConvertDType(count, dtypes.Float32))
	samplesVariable(store).SetNodeValue(graph.Stack([]*graph.Node{graph.OnesLike(count), count}, 0))
}

// countSamples makes sure that the training graph g leaves its number of samples.
func countSamples(store *model.Store, g *graph.Graph) {
	v := samplesVariable(store)
	if !v.ChangedInGraph(g) {
		if first := g.GetParameterByHandle(0); first.Rank() > 0 {
			SetSamples(graph.DimensionSize(first, 0))
		} else {
			SetSamples(graph.Const(g, float32(1)))
		}
	} else if loss := train.GetMainLoss(g); loss != nil {
		// A mean over no samples may be NaN, which would end the loop. This is the loss that the metrics see.
		some := graph.GreaterThan(graph.Reshape(graph.Slice(v.NodeValue(g), graph.AxisElem(1))), graph.Const(g, float32(0)))
		model.SetGraphParam(g, model.JoinPath(train.TrainerAbsoluteScope, train.TrainerMainLossGraphParamKey),
			graph.Where(some, loss, graph.ZerosLike(loss)))
	}
}

// forgetSamples comes before a graph that may not call SetSamples.
func forgetSamples(store *model.Store) error {
	return samplesVariable(store).SetValue(tensors.FromValue([]float32{0, 0}))
}

// readSamples returns what the latest graph gave SetSamples, or else rows.
func readSamples(store *model.Store, rows int) (int, error) {
	left := tensors.MustCopyFlatData[float32](samplesVariable(store).MustValue())
	switch count := float64(left[1]); {
	case left[0] == 0:
		return rows, nil
	case count < 0 || count > math.MaxInt32 || count != math.Trunc(count):
		return 0, invalid("SetSamples needs a whole number from 0 to %d, not %v", math.MaxInt32, left[1])
	default:
		return int(count), nil
	}
}
