package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
)

var errClosed = fmt.Errorf("%w: this rank has left the group", hal.ErrAborted)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", hal.ErrInvalid, fmt.Sprintf(format, args...))
}

func blame(kind error, peers []int, format string, args ...any) *hal.PeerError {
	return &hal.PeerError{Err: kind, Peers: peers, Text: fmt.Sprintf(format, args...)}
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// refusalKinds are the errors that a refusalMsg can stand for.
var refusalKinds = []error{hal.ErrPeer, hal.ErrMismatch, context.DeadlineExceeded}

// refusal returns the frame that carries err. A kind that is not listed travels as hal.ErrPeer.
func refusal(err *hal.PeerError) []byte {
	kind := slices.IndexFunc(refusalKinds, func(kind error) bool { return errors.Is(err, kind) })
	return codec.Encode(&refusalMsg{Kind: uint8(max(kind, 0)), Peers: err.Peers, Text: err.Text})
}

func (m *refusalMsg) err() *hal.PeerError {
	kind := hal.ErrPeer
	if int(m.Kind) < len(refusalKinds) {
		kind = refusalKinds[m.Kind]
	}
	return &hal.PeerError{Err: kind, Peers: m.Peers, Text: m.Text}
}

// ranksWhere returns the ranks below size that pass test.
func ranksWhere(size int, test func(rank int) bool) []int {
	var ranks []int
	for rank := range size {
		if test(rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// explainOutOfFiles adds the cure to an error that comes from a lack of descriptors.
func explainOutOfFiles(err error) error {
	if isOutOfFiles(err) {
		return fmt.Errorf("raise the limit on open files (ulimit -n): %w", err)
	}
	return err
}
