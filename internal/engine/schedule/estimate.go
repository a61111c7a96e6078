package schedule

import (
	"math/bits"

	"github.com/ccl/ccl/hal"
)

// These estimates are closed forms of what package model computes from the steps. Ranks on different processors must
// agree to the last bit, so every product that is added to something goes through mul.

// mul rounds a product, which stops the compiler from fusing it with an addition as it may on some processors.
func mul(a, b float64) float64 { return float64(a * b) }

// estimateDirect is the time of flat Ordered.
func (l *Layout) estimateDirect(k hal.Kind, size float64) float64 {
	n := l.Size()
	here := min(l.most, max(l.fewest, n/2)) // the host with the most pairs that leave it
	messages := mul(float64(n-l.fewest), Overhead)
	pass := Latency + messages + size*float64(here*(n-here))/float64(n)/Bandwidth
	switch {
	case parted(k):
		return pass
	case k.Rooted():
		return pass + Latency + messages + size*float64(n-l.fewest)/float64(n)/Bandwidth
	}
	return pass + pass
}

// A shape sums up an algorithm's run between n hosts.
type shape struct {
	ticks    int
	messages int     // that the busiest member handles, summed over the ticks
	volume   float64 // vectors that the busiest link carries, summed over the ticks
	// peak is the vectors that the busiest link carries in all. It is below volume where links take turns, as in a tree,
	// and pipelining brings the time down to it.
	peak float64
	fan  int // messages that the busiest member handles in all
}

func shapeOf(a Algo, k hal.Kind, n int) shape {
	share := float64(n-1) / float64(n)
	var s shape
	switch {
	case a == Ordered:
		s = shape{1, n - 1, share, share, n - 1}
	case a == Ring && k.Rooted():
		s = shape{n - 1, n - 1, float64(n - 1), 1, 1}
	case a == Ring:
		s = shape{n - 1, n - 1, share, share, n - 1}
	case a == Tree:
		h, fan := treeHeight(n), min(2, n-1)
		edges := 2*h - 1 + min(1, bits.OnesCount(uint(n))-1)
		s = shape{h, edges, float64(edges), float64(fan), fan}
		if parted(k) {
			s.ticks, s.messages = 2*h, 2*edges
		}
	default:
		s = splitShape(a, k, n)
	}
	switch {
	case a == HalvingDoubling && k == hal.AllReduce && n == 2:
		return shape{1, 1, 1, 1, 1}
	case a == Tree && k == hal.AllReduce:
		fan := min(3, n-1)
		return shape{2 * s.ticks, 2 * s.messages, s.volume + s.volume, float64(fan), fan}
	case k == hal.AllReduce, a == Ordered && k.Rooted():
		return shape{2 * s.ticks, 2 * s.messages, s.volume + s.volume, s.peak + s.peak, 2 * s.fan}
	}
	return s
}

// splitShape is the shape of one direction of halving-doubling or BCube.
func splitShape(a Algo, k hal.Kind, n int) shape {
	var s shape
	for large, small := n, n; large > 1; {
		teams := 2
		if a == BCube {
			teams = radix(large)
		}
		received := teams - 1
		if !k.Rooted() && large > teams {
			received += max(large%teams, small%teams) // the spare members of the larger teams
		}
		large, small = ceilDiv(large, teams), max(1, small/teams)
		s.ticks++
		s.messages += received
		if k.Rooted() {
			s.volume += float64(received)
		} else {
			s.volume += float64(received*small) / float64(n)
		}
	}
	s.peak, s.fan = s.volume, s.messages
	return s
}

// estimate is the time of any schedule but flat Ordered. Of flat schedules with several ranks on each of several hosts,
// it knows only the ring.
func (l *Layout) estimate(c Choice, k hal.Kind, size float64) float64 {
	n, latency, overhead, bandwidth := l.Size(), Latency, Overhead, Bandwidth
	sent := size
	switch {
	case l.Hosts() == 1:
		n, latency, overhead, bandwidth = max(2, n), LocalLatency, 0, LocalBandwidth
	case c.TwoLevel:
		n = l.Hosts()
		overhead = mul(overhead, float64(ceilDiv(l.most, l.fewest))) // the lanes that one rank may carry
		if parted(k) {
			sent = size * float64(l.most*n) / float64(l.Size()) // the largest host's parts set the pace
		}
	}
	s := shapeOf(c.Algo, k, n)
	chunks := float64(max(1, c.Chunks))
	// The first chunk takes the whole path, and each further one adds its time on the busiest link.
	wire := (s.volume + mul(s.peak, chunks-1)) / chunks * sent / bandwidth
	cost := mul(float64(s.ticks)+chunks-1, latency) + mul(float64(s.messages)+mul(float64(s.fan), chunks-1), overhead)
	if !c.TwoLevel {
		return cost + wire
	}
	passes := 2.0
	if parted(k) {
		passes = 1
	}
	local := passes * size * float64(l.most-1) / float64(l.most) / LocalBandwidth
	// Work within a host overlaps the network's for all chunks but one.
	return cost + mul(passes, LocalLatency) + max(wire+local/chunks, local+wire/chunks)
}
