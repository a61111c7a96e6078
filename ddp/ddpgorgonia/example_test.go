package ddpgorgonia_test

import (
	"context"
	"fmt"
	"log"

	G "gorgonia.org/gorgonia"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp/ddpgorgonia"
)

// Each rank pulls w towards a target of its own, so w ends at their mean. Without a launcher there is one rank.
func Example() {
	if err := fit(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: w = 1.000
}

func fit(ctx context.Context) error {
	c, err := ccl.Init(ctx, ccl.WithBackend("fake"))
	if err != nil {
		return err
	}
	defer c.Close()

	g := G.NewGraph()
	w := G.NewScalar(g, G.Float64, G.WithName("w"), G.WithValue(5.0))
	target := G.NewScalar(g, G.Float64, G.WithName("target"), G.WithValue(float64(1+c.Rank())))
	if _, err := G.Grad(G.Must(G.Square(G.Must(G.Sub(w, target)))), w); err != nil {
		return err
	}
	machine := G.NewTapeMachine(g, G.BindDualValues(w))
	defer machine.Close()

	model := []G.ValueGrad{w}
	solver, err := ddpgorgonia.NewSolver(ctx, c, G.NewVanillaSolver(G.WithLearnRate(0.2)), model)
	if err != nil {
		return err
	}
	for range 50 {
		if err := machine.RunAll(); err != nil {
			return solver.Stop(err)
		}
		if err := solver.Step(model); err != nil {
			return err
		}
		machine.Reset()
	}
	fmt.Printf("w = %.3f\n", w.Value().Data())
	return nil
}
