package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/examples/internal/digits"
	"github.com/ccl/ccl/examples/internal/mlp"
)

// BenchmarkDriftCheck takes turns between a training step and a check, and reports what share of a run of 10,000 steps
// the checks take.
func BenchmarkDriftCheck(b *testing.B) {
	const steps, checks = 10_000, 19 // at steps 1, 2, 4 and so on to 1,024, and then at every 1,024th
	train, _, err := digits.Load(b.Context())
	require.NoError(b, err)
	for _, ranks := range []int{2, 4} {
		b.Run(fmt.Sprint("ranks=", ranks), func(b *testing.B) {
			ccltest.Run(b, ccltest.Job{Ranks: ranks}, func(ctx context.Context, c *ccl.Comm) error {
				net := mlp.New(*batchSize, rand.New(rand.NewPCG(1, 0)))
				model, err1 := ddp.New(ctx, c, net.Params())
				sampler, err2 := ddp.NewSampler(ctx, c, ddp.Sampling{Samples: train.Len(), Batch: *batchSize})
				err := errors.Join(err1, err2)
				var training, checking time.Duration
				for step := 0; step < b.N && err == nil; step++ {
					start, batch := time.Now(), sampler.Batch(step)
					net.Forward(train, batch)
					net.Backward(train, batch)
					err = model.Average(ctx, len(batch))
					net.Descend(float32(*rate))
					err = errors.Join(err, c.Barrier(ctx))
					middle := time.Now()
					err = errors.Join(err, model.Verify(ctx), c.Barrier(ctx))
					training, checking = training+middle.Sub(start), checking+time.Since(middle)
				}
				if c.Rank() == 0 {
					b.ReportMetric(float64(checking)/float64(b.N), "ns/op")
					b.ReportMetric(float64(training)/float64(b.N), "step-ns/op")
					b.ReportMetric(100*checks*float64(checking)/(steps*float64(training)), "%-of-run")
				}
				return err
			})
		})
	}
}
