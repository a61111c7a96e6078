package ccltest_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
)

// A unit test finds that an Atlas A2 cannot sum float64.
func ExampleTry() {
	job := ccltest.Job{Ranks: 4, Product: "atlas-a2"}
	ranks, err := ccltest.Try(context.Background(), job, func(ctx context.Context, c *ccl.Comm) error {
		loss := ccl.Slice([]float64{0.25})
		return c.AllReduce(ctx, loss, loss, ccl.Sum)
	})
	fmt.Println(err, errors.Is(ranks[0], ccl.ErrUnsupported))
	// Output: <nil> true
}

// Rank 2 dies at its third all-reduce, and the others carry on without it.
func ExampleFault() {
	job := ccltest.Job{Ranks: 3, Faults: []ccltest.Fault{{Action: ccltest.Die, Rank: 2, Call: 3, Op: "allreduce"}}}
	_, err := ccltest.Try(context.Background(), job, func(ctx context.Context, c *ccl.Comm) error {
		for step := 1; step <= 4; {
			workers := []int32{1}
			err := c.AllReduce(ctx, ccl.Slice(workers), ccl.Slice(workers), ccl.Sum)
			if errors.Is(err, ccl.ErrPeer) {
				if c, _, err = c.Shrink(ctx); err != nil {
					return err
				}
				defer c.Close()
				// The survivors may have been at different steps, so they take rank 0's.
				resume := []int{step}
				err = c.Broadcast(ctx, ccl.Slice(resume), 0)
				step = resume[0]
			} else if err == nil {
				if c.Rank() == 0 && step == 4 {
					fmt.Println("finished with", workers[0], "workers")
				}
				step++
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// finished with 2 workers
	// <nil>
}
