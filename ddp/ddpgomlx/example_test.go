package ddpgomlx_test

import (
	"context"
	"fmt"

	"github.com/gomlx/compute/gobackend"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/dataset"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp/ddpgomlx"
)

// Two ranks fit y = w·x, each on half of every batch.
func Example() {
	line := func(scope *model.Scope, x *graph.Node) *graph.Node {
		return graph.Mul(x, scope.VariableWithValue("w", 0.0).NodeValue(x))
	}
	err := ccl.Run(context.Background(), 2, func(ctx context.Context, c *ccl.Comm) error {
		backend, err := gobackend.New("")
		if err != nil {
			return err
		}
		data, err := dataset.InMemoryFromData(backend, "line", []any{[]float64{1, 2, 3, 4}}, []any{[]float64{3, 6, 9, 12}})
		if err != nil {
			return err
		}
		store := model.NewStore()

		parallel := ddpgomlx.New(ctx, c, optimizer.StochasticGradientDescent())
		trainer := train.NewTrainer(backend, store, line, loss.MeanSquaredError, parallel, nil, nil)
		if _, err := parallel.NewLoop(trainer).RunEpochs(parallel.Shard(data.BatchSize(4, false)), 20); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Printf("w = %.3f\n", store.GetVariable("w").MustValue().Value())
		}
		return nil
	}, ccl.WithBackend("fake"))
	fmt.Println(err)
	// Output:
	// w = 3.000
	// <nil>
}
