package ccl_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// BenchmarkAllReduce is for profiling. One rank shows what a call costs before any data moves, and the larger
// counts how time grows when ranks outnumber cores. bench/run compares with other libraries.
func BenchmarkAllReduce(b *testing.B) {
	for _, p := range []path{goroutines, shared, tcp} {
		for _, ranks := range []int{1, 2, 4, 8, 16, 32} {
			for _, bytes := range []int{8, 1 << 10, 64 << 10, 1 << 20} {
				b.Run(fmt.Sprintf("%v/ranks=%d/bytes=%d", p, ranks, bytes), func(b *testing.B) {
					b.ReportAllocs()
					require.NoError(b, p.run(ranks, func(ctx context.Context, c *ccl.Comm) error {
						dst, src := floats(bytes/4), floats(bytes/4)
						err := c.AllReduce(ctx, dst, src, ccl.Sum)
						if c.Rank() == 0 {
							b.ResetTimer()
							defer b.StopTimer()
						}
						for i := 0; i < b.N && err == nil; i++ {
							err = c.AllReduce(ctx, dst, src, ccl.Sum)
						}
						return err
					}))
				})
			}
		}
	}
}
