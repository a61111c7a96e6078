package cclprom_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/cclprom"
)

func ExampleNewCollector() {
	ctx := context.Background()
	c, err := ccl.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	registry := prometheus.NewRegistry() // serve it with promhttp.HandlerFor
	registry.MustRegister(cclprom.NewCollector(c, "world"))

	fmt.Println(c.Barrier(ctx))
	fmt.Println(testutil.GatherAndCount(registry, "ccl_calls_total"))
	// Output:
	// <nil>
	// 1 <nil>
}

func TestCollectorShowsEachRanksTotals(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, ccl.Run(t.Context(), 4, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() >= 2 {
			registry.MustRegister(cclprom.NewCollector(c, `a"b`))
		}
		x := ccl.Slice(make([]float32, 100))
		var b ccl.Batch
		b.AllReduce(x, x, ccl.Sum)
		if err := c.Start(ctx, &b).Wait(); err != nil {
			return err
		}
		return c.Do(ctx, &b)
	}, ccl.WithBackend("fake")))

	require.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP ccl_bus_bytes_total Bytes that the busiest link had to carry.
# TYPE ccl_bus_bytes_total counter
ccl_bus_bytes_total{backend="fake",comm="a\"b",op="allreduce",rank="2"} 1200
ccl_bus_bytes_total{backend="fake",comm="a\"b",op="allreduce",rank="3"} 1200
# HELP ccl_calls_total Calls that succeeded.
# TYPE ccl_calls_total counter
ccl_calls_total{backend="fake",comm="a\"b",op="allreduce",rank="2"} 2
ccl_calls_total{backend="fake",comm="a\"b",op="allreduce",rank="3"} 2
`), "ccl_bus_bytes_total", "ccl_calls_total"))
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	require.Empty(t, problems)
}
