package hal

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

// The kinds of failure. Package ccl exports the same values and documents what each means to a caller.
// An error from a backend that wraps none of them, and no context error, counts as ErrBackend.
var (
	ErrInvalid     = errors.New("invalid argument")
	ErrUnsupported = errors.New("unsupported")
	ErrUnavailable = errors.New("backend unavailable")
	ErrMismatch    = errors.New("ranks disagree")
	ErrPeer        = errors.New("peer failed")
	ErrBackend     = errors.New("backend failed")
	ErrAborted     = errors.New("communicator aborted")
)

// VendorError is a failed call into a vendor's library. It matches ErrBackend.
type VendorError struct {
	Call string // the vendor's function
	Code int    // its result
	Text string // the vendor's explanation
}

// Error names the function and gives its result and the explanation.
func (e *VendorError) Error() string {
	return fmt.Sprintf("%s returned %d: %s", e.Call, e.Code, e.Text)
}

// Unwrap returns ErrBackend.
func (e *VendorError) Unwrap() error { return ErrBackend }

// PeerError is a failure that other ranks had a part in. It matches Err.
type PeerError struct {
	Err   error  // ErrPeer, ErrMismatch or a context error
	Peers []int  // the ranks that caused it, in ascending order
	Text  string // what those ranks did
}

// Error gives the kind of failure and then the text.
func (e *PeerError) Error() string { return e.Err.Error() + ": " + e.Text }

// Unwrap returns e.Err.
func (e *PeerError) Unwrap() error { return e.Err }

// causeDelay is how long ccl gets to name the cause, when a peer stops taking part.
const causeDelay = time.Second

// Lost returns the error for a call that found its connection to peer broken. ctx is the call's.
//
// That peer may only be reacting to another rank's failure, so Lost first waits up to a second for ccl to learn the
// true cause and end ctx. It then returns ctx's error, and otherwise a *PeerError that blames peer.
// If why wraps a *net.OpError, as those of a net.Conn do, the text names its address and the network as the likely cause.
// For a library that does not say which rank it lost, peer is negative, and why takes that PeerError's place.
func Lost(ctx context.Context, peer int, why error) error {
	timer := time.NewTimer(causeDelay)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
		if peer < 0 {
			return why
		}
		text := fmt.Sprintf("lost rank %d: %v", peer, why)
		if broke, ok := errors.AsType[*net.OpError](why); ok {
			if far, isTCP := broke.Addr.(*net.TCPAddr); isTCP && !far.IP.IsLoopback() {
				text = fmt.Sprintf("the connection to rank %d at %v broke (%v), with no word that the rank has ended: "+
					"the likely cause is a firewall or the network between the hosts", peer, far, broke.Err)
			}
		}
		return &PeerError{Err: ErrPeer, Peers: []int{peer}, Text: text}
	}
}
