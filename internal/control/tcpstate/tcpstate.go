// Package tcpstate asks the kernel whether a TCP connection is getting its packets through, without owning the connection.
//
// TCP_USER_TIMEOUT would be simpler, but it also ends a sound connection whose peer is slow to read, as a late rank is.
package tcpstate

import "time"

// State is how a connection has fared since the last look.
type State uint8

// The states. A connection that is idle, or that waits for its peer to read, is Sound.
const (
	Sound       State = iota
	Stuck             // what it sends is not answered, or next to none of it
	StuckOneWay       // the same, while packets from the peer have kept arriving
	Closed            // by either end
)

// A sample is what the kernel says of a connection.
type sample struct {
	at                      time.Time
	acked, resent, received uint64 // bytes so far
	arrived                 uint32 // packets so far, of any kind
	inFlight                bool   // data has been sent and not acknowledged
	queued                  bool   // data has yet to be sent
	windowOpen              bool   // the peer has room for more; never true before Linux 5.4
	probes                  uint8  // keep-alives or window probes that have not been answered
}

const (
	// A connection that moves less than crawlRate bytes a second, and has to resend half as much again, is as good as stuck.
	// That is what becomes of it where the packets that offloading has merged are dropped, and single ones pass.
	crawlRate = 128 << 10
	// outageLooks without any progress are an outage, after which much is resent for good reason.
	outageLooks = 5
)

// history judges a connection by its samples.
type history struct {
	last    sample
	sound   sample // the latest at which it was Sound
	still   int    // looks in a row without progress
	stuck   int    // looks since sound
	arrived int    // the latest of those at which packets had come
}

func (h *history) judge(now sample) State {
	arrived, sending := now.arrived != h.last.arrived, now.inFlight && now.windowOpen
	var stuck bool
	if now.acked == h.last.acked {
		// Window probes come to be minutes apart, so one that is lost proves nothing.
		unanswered := now.inFlight || now.probes > 1 || now.probes == 1 && !now.queued
		stuck = sending || unanswered && !arrived
		h.still++
	} else {
		moved := now.acked - h.sound.acked
		stuck = sending && min(h.still, h.stuck) < outageLooks &&
			2*(now.resent-h.sound.resent) >= moved && float64(moved) < crawlRate*now.at.Sub(h.sound.at).Seconds()
		h.still = 0
	}
	if h.last = now; !stuck {
		h.sound, h.stuck, h.arrived = now, 0, 0
		return Sound
	}
	if h.stuck++; arrived {
		h.arrived = h.stuck
	}
	if h.arrived > 1 && h.arrived > h.stuck/3 {
		return StuckOneWay
	}
	return Stuck
}
