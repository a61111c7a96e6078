package cclprom_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/cclprom"
	"github.com/ccl/ccl/hal"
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

	fmt.Println(testutil.GatherAndCount(registry, "ccl_calls_total")) // one series for each operation
	// Output: 15 <nil>
}

// counters returns each series of a counter, by its labels' values.
func counters(t *testing.T, registry *prometheus.Registry, name string) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	series := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			var labels []string
			for _, label := range m.GetLabel() {
				labels = append(labels, label.GetName()+"="+label.GetValue())
			}
			if family.GetName() == name {
				series[strings.Join(labels, " ")] = m.GetCounter().GetValue()
			}
		}
	}
	return series
}

func TestCountersStartAtZero(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, ccl.Run(t.Context(), 1, func(_ context.Context, c *ccl.Comm) error {
		return registry.Register(cclprom.NewCollector(c, "world"))
	}, ccl.WithBackend("fake")))
	want := map[string]float64{}
	for _, kind := range hal.Kinds() {
		want["backend=fake comm=world op="+kind.String()+" rank=0"] = 0
	}
	for _, name := range []string{"calls", "failures", "bytes", "bus_bytes", "call_seconds"} {
		require.Equal(t, want, counters(t, registry, "ccl_"+name+"_total"), name)
	}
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

	for name, want := range map[string]float64{"ccl_bus_bytes_total": 1200, "ccl_calls_total": 2} {
		series := counters(t, registry, name)
		maps.DeleteFunc(series, func(_ string, value float64) bool { return value == 0 })
		require.Equal(t, map[string]float64{
			`backend=fake comm=a"b op=allreduce rank=2`: want, `backend=fake comm=a"b op=allreduce rank=3`: want,
		}, series)
	}
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	require.Empty(t, problems)
}
