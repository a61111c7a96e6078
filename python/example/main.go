// Example is a Go rank among Python ranks, and must be the last. It makes their data, and reports their loss.
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/ccl/ccl"
)

// These are as in train.py.
const steps, rows = 100, 16

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	c, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	samples, unused, loss := make([]float32, c.Size()*rows*2), make([]float32, rows*2), make([]float32, 1)
	for range steps {
		for i := 0; i < len(samples); i += 2 {
			samples[i] = 2*rand.Float32() - 1
			samples[i+1] = 3*samples[i] + 1
		}
		if err := c.Scatter(ctx, ccl.Slice(unused), ccl.Slice(samples), c.Rank()); err != nil {
			return err
		}
		loss[0] = 0
		if err := c.Reduce(ctx, ccl.Slice(loss), ccl.Slice(loss), ccl.Sum, c.Rank()); err != nil {
			return err
		}
	}

	// Python's messages travel on a pair, whose key is the sender's rank.
	pair, err := c.Pair(ctx, 0, 0)
	if err != nil {
		return err
	}
	defer pair.Close()
	line := make([]float32, 2)
	if err := pair.Recv(ctx, ccl.Slice(line), 0); err != nil {
		return err
	}
	fmt.Printf("the Python ranks learnt y = %.2fx + %.2f, with a loss of %.4f\n", line[0], line[1], loss[0])
	return nil
}
