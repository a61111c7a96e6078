package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

var errClosed = fmt.Errorf("%w: this rank has left the group", hal.ErrAborted)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", hal.ErrInvalid, fmt.Sprintf(format, args...))
}

func blame(kind error, peers []int, format string, args ...any) *hal.PeerError {
	return &hal.PeerError{Err: kind, Peers: peers, Text: fmt.Sprintf(format, args...)}
}

// refusalKinds are the errors that a kindRefusal can stand for, by its Code.
var refusalKinds = []error{hal.ErrPeer, hal.ErrMismatch, context.DeadlineExceeded}

// refusal puts err on the wire. A kind without a code travels as hal.ErrPeer.
func refusal(err *hal.PeerError) wire.Message {
	code := slices.IndexFunc(refusalKinds, func(kind error) bool { return errors.Is(err, kind) })
	return wire.Message{Kind: kindRefusal, Code: uint8(max(code, 0)), Ranks: err.Peers, Text: err.Text}
}

func refusalError(m wire.Message) *hal.PeerError {
	kind := hal.ErrPeer
	if int(m.Code) < len(refusalKinds) {
		kind = refusalKinds[m.Code]
	}
	return &hal.PeerError{Err: kind, Peers: m.Ranks, Text: m.Text}
}

// nameRanks spells ascending ranks for a message: "rank 3", "ranks 1, 2, 5-9".
func nameRanks(ranks []int) string {
	const most = 32
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d", ranks[0])
	}
	var items []string
	for i := 0; i < len(ranks); i++ {
		if len(items) == most {
			items = append(items, fmt.Sprintf("and %d more", len(ranks)-i))
			break
		}
		last := i
		for last+1 < len(ranks) && ranks[last+1] == ranks[last]+1 {
			last++
		}
		if last-i < 4 {
			items = append(items, fmt.Sprint(ranks[i]))
			continue
		}
		items = append(items, fmt.Sprintf("%d-%d", ranks[i], ranks[last]))
		i = last
	}
	return "ranks " + strings.Join(items, ", ")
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
