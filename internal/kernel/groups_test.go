package kernel

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ccl/ccl/hal"
)

func TestManySourcesAreStillFoldedInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for i, dtype := range hal.DTypes() {
		srcs := make([][]byte, 2*groupSize+1+i%groupSize)
		for r := range srcs {
			srcs[r] = make([]byte, groupRun+72)
			fill(random, dtype, srcs[r])
		}
		for _, op := range hal.ReduceOps() {
			checkReduce(t, dtype, op, 11, srcs...)
		}

		want, last := referenceReduce(dtype, hal.Sum, srcs, 1), len(srcs)-1
		inPlace := slices.Clone(srcs)
		inPlace[last] = slices.Clone(srcs[last])
		Reduce(dtype, hal.Sum, inPlace[last], inPlace, 1)
		requireSame(t, dtype, "in place", want, inPlace[last], srcs...)
	}
}
