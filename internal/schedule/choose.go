package schedule

import (
	"math"
	"math/bits"

	"github.com/ccl/ccl/hal"
)

// The machine that Choose assumes, in seconds and bytes. It is fixed, not measured, so that all ranks choose alike.
const (
	Latency        = 25e-6   // of one step between hosts
	Overhead       = 4e-6    // a rank's time to send and receive one message between hosts
	Bandwidth      = 3.125e9 // of a host's link in each direction: 25 Gbit/s
	LocalLatency   = 2e-6    // of one step within a host
	LocalBandwidth = 5e9     // at which a rank moves data within its host
)

// SlabBytes is the most that the executor passes through a plan at once.
const SlabBytes = 4 << 20

const (
	maxChunks = 32

	// maxDirect bounds the members of a direct exchange, which needs a connection between every two.
	maxDirect = 64

	// ringBonus makes the ring win near ties. It keeps one stream on each link, so it avoids the congestion of many senders
	// to one receiver, which the estimate leaves out.
	ringBonus = 0.95
)

// Choose picks the schedule for a collective on a vector of so many bytes in all. It allocates nothing, and gives the same
// answer on every rank.
//
// Ordered is always flat, and so exact. Auto picks it on one host, and otherwise the schedule with the lowest estimate.
// The other algorithms run in two levels wherever there are several hosts and some have several ranks.
func (l *Layout) Choose(want Algo, k hal.Kind, t hal.DType, bytes int) Choice {
	best := Choice{Algo: Ordered}
	if want == Ordered || want == Auto && l.Hosts() == 1 {
		return best
	}
	size := float64(min(bytes, SlabBytes))
	least := math.Inf(1)
	if want == Auto && l.Size() <= maxDirect {
		least = l.estimateDirect(k, size)
	}
	size *= float64(Widening(k, t))
	twoLevel := 1 < l.Hosts() && l.Hosts() < l.Size()
	for a := Ordered; a <= BCube; a++ {
		if want != Auto && a != want || a == Ordered && (!twoLevel || l.Hosts() > maxDirect) {
			continue
		}
		for chunks := 1; chunks <= maxChunks; chunks *= 2 {
			c := Choice{Algo: a, TwoLevel: twoLevel}
			if chunks > 1 {
				c.Chunks = uint8(chunks)
			}
			cost := l.estimate(c, k, size)
			if a == Ring {
				cost = float64(cost * ringBonus)
			}
			if cost < least {
				best, least = c, cost
			}
			if parted(k) {
				break
			}
		}
	}
	return best
}

// Widening returns the factor by which data grows on the wire in any schedule but flat Ordered:
// partial results of 8- and 16-bit floats travel as float32.
func Widening(k hal.Kind, t hal.DType) int {
	if k.Reduces() && t.IsFloat() && t.Size() < 4 {
		return 4 / t.Size()
	}
	return 1
}

// The estimates below are closed forms of what package model computes from the steps. Ranks on different processors must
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

// estimate is the time of any schedule but flat Ordered.
func (l *Layout) estimate(c Choice, k hal.Kind, size float64) float64 {
	chunks := float64(max(1, c.Chunks))
	n, latency, overhead, bandwidth := l.Hosts(), Latency, Overhead, Bandwidth
	if n == 1 {
		n, latency, overhead, bandwidth = max(2, l.Size()), LocalLatency, 0, LocalBandwidth
	}
	s := shapeOf(c.Algo, k, n)
	// The first chunk takes the whole path, and each further one adds its time on the busiest link.
	wire := (s.volume + mul(s.peak, chunks-1)) / chunks * size / bandwidth
	cost := mul(float64(s.ticks)+chunks-1, latency) + mul(float64(s.messages)+mul(float64(s.fan), chunks-1), overhead)
	if !c.TwoLevel {
		return cost + wire
	}
	passes := 2.0
	if parted(k) {
		passes = 1
	}
	local := passes * size * float64(l.most-1) / float64(l.fewest) / LocalBandwidth
	if parted(k) {
		local = size * float64(l.most-1) / float64(l.most) / LocalBandwidth
	}
	// Work within a host overlaps the network's for all chunks but one.
	return cost + mul(passes, LocalLatency) + max(wire+local/chunks, local+wire/chunks)
}
