//go:build linux && netns

package jobtest

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/schedule/model"
)

// BenchmarkShapedLink holds the cost model against AllReduce on a network so slow that the processors do not matter.
// The model is given the links' nominal figures; nothing is fitted.
func BenchmarkShapedLink(b *testing.B) {
	const (
		rate    = 20_000_000           // bits a second
		delay   = 5 * time.Millisecond // of each link, and a path has two
		payload = 1448.0 / 1514        // of an Ethernet frame with TCP timestamps
		repeats = 4                    // calls in a row, so that it matters little when each rank starts
	)
	hosts := []int{0, 1, 2, 3}
	network := model.Network{Latency: 2 * delay.Seconds(), Bandwidth: rate / 8 * payload}
	// The model knows only the schedule. Before that the ranks compare their calls, in log₂ n steps.
	comparison := math.Ceil(math.Log2(float64(len(hosts)))) * network.Latency
	c := newCluster(b, len(hosts))
	c.delay(delay)
	c.shape(rate)
	for _, name := range algos[1:] {
		algo, err := schedule.ParseAlgo(name)
		require.NoError(b, err)
		j := join(b, c.spec(hosts, "GOCCL_ALGO="+name))
		for _, bytes := range []int{32 << 10, 1 << 20} {
			b.Run(fmt.Sprintf("%s/%dKiB", name, bytes>>10), func(b *testing.B) {
				call := order{Do: "allreduce", N: bytes / 4}
				j.must(call) // connects, and opens TCP's window
				var times []time.Duration
				for b.Loop() {
					began := time.Now()
					for range repeats {
						j.send(call)
					}
					for range repeats {
						j.expect("ok")
					}
					times = append(times, time.Since(began)/repeats)
				}
				slices.Sort(times)
				measured := times[len(times)/2].Seconds()
				modelled := comparison + network.Predict(hosts, algo, hal.AllReduce, hal.Int32, bytes).Seconds()
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(1000*measured, "measured-ms")
				b.ReportMetric(1000*modelled, "modelled-ms")
				b.ReportMetric(measured/modelled, "ratio")
			})
		}
		j.must(order{Do: "close"})
	}
}
