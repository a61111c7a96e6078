package ddpgorgonia

import (
	"fmt"
	"hash/crc32"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/ccl/ccl"
)

// Before a step, each rank tells the others one number: a checksum of its inputs' shapes, or else one of these.
const (
	counted  = -1 // it has called SetSamples
	stopping = -2
)

func (s *Solver) gather(mine int64) ([]int64, error) {
	all := make([]int64, s.comm.Size())
	return all, s.comm.AllGather(s.ctx, ccl.Slice(all), ccl.Slice([]int64{mine}))
}

// compareInputs is a collective that refuses to weight ranks equally whose batches may differ in size. It runs in every
// step, since each may come with a new graph.
func (s *Solver) compareInputs(model []gorgonia.ValueGrad) error {
	mine := int64(counted)
	if !s.counted {
		mine = inputShapes(model)
	}
	all, err := s.gather(mine)
	if err != nil || slices.Contains(all, stopping) { // Average reports a stop
		return err
	}
	differs := slices.IndexFunc(all, func(theirs int64) bool { return theirs != all[0] })
	if differs < 0 {
		return nil
	}
	problem := fmt.Sprintf("the graph's inputs differ in shape on ranks 0 and %d", differs)
	if has := slices.Index(all, counted); has >= 0 {
		hasNot := slices.IndexFunc(all, func(theirs int64) bool { return theirs != counted })
		problem = fmt.Sprintf("rank %d has called SetSamples, but rank %d has not", has, hasNot)
	}
	return fmt.Errorf("ddpgorgonia: %w: %s; every rank must give SetSamples the number of samples in its cost", ccl.ErrMismatch, problem)
}

func inputShapes(model []gorgonia.ValueGrad) int64 {
	sum := crc32.NewIEEE()
	for _, v := range model {
		if n, ok := v.(*gorgonia.Node); ok && n.Graph() != nil {
			for _, input := range n.Graph().Inputs() {
				fmt.Fprint(sum, []int(input.Shape()))
			}
			break
		}
	}
	return int64(sum.Sum32())
}
