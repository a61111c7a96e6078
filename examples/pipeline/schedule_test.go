package main

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

func TestEveryPipelineGivesTheGradientsOfOneProcess(t *testing.T) {
	for samples := range 14 { // from fewer micro-batches than stages to more, with a short one at the end
		micro := slices.Collect(slices.Chunk([]int{3, 200, 41, 7, 99, 150, 12, 255, 64, 128, 31, 77, 180}[:samples], 2))
		whole := newStage(0, 1)
		whole.begin(samples)
		for _, m := range micro {
			whole.forward(m, nil)
			whole.backward(m, nil)
		}
		for stages := 1; stages <= layers; stages++ {
			require.NoError(t, ccl.Run(t.Context(), stages, func(ctx context.Context, c *ccl.Comm) error {
				s := newStage(c.Rank(), stages)
				s.begin(samples)
				err := oneForwardOneBackward(ctx, c, s, micro)
				assert.Equal(t, whole.layers[c.Rank()*layers/stages:][:len(s.layers)], s.layers)
				return err
			}, ccl.WithBackend("fake"), ccl.WithProduct("nvidia")), "%d samples on %d stages", samples, stages)
		}
	}
}
