package ddpgomlx

import (
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
)

const (
	ownScope   = "/ddp"
	updatePath = ownScope + "/update" // the index in updates of the graph that the trainer ran last
)

// update is the second half of one of the trainer's graphs. There is one of those for each shape of batch, so ranks
// build them at different times, and only the first with a given set of variables may communicate.
type update struct {
	apply   *model.Exec
	replica *replica
}

// addUpdate ends g by storing the gradients, and builds the graph that applies them.
func (o *Optimizer) addUpdate(store *model.Store, g *graph.Graph, loss *graph.Node) error {
	inner, ok := o.inner.(train.OptimizeWithGradients)
	if !ok {
		return o.Stop(invalid("the optimizer, a %T, has no UpdateGraphWithGradients", o.inner))
	}
	if store != o.store {
		return o.Stop(invalid("the optimizer is in use with the variables of another trainer"))
	}
	var trained []*model.Variable // in the order of the gradients
	for v := range store.IterVariables() {
		if isRandom(v) {
			v.SetTrainable(false) // GoMLX v0.28 loads it from a checkpoint as trainable
		}
		if v.Trainable && v.InUseByGraph(g) {
			trained = append(trained, v)
		}
	}
	if len(trained) == 0 {
		return o.Stop(invalid("the model has no trainable variables"))
	}
	holders := map[*model.Variable]*model.Variable{}
	for i, gradient := range store.RootScope().BuildTrainableVariablesGradientsGraph(loss) {
		v := trained[i]
		holders[v] = store.VariableWithShape(ownScope+"/gradients"+v.Path(), v.Shape(), graph.Zeros).SetTrainable(false)
		holders[v].SetNodeValue(gradient)
	}

	hooks, lossType := takeHooks(store, g), loss.DType()
	build := func(scope *model.Scope, g *graph.Graph) {
		scope.SetTraining(g, true)
		gradients := make([]*graph.Node, len(trained))
		for i, v := range trained {
			v.NodeValue(g) // optimizers update the variables that the graph uses
			gradients[i] = holders[v].NodeValue(g)
		}
		inner.UpdateGraphWithGradients(scope, gradients, lossType)
		for _, h := range hooks {
			h.run(store.Scope(h.scope), g)
		}
	}
	// A graph that never runs makes or loads the optimizer's variables in time for the broadcast.
	second := graph.NewGraph(g.Backend(), "ddp rehearsal")
	defer second.Finalize()
	model.SetStore(second, store)
	build(store.RootScope(), second)
	apply, err := model.NewExec(g.Backend(), store, build)
	if err == nil {
		err = store.InitializeVariables(g.Backend(), nil)
	}
	if err != nil {
		return o.Stop(err)
	}

	var shared []variable
	for v := range store.IterVariables() {
		switch {
		case isRandom(v) && v.InUseByGraph(g):
			o.random = v
		case !isOwn(v) && (v.InUseByGraph(g) || v.InUseByGraph(second)):
			shared = append(shared, variable{value: v, gradient: holders[v]})
			if _, known := o.kept[v]; !known && v.ChangedInGraph(g) {
				o.kept[v] = nil
			}
		}
	}
	r, err := o.replicaOf(g.Backend(), shared)
	if err != nil {
		return err
	}

	countSamples(store, loss)
	counter(store, updatePath).SetNodeValue(graph.Const(g, int64(len(o.updates))))
	o.updates = append(o.updates, &update{apply, r})
	return nil
}

// hook is a function from train.AddPerStepUpdateGraphFn, such as a constraint on the weights.
type hook struct {
	scope string
	run   train.ModelGraphFn
}

// takeHooks removes g's hooks, which the trainer would run before the update rather than after it.
func takeHooks(store *model.Store, g *graph.Graph) (hooks []hook) {
	for p := range store.IterGraphParams(g) {
		if run, ok := p.Value.(train.ModelGraphFn); ok && p.Key == train.TrainerPerStepUpdateGraphFnParamKey {
			hooks = append(hooks, hook{p.Scope, run})
		}
	}
	for _, h := range hooks {
		train.AddPerStepUpdateGraphFn(store.Scope(h.scope), g, func(*model.Scope, *graph.Graph) {})
	}
	return hooks
}
