package elastic_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/elastic"
)

// BenchmarkCommit times Commit and Barrier by turns on two ranks, and gives the median of the turns' ratios.
func BenchmarkCommit(b *testing.B) {
	const turn = 500
	job := stateless()
	job.Store, job.Min, job.Max = elastic.Dir(b.TempDir()), 2, 3
	var ratios []float64
	var total [2]time.Duration
	train := func(ctx context.Context, g *elastic.Group) error {
		calls := [...]func() error{func() error { return g.Commit(ctx, nothing) }, func() error { return g.Comm().Barrier(ctx) }}
		for range 1 + b.N/turn {
			var took [2]time.Duration
			for i, call := range calls {
				began := time.Now()
				for range turn {
					if err := call(); err != nil {
						return err
					}
				}
				took[i] = time.Since(began)
			}
			if g.Comm().Rank() == 0 {
				ratios = append(ratios, float64(took[0])/float64(took[1]))
				total[0], total[1] = total[0]+took[0], total[1]+took[1]
			}
		}
		return nil
	}
	var ranks errgroup.Group
	for device := range 2 {
		ranks.Go(func() error {
			return elastic.Run(b.Context(), job, train, ccl.WithDevice(device), ccl.WithToken(secret), ccl.WithSocketIfname("lo"),
				ccl.WithLogger(slog.New(slog.DiscardHandler)))
		})
	}
	require.NoError(b, ranks.Wait())
	slices.Sort(ratios)
	b.ReportMetric(float64(total[0])/float64(turn*len(ratios)), "ns/op")
	b.ReportMetric(float64(total[1])/float64(turn*len(ratios)), "ns/barrier")
	b.ReportMetric(ratios[len(ratios)/2], "x-barrier")
}
