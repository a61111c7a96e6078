// Package tcpstate asks the kernel whether a TCP connection is getting its packets through, without owning the connection.
//
// TCP_USER_TIMEOUT would be simpler, but it also ends a sound connection whose peer is slow to read, as a late rank is.
package tcpstate

// State is how a connection has fared since the last look.
type State uint8

// The states. A connection that is idle, or that waits for its peer to read, is Sound.
const (
	Sound       State = iota
	Stuck             // what it sends is not answered
	StuckOneWay       // the same, while packets from the peer have kept arriving
	Closed            // by either end
)

// A sample is what the kernel says of a connection.
type sample struct {
	acked, received uint64 // bytes so far
	arrived         uint32 // packets so far, of any kind
	inFlight        bool   // data has been sent and not acknowledged
	queued          bool   // data has yet to be sent
	windowOpen      bool   // the peer has room for more; never true before Linux 5.4
	probes          uint8  // keep-alives or window probes that have not been answered
}

// history judges a connection by its samples.
type history struct {
	last    sample
	stuck   int // looks in a row
	arrived int // the latest of those at which packets had come
}

func (h *history) judge(now sample) State {
	arrived := now.arrived != h.last.arrived
	// Window probes come to be minutes apart, so one that is lost proves nothing.
	unanswered := now.inFlight || now.probes > 1 || now.probes == 1 && !now.queued
	stuck := now.acked == h.last.acked && (now.inFlight && now.windowOpen || unanswered && !arrived)
	if h.last = now; !stuck {
		h.stuck, h.arrived = 0, 0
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
