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

func against(ours way, collective string, ranks int, others ...way) contest {
	c := contest{ours: subject{ours, collective, ranks, ccl.Float32}}
	for _, other := range others {
		c.others = append(c.others, subject{other, collective, ranks, ccl.Float32})
	}
	return c
}

func inSharedMemory(ours way, collectives ...string) (contests []contest) {
	for _, collective := range collectives {
		contests = append(contests, against(ours, collective, 2, openMPI, mpich))
	}
	return contests
}

var plain = subject{onSlices, "allreduce", 2, ccl.Float32}

var goals = []goal{
	{title: "All-reduce, 2 processes, Go slices", sizes: allSizes, target: 1.4, floor: 1, contests: inSharedMemory(onSlices, "allreduce")},
	{title: "The same on Alloc memory", sizes: allSizes, target: 2, contests: inSharedMemory(onAlloc, "allreduce")},
	{title: "The same between goroutines", sizes: allSizes, target: 2, contests: inSharedMemory(onGoroutines, "allreduce")},
	{title: "Four other collectives, 2 processes", sizes: allSizes, target: 1.2,
		contests: inSharedMemory(onSlices, "allgather", "reducescatter", "broadcast", "alltoall")},
	// MPICH keeps polling when ranks outnumber cores, and would take many minutes to come last.
	{title: "All-reduce, 4 processes on 2 cores", sizes: allSizes, target: 1.4, contests: []contest{against(onSlices, "allreduce", 4, openMPI)}},
	{title: "All-reduce over loopback TCP", sizes: allSizes, target: 1.1, contests: []contest{against(onTCP, "allreduce", 2, openMPITCP, gloo)}},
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
