package ddpgomlx_test

import (
	"context"
	"fmt"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/graph"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/datasets"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp/ddpgomlx"
)

// Two ranks fit y = w·x, each on half of every batch.
func Example() {
	line := func(variables *mlctx.Context, _ any, inputs []*graph.Node) []*graph.Node {
		w := variables.VariableWithValue("w", 0.0).ValueGraph(inputs[0].Graph())
		return []*graph.Node{graph.Mul(inputs[0], w)}
	}
	err := ccl.Run(context.Background(), 2, func(ctx context.Context, c *ccl.Comm) error {
		backend, err := simplego.New("")
		if err != nil {
			return err
		}
		data, err := datasets.InMemoryFromData(backend, "line", []any{[]float64{1, 2, 3, 4}}, []any{[]float64{3, 6, 9, 12}})
		if err != nil {
			return err
		}
		variables := mlctx.New()

		optimizer := ddpgomlx.New(ctx, c, optimizers.StochasticGradientDescent())
		trainer := train.NewTrainer(backend, variables, line, losses.MeanSquaredError, optimizer, nil, nil)
		if _, err := optimizer.NewLoop(trainer).RunEpochs(optimizer.Shard(data.BatchSize(4, false)), 20); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Printf("w = %.3f\n", variables.GetVariable("w").MustValue().Value())
		}
		return nil
	}, ccl.WithBackend("fake"))
	fmt.Println(err)
	// Output:
	// w = 3.000
	// <nil>
}
