//go:build nccl && rccl && mccl && cgo

package xccl_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/internal/standin"
)

// BenchmarkEnqueue times a device all-reduce on a stand-in that does no work, so that only ccl's own cost is left.
// ns-over-C is the time beyond that of the same vendor calls from C, in the same run.
func BenchmarkEnqueue(b *testing.B) {
	b.Run("binding", func(b *testing.B) {
		b.ReportAllocs()
		m := standin.Open(b, "nccl")
		d, conn := openAlone(b, nvidia)
		ops, ctx := allReduce(b, d), b.Context()
		m.SetNoWork(true)
		defer m.SetNoWork(false)
		for b.Loop() {
			if _, err := conn.Submit(ctx, 0, ops); err != nil {
				b.Fatal(err)
			}
		}
		compareWithC(b)
	})
	b.Run("Enqueue", func(b *testing.B) {
		timeJob(b, 1, false, func(ctx context.Context, c *ccl.Comm, batch *ccl.Batch) error {
			_, err := c.Enqueue(ctx, 0, batch)
			return err
		})
	})
}

// BenchmarkCheck shows the cost of comparing calls between ranks, with blocking calls on two ranks of one process.
func BenchmarkCheck(b *testing.B) {
	for _, check := range []string{"off", "on"} {
		b.Run(check, func(b *testing.B) {
			timeJob(b, 2, check == "on", func(ctx context.Context, c *ccl.Comm, batch *ccl.Batch) error { return c.Do(ctx, batch) })
		})
	}
}

func timeJob(b *testing.B, ranks int, check bool, call func(context.Context, *ccl.Comm, *ccl.Batch) error) {
	b.Helper()
	b.ReportAllocs()
	m := standin.Open(b, "nccl")
	m.SetNoWork(true)
	defer m.SetNoWork(false)
	require.NoError(b, ccl.Run(b.Context(), ranks, func(ctx context.Context, c *ccl.Comm) error {
		buffer, err := c.Alloc(256, ccl.Float32)
		if err != nil {
			return err
		}
		var batch ccl.Batch
		batch.AllReduce(buffer, buffer, ccl.Sum)
		err = call(ctx, c, &batch)
		if c.Rank() == 0 {
			b.ResetTimer()
		}
		for i := 0; i < b.N && err == nil; i++ {
			err = call(ctx, c, &batch)
		}
		if err == nil {
			err = c.Do(ctx, &batch) // so that the work that follows each Enqueue is timed too
		}
		if c.Rank() == 0 {
			b.StopTimer()
		}
		return err
	}, nvidia.Options(ccl.WithCheck(check))...))
	compareWithC(b)
}

func compareWithC(b *testing.B) {
	b.Helper()
	const rounds = 1 << 20
	baseline := standin.Function(b, "nccl", "libbaseline.so", "baseline_all_reduce")
	start := time.Now()
	require.Zero(b, baseline(rounds))
	fromC := float64(time.Since(start).Nanoseconds()) / rounds
	b.ReportMetric(fromC, "C-ns/op")
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)-fromC, "ns-over-C")
}
