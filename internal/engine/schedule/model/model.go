// Package model estimates a collective's time from the steps of its schedule.
//
// The ranks advance through the ticks of their schedule.Timeline together. A tick lasts as long as its slowest host needs:
//
//	latency + max(bytes in or out of the host / bandwidth + messages of its busiest rank * overhead,
//	              bytes that its busiest rank sends or receives within the host / local bandwidth)
//
// The latency is the network's if anything leaves a host in that tick, and otherwise the local one. A message is all that
// goes to or comes from one peer in a tick. Hosts hang on one ideal switch, and folding costs nothing. Real ranks do not
// wait for a common clock, so they can beat the model on schedules whose ticks are uneven.
package model

//go:generate go run ./gen ../../../../docs/algorithms.md

import (
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/engine/schedule"
)

// Network describes a cluster, in seconds and bytes per second. A bandwidth of 0 is unlimited.
type Network struct {
	Latency   float64 // one way, between hosts
	Bandwidth float64 // of a host's link, in each direction
	Overhead  float64 // a rank's time to send and receive one message between hosts

	LocalLatency, LocalBandwidth float64 // within a host; the bandwidth is each rank's own
}

// Assumed returns the network that schedule's Choose assumes.
func Assumed() Network {
	return Network{
		Latency: schedule.Latency, Bandwidth: schedule.Bandwidth, Overhead: schedule.Overhead,
		LocalLatency: schedule.LocalLatency, LocalBandwidth: schedule.LocalBandwidth,
	}
}

// Predict returns the time of a collective on a vector of so many bytes in all, under the schedule that Choose picks when
// asked for want. Rank r is on hosts[r], and the root is rank 0.
func (n Network) Predict(hosts []int, want schedule.Algo, k hal.Kind, t hal.DType, bytes int) time.Duration {
	l := schedule.NewLayout(hosts)
	return n.Time(l, l.Choose(want, k, Widening(k, t), bytes), k, t, bytes)
}

// Widening returns the factor by which the partial results of a sum outgrow its data.
func Widening(k hal.Kind, t hal.DType) int {
	if !k.Reduces() {
		return 1
	}
	return call.PartialOf(t, hal.Sum).Widening
}

// Time returns the time of a collective under the schedule c.
func (n Network) Time(l *schedule.Layout, c schedule.Choice, k hal.Kind, t hal.DType, bytes int) time.Duration {
	if c != (schedule.Choice{Algo: schedule.Ordered}) {
		bytes *= Widening(k, t)
	}
	ticks := loadOf(l, c, k)
	seconds := float64(bytes/schedule.SlabBytes) * n.pass(ticks, schedule.SlabBytes)
	if rest := bytes % schedule.SlabBytes; rest > 0 {
		seconds += n.pass(ticks, rest)
	}
	return time.Duration(seconds * float64(time.Second))
}

// pass is the time of one run of a schedule on a slab.
func (n Network) pass(ticks []load, bytes int) float64 {
	over := func(share, bandwidth float64) float64 {
		if bandwidth == 0 {
			return 0
		}
		return share * float64(bytes) / bandwidth
	}
	var seconds float64
	for _, t := range ticks {
		switch {
		case t.messages > 0:
			seconds += n.Latency
		case t.local > 0:
			seconds += n.LocalLatency
		}
		seconds += max(over(t.link, n.Bandwidth)+float64(t.messages)*n.Overhead, over(t.local, n.LocalBandwidth))
	}
	return seconds
}
