package main

import (
	"context"

	"github.com/ccl/ccl"
)

// oneForwardOneBackward runs the micro-batches through this rank's stage. It first runs one forward (F) for each later
// stage, and then alternates with backward (B), so it never holds the activations of more micro-batches than there are stages:
//
//	stage 0    F0 F1 F2 B0 F3 B1 B2 B3
//	stage 1    F0 F1 B0 F2 B1 F3 B2 B3
//	stage 2    F0 B0 F1 B1 F2 B2 F3 B3
//
// While they alternate, two neighbours each have something to send to the other. A Send may wait for its Recv, even
// under Start, so each shares a Batch with the Recv from the same neighbour.
func oneForwardOneBackward(ctx context.Context, c *ccl.Comm, s *stage, micro [][]int) error {
	previous, next := c.Rank()-1, c.Rank()+1
	// swap sends out, unless it is nil, and receives the values of micro-batch i, if there is one.
	swap := func(peer int, out []float32, i int) (in []float32, err error) {
		if peer < 0 || peer == c.Size() {
			return nil, nil
		}
		var b ccl.Batch
		if out != nil {
			b.Send(ccl.Slice(out), peer)
		}
		if i >= 0 && i < len(micro) {
			in = make([]float32, len(micro[i])*width)
			b.Recv(ccl.Slice(in), peer)
		}
		return in, c.Do(ctx, &b)
	}

	ahead := c.Size() - next
	var inputDelta []float32
	for f := range len(micro) + ahead {
		b := f - ahead // the micro-batch that goes backward in this turn
		input, err := swap(previous, inputDelta, f)
		if err != nil {
			return err
		}
		var output []float32
		if f < len(micro) {
			output = s.forward(micro[f], input)
		}
		outputDelta, err := swap(next, output, b)
		if err != nil {
			return err
		}
		if b >= 0 {
			inputDelta = s.backward(micro[b], outputDelta)
		}
	}
	_, err := swap(previous, inputDelta, -1)
	return err
}
