package schedule

import (
	"math"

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

// SlabBytes is the most that the executor passes through a plan at once, counted as it travels.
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
// answer on every rank. widening is the factor by which partial results outgrow the data; flat Ordered sends none.
//
// Ordered is always flat, and so exact. Auto picks it on one host, and otherwise the schedule with the lowest estimate.
// The other algorithms run in two levels wherever there are several hosts and some have several ranks.
func (l *Layout) Choose(want Algo, k hal.Kind, widening, bytes int) Choice {
	best := Choice{Algo: Ordered}
	if want == Ordered || want == Auto && l.Hosts() == 1 {
		return best
	}
	size := float64(min(bytes, SlabBytes))
	least := math.Inf(1)
	if want == Auto && l.Size() <= maxDirect {
		least = l.estimateDirect(k, size)
	}
	size *= float64(widening)
	if size > SlabBytes { // widened, the same data takes several slabs; compare by one of them
		least, size = least*SlabBytes/size, SlabBytes
	}
	twoLevel := 1 < l.Hosts() && l.Hosts() < l.Size()
	try := func(c Choice) {
		for chunks := 1; chunks <= maxChunks; chunks *= 2 {
			if chunks > 1 {
				c.Chunks = uint8(chunks)
			}
			cost := l.estimate(c, k, size)
			if c.Algo == Ring {
				cost = mul(cost, ringBonus)
			}
			if cost < least {
				best, least = c, cost
			}
			if parted(k) {
				return
			}
		}
	}
	for a := Ordered; a <= BCube; a++ {
		if a == want || want == Auto && (a != Ordered || twoLevel && l.Hosts() <= maxDirect) {
			try(Choice{Algo: a, TwoLevel: twoLevel})
		}
	}
	if want == Auto && twoLevel {
		try(Choice{Algo: Ring}) // it needs no separate steps within hosts, and does not mind uneven ones
	}
	// A chain's chunks wait for no answer, so each costs less than the estimate's step. Shorter ones fill the chain sooner,
	// which matters on a link that is slower than the one assumed.
	if best.Algo == Ring && k.Rooted() && !best.TwoLevel && l.Hosts() > 1 {
		best.Chunks = min(2*best.Chunks, maxChunks)
	}
	return best
}
