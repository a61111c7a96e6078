package ddpgomlx

import (
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/context/initializers"
	"github.com/gomlx/gomlx/pkg/ml/train"
)

const scope = mlctx.RootScope + "ddp"

// update is the second half of one of the trainer's graphs. There is one of those for each shape of batch, so ranks
// build them at different times, and only the first with a given set of variables may communicate.
type update struct {
	apply   *mlctx.Exec
	replica *replica
}

// addUpdate ends g by storing the gradients, and builds the graph that applies them.
func (o *Optimizer) addUpdate(ctx *mlctx.Context, g *graph.Graph, loss *graph.Node) error {
	inner, ok := o.inner.(train.OptimizeWithGradients)
	if !ok {
		return o.Stop(invalid("the optimizer, a %T, has no UpdateGraphWithGradients", o.inner))
	}
	var trained []*mlctx.Variable // in the order of the gradients
	for v := range ctx.IterVariables() {
		if v.Trainable && v.InUseByGraph(g) {
			trained = append(trained, v)
		}
	}
	if len(trained) == 0 {
		return o.Stop(invalid("the model has no trainable variables"))
	}
	holders := map[*mlctx.Variable]*mlctx.Variable{}
	for i, gradient := range ctx.BuildTrainableVariablesGradientsGraph(loss) {
		v := trained[i]
		holders[v] = ctx.InAbsPath(scope+"/gradients"+v.Scope()).WithInitializer(initializers.Zero).
			VariableWithShape(v.Name(), v.Shape()).SetTrainable(false)
		holders[v].SetValueGraph(gradient)
	}

	hooks, lossType := takeHooks(ctx, g), loss.DType()
	build := func(ctx *mlctx.Context, g *graph.Graph) {
		ctx.SetTraining(g, true)
		gradients := make([]*graph.Node, len(trained))
		for i, v := range trained {
			v.ValueGraph(g) // optimizers update the variables that the graph uses
			gradients[i] = holders[v].ValueGraph(g)
		}
		inner.UpdateGraphWithGradients(ctx, gradients, lossType)
		for _, h := range hooks {
			h.run(ctx.InAbsPath(h.scope), g)
		}
	}
	// A graph that never runs makes or loads the optimizer's variables in time for the broadcast.
	// Exec.PreCompile cannot: in v0.27.2 it discards the value of every variable that the graph would change.
	second := graph.NewGraph(g.Backend(), "ddp rehearsal")
	defer second.Finalize()
	build(ctx, second)
	apply, err := mlctx.NewExec(g.Backend(), ctx, build)
	if err == nil {
		err = ctx.InitializeVariables(g.Backend(), nil)
	}
	if err != nil {
		return o.Stop(err)
	}

	var shared []variable
	for v := range ctx.IterVariables() {
		if (v.InUseByGraph(g) || v.InUseByGraph(second)) && !isOwn(v) {
			shared = append(shared, variable{value: v, gradient: holders[v]})
		}
	}
	r, err := o.replicaOf(shared)
	if err != nil {
		return err
	}

	samples := 1
	if first := g.GetParameterByHandle(0).Shape(); first.Rank() > 0 {
		samples = first.Dim(0)
	}
	o.progress = ctx.InAbsPath(scope).VariableWithValue("progress", []int64{0, 0}).SetTrainable(false)
	o.progress.SetValueGraph(graph.Const(g, []int64{int64(len(o.updates)), int64(samples)}))
	o.updates = append(o.updates, &update{apply, r})
	return nil
}

// readProgress returns which of its graphs the trainer has just run, and on how many samples.
func (o *Optimizer) readProgress() ([]int64, error) {
	t, err := o.progress.Value()
	if err != nil {
		return nil, err
	}
	return tensors.CopyFlatData[int64](t)
}

// hook is a function from train.AddPerStepUpdateGraphFn, such as a constraint on the weights.
type hook struct {
	scope string
	run   train.ContextGraphFn
}

// takeHooks removes g's hooks, which the trainer would run before the update rather than after it.
func takeHooks(ctx *mlctx.Context, g *graph.Graph) (hooks []hook) {
	ctx.EnumerateGraphParams(g, func(scope, key string, value any) {
		if run, ok := value.(train.ContextGraphFn); ok && key == train.TrainerPerStepUpdateGraphFnParamKey {
			hooks = append(hooks, hook{scope, run})
		}
	})
	for _, h := range hooks {
		train.AddPerStepUpdateGraphFn(ctx.InAbsPath(h.scope), g, func(*mlctx.Context, *graph.Graph) {})
	}
	return hooks
}
