package ddpgomlx

import (
	"math"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
)

// samplesPath is where a graph leaves its number of samples, after one of the states below.
const samplesPath = ownScope + "/samples"

const (
	uncounted = iota
	counted
	uncountable // the graph does not show what its result is a mean over
)

func samplesVariable(store *model.Store, path string) *model.Variable {
	return store.VariableWithValue(path, []float32{uncounted, 0}).SetTrainable(false)
}

// SetSamples says over how many samples the loss is a mean. It is needed only where the graph does not show that, as
// when the terms of a loss have different masks; such a step is refused without it. Call it from the model or the
// loss, with a scalar that is a whole number. Ranks and accumulated batches are weighted by it, and so is every metric
// in [Optimizer.Eval]. With 0, the batch is ignored.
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
	leave(samplesVariable(store, samplesPath), graph.Const(count.Graph(), float32(counted)), count)
}

func leave(v *model.Variable, state, count *graph.Node) {
	v.SetNodeValue(graph.StopGradient(graph.Stack([]*graph.Node{state, graph.ConvertDType(count, dtypes.Float32)}, 0)))
}

// inferSamples has mean's graph leave in v the number that mean is over: the sum that it divides by, or else the rows.
func inferSamples(v *model.Variable, mean *graph.Node) {
	g := mean.Graph()
	rows := graph.Const(g, float32(1))
	if first := g.GetParameterByHandle(0); first.Rank() > 0 {
		rows = graph.ConvertDType(graph.DimensionSize(first, 0), dtypes.Float32)
	}
	state, unknown, count := graph.Const(g, float32(counted)), graph.Const(g, float32(uncountable)), rows
	for i, d := range divisors(mean) {
		switch {
		case d == nil:
			d = rows
		case d.Type() == graph.NodeTypeReduceSum:
			d = graph.ConvertDType(graph.Reshape(d), dtypes.Float32)
		default: // the ranks' divisors would not add up to that of the whole batch
			d, state = rows, unknown
		}
		if i > 0 {
			state = graph.Where(graph.Equal(d, count), state, unknown)
		}
		count = d
	}
	leave(v, state, count)
}

// countSamples makes sure that the training graph of loss leaves its number of samples.
func countSamples(store *model.Store, loss *graph.Node) {
	g, v := loss.Graph(), samplesVariable(store, samplesPath)
	if !v.ChangedInGraph(g) {
		inferSamples(v, loss)
	}
	if loss := train.GetMainLoss(g); loss != nil {
		// A mean over no samples may be NaN, which would end the loop. This is the loss that the metrics see.
		none := graph.Equal(graph.Reshape(graph.Slice(v.NodeValue(g), graph.AxisElem(1))), graph.Const(g, float32(0)))
		model.SetGraphParam(g, model.JoinPath(train.TrainerAbsoluteScope, train.TrainerMainLossGraphParamKey),
			graph.Where(none, graph.ZerosLike(loss), loss))
	}
}

// forgetSamples comes before a graph that may leave nothing at path.
func forgetSamples(store *model.Store, path string) error {
	return samplesVariable(store, path).SetValue(tensors.FromValue([]float32{uncounted, 0}))
}

// readSamples returns what the latest graph left at path.
func readSamples(store *model.Store, path string) (state int, count float64) {
	left := tensors.MustCopyFlatData[float32](samplesVariable(store, path).MustValue())
	return int(left[0]), float64(left[1])
}

// lossSamples returns the number that the latest training graph's loss is a mean over.
func lossSamples(store *model.Store) (int, error) {
	switch state, count := readSamples(store, samplesPath); {
	case state != counted:
		return 0, cannotCount("the loss")
	case count < 0 || count > math.MaxInt32 || count != math.Trunc(count):
		return 0, invalid("the loss must be a mean over a whole number of samples from 0 to %d, not %v; give SetSamples one",
			math.MaxInt32, float32(count))
	default:
		return int(count), nil
	}
}

func cannotCount(what string) error {
	return invalid("cannot tell how many samples %s is a mean over, since its terms have different divisors, or one that is "+
		"no sum over the batch; call SetSamples from the loss, with the number by which to weight this batch", what)
}
