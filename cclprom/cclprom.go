// Package cclprom exports a communicator's [ccl.Comm.Stats] to Prometheus.
// It is a package of its own so that other programs do not link the Prometheus client.
package cclprom

import (
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
)

var metrics = []struct {
	name, help string
	kind       prometheus.ValueType
	value      func(ccl.OpStats) float64
}{
	{"ccl_calls_total", "Calls that succeeded.", prometheus.CounterValue,
		func(s ccl.OpStats) float64 { return float64(s.Calls) }},
	{"ccl_failures_total", "Calls that failed.", prometheus.CounterValue,
		func(s ccl.OpStats) float64 { return float64(s.Failures) }},
	{"ccl_bytes_total", "Bytes in the larger buffer of each call.", prometheus.CounterValue,
		func(s ccl.OpStats) float64 { return float64(s.Bytes) }},
	{"ccl_bus_bytes_total", "Bytes that the busiest link had to carry.", prometheus.CounterValue,
		func(s ccl.OpStats) float64 { return float64(s.BusBytes) }},
	{"ccl_call_seconds_total", "Time spent in calls.", prometheus.CounterValue,
		func(s ccl.OpStats) float64 { return s.Time.Seconds() }},
	{"ccl_longest_call_seconds", "Time of the longest call so far.", prometheus.GaugeValue,
		func(s ccl.OpStats) float64 { return s.Longest.Seconds() }},
	{"ccl_bus_bandwidth_bytes_per_second", "Bus bandwidth over all calls so far.", prometheus.GaugeValue,
		ccl.OpStats.BusBandwidth},
}

type collector struct {
	comm  *ccl.Comm
	descs []*prometheus.Desc // one for each of metrics
}

// NewCollector returns a collector of c's statistics. Its metrics have the labels op, rank, backend and comm.
// comm is name, which tells a process's communicators apart.
// Every operation is there from the start, at zero, since increase() and rate() miss a series' first value.
func NewCollector(c *ccl.Comm, name string) prometheus.Collector {
	labels := prometheus.Labels{"comm": strings.ToValidUTF8(name, "\ufffd"), "rank": strconv.Itoa(c.Rank()), "backend": c.Backend()}
	col := &collector{comm: c}
	for _, m := range metrics {
		col.descs = append(col.descs, prometheus.NewDesc(m.name, m.help, []string{"op"}, labels))
	}
	return col
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	called := map[string]ccl.OpStats{}
	for _, stats := range c.comm.Stats() {
		called[stats.Op] = stats
	}
	for _, kind := range hal.Kinds() {
		op := kind.String()
		for i, m := range metrics {
			metric, err := prometheus.NewConstMetric(c.descs[i], m.kind, m.value(called[op]), op)
			if err != nil {
				metric = prometheus.NewInvalidMetric(c.descs[i], err)
			}
			out <- metric
		}
	}
}
