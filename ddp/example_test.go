package ddp_test

import (
	"context"
	"fmt"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

// Three ranks fit y = w·x to five points.
func Example() {
	xs, ys := []float32{1, 2, 3, 4, 5}, []float32{3, 6, 9, 12, 15}
	err := ccl.Run(context.Background(), 3, func(ctx context.Context, c *ccl.Comm) error {
		w, grad := []float32{float32(c.Rank())}, []float32{0}
		model, err := ddp.New(ctx, c, []ddp.Param{{Name: "w", Value: ccl.Slice(w), Grad: ccl.Slice(grad)}})
		if err != nil {
			return err
		}
		defer model.Close()
		sampler, err := ddp.NewSampler(ctx, c, ddp.Sampling{Samples: len(xs), Batch: 4, Seed: 1})
		if err != nil {
			return err
		}

		for step := range 50 * sampler.Steps() {
			batch := sampler.Batch(step)
			grad[0] = 0
			for _, i := range batch {
				grad[0] += 2 * (w[0]*xs[i] - ys[i]) * xs[i] / float32(len(batch))
			}
			if err := model.Average(ctx, len(batch)); err != nil {
				return err
			}
			w[0] -= 0.01 * grad[0]
		}
		if c.Rank() == 0 {
			fmt.Printf("w = %.3f\n", w[0])
		}
		return model.Verify(ctx)
	}, ccl.WithBackend("fake"))
	fmt.Println(err)
	// Output:
	// w = 3.000
	// <nil>
}

// Each layer's gradient travels while the next is being computed.
func ExampleModel_Begin() {
	err := ccl.Run(context.Background(), 2, func(ctx context.Context, c *ccl.Comm) error {
		var weights, grads [3][1]float32
		var params []ddp.Param
		for layer := range weights {
			params = append(params, ddp.Param{Value: ccl.Slice(weights[layer][:]), Grad: ccl.Slice(grads[layer][:])})
		}
		model, err := ddp.New(ctx, c, params, ddp.WithBucketBytes(4))
		if err != nil {
			return err
		}
		defer model.Close()

		if err := model.Begin(ctx, 1); err != nil {
			return err
		}
		for layer := 2; layer >= 0; layer-- {
			grads[layer][0] = float32(layer + c.Rank())
			if model.Ready(layer) != nil {
				break
			}
		}
		err = model.Wait()
		if c.Rank() == 0 {
			fmt.Println(grads)
		}
		return err
	}, ccl.WithBackend("fake"))
	fmt.Println(err)
	// Output:
	// [[0.5] [1.5] [2.5]]
	// <nil>
}

func ExampleBroadcastBytes() {
	err := ccl.Run(context.Background(), 2, func(ctx context.Context, c *ccl.Comm) error {
		var config []byte
		if c.Rank() == 0 {
			config = []byte(`{"rate": 0.1}`)
		}
		config, err := ddp.BroadcastBytes(ctx, c, config, 0)
		if c.Rank() == 1 {
			fmt.Printf("%s\n", config)
		}
		return err
	}, ccl.WithBackend("fake"))
	fmt.Println(err)
	// Output:
	// {"rate": 0.1}
	// <nil>
}
