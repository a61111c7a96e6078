package main

import (
	"math"
	"slices"

	"github.com/ccl/ccl"
)

var allSizes = []int{8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20}

// contest sets one of our subjects against the fastest of some others.
type contest struct {
	ours   subject
	others []subject
}

// goal is a target, which the geometric mean of its contests' ratios is to reach.
type goal struct {
	title    string
	sizes    []int
	contests []contest
	target   float64
	floor    float64 // for each ratio
	within   bool    // the figure is our time over the other's, and is to stay under target
}

// against returns a contest between two ranks for each collective.
func against(ours way, others []way, collectives ...string) (contests []contest) {
	for _, collective := range collectives {
		c := contest{ours: subject{ours, collective, 2, ccl.Float32}}
		for _, other := range others {
			c.others = append(c.others, subject{other, collective, 2, ccl.Float32})
		}
		contests = append(contests, c)
	}
	return contests
}

var (
	mpis     = []way{openMPI, mpich, mvapich, intelMPI}
	overTCP  = []way{openMPITCP, gloo}
	others   = []string{"allgather", "reducescatter", "broadcast", "alltoall"}
	messages = []string{"pingpong", "sendrecv"}
)

var plain = subject{onSlices, "allreduce", 2, ccl.Float32}

var goals = []goal{
	{title: "All-reduce, Go slices", sizes: allSizes, target: 1.7, floor: 1, contests: against(onSlices, mpis, "allreduce")},
	{title: "All-reduce, Alloc memory", sizes: allSizes, target: 2, contests: against(onAlloc, mpis, "allreduce")},
	{title: "All-reduce, goroutines", sizes: allSizes, target: 2, contests: against(onGoroutines, mpis, "allreduce")},
	{title: "Four other collectives", sizes: allSizes, target: 1.2, contests: against(onSlices, mpis, others...)},
	{title: "Messages", sizes: allSizes, target: 1, floor: 0.7, contests: against(onSlices, mpis, messages...)},
	// The other MPIs keep polling when ranks outnumber cores, and would take many minutes to come last.
	{title: "All-reduce, 4 processes on 2 cores", sizes: allSizes, target: 2.05,
		contests: []contest{{subject{onSlices, "allreduce", 4, ccl.Float32}, []subject{{openMPI, "allreduce", 4, ccl.Float32}}}}},
	{title: "TCP: all-reduce", sizes: allSizes, target: 1.5, floor: 1, contests: against(onTCP, overTCP, "allreduce")},
	{title: "TCP: four other collectives", sizes: allSizes, target: 1.15, contests: against(onTCP, overTCP, others...)},
	{title: "TCP: messages", sizes: allSizes, target: 1.05, contests: against(onTCP, overTCP[:1], messages...)},
	{title: "TCP: encrypted all-reduce, against plain", sizes: []int{16 << 20}, target: 1.6, within: true,
		contests: against(onTLS, []way{onTCP}, "allreduce")},
	{title: "64 MiB all-reduce, against a copy", sizes: []int{64 << 20}, target: 1.3, within: true,
		contests: []contest{{plain, []subject{{onSlices, "copy", 2, ccl.Float32}}}}},
	{title: "1 MiB of float16, against float32", sizes: []int{1 << 20}, target: 1.5, within: true,
		contests: []contest{{subject{onSlices, "allreduce", 2, ccl.Float16}, []subject{plain}}}},
	{title: "1 MiB of bfloat16, against float32", sizes: []int{1 << 20}, target: 1.5, within: true,
		contests: []contest{{subject{onSlices, "allreduce", 2, ccl.BFloat16}, []subject{plain}}}},
}

// results holds the microseconds that each round gave, by subject and size.
type results map[subject]map[int][]float64

func (r results) time(s subject, size int) float64 { return median(r[s][size]) }

// figures returns a goal's ratio at each of its sizes, and over all of them.
func (r results) figures(g *goal) (bySize []float64, overall float64) {
	for _, size := range g.sizes {
		var ratios []float64
		for _, c := range g.contests {
			fastest := math.Inf(1)
			for _, other := range c.others {
				fastest = min(fastest, r.time(other, size))
			}
			if ours := r.time(c.ours, size); g.within {
				ratios = append(ratios, ours/fastest)
			} else {
				ratios = append(ratios, fastest/ours)
			}
		}
		bySize = append(bySize, geometricMean(ratios))
	}
	return bySize, geometricMean(bySize)
}

func (g *goal) met(bySize []float64, overall float64) bool {
	if g.within {
		return overall <= g.target
	}
	return overall >= g.target && slices.Min(bySize) >= g.floor
}

func geometricMean(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += math.Log(v)
	}
	return math.Exp(sum / float64(len(values)))
}
