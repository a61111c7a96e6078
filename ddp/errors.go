package ddp

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ccl/ccl"
)

// ErrStopped is a step that did not happen because a rank called [Model.Stop], and then no gradient has changed. It is
// also a failure, on any rank, of the function given to [Model.Update] or [Evaluate]. The text gives that rank and its
// reason, of which the others get the first 1,024 bytes. The communicator stays usable.
var ErrStopped = errors.New("training stopped")

// ErrCheckpoint is a checkpoint that could not be written or read. The text names the rank and the file.
var ErrCheckpoint = errors.New("checkpoint failed")

// DriftError says that replicas no longer hold the same bits. It matches [ccl.ErrMismatch].
type DriftError struct {
	Index int    // the first [Param] that differs
	Name  string // its name
	// Ranks holds those that differ from the largest group of equal ranks, in ascending order.
	// Of groups of one size, the one with the lowest rank counts as right.
	Ranks []int
}

// Error names the tensor and the ranks.
func (e *DriftError) Error() string {
	return fmt.Sprintf("ddp: %v: %s has drifted on %s; after ddp.New or Model.Broadcast, "+
		"every rank must change the weights in the same way", ccl.ErrMismatch, label(e.Index, e.Name), nameRanks(e.Ranks))
}

// Unwrap returns [ccl.ErrMismatch].
func (e *DriftError) Unwrap() error { return ccl.ErrMismatch }

func nameRanks(ranks []int) string {
	const shown = 16
	switch {
	case len(ranks) == 1:
		return fmt.Sprint("rank ", ranks[0])
	case len(ranks) > shown:
		return fmt.Sprint("ranks ", ranks[:shown], " and ", len(ranks)-shown, " more")
	}
	return fmt.Sprint("ranks ", ranks)
}

// maxReason is the most bytes of a reason for Stop that reach the other ranks.
const maxReason = 1024

func reason(cause error) string { return printable(cause.Error(), maxReason) }

// printable returns text cut to fit in a peer's error, and quoted if it could steer a terminal.
func printable(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "..."
	}
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func label(index int, name string) string {
	if name == "" {
		return fmt.Sprintf("tensor %d", index)
	}
	return fmt.Sprintf("tensor %d %q", index, name)
}

func errorOf(kind error, format string, args ...any) error {
	return fmt.Errorf("ddp: %w: %s", kind, fmt.Sprintf(format, args...))
}

func invalid(format string, args ...any) error { return errorOf(ccl.ErrInvalid, format, args...) }

func mismatch(format string, args ...any) error { return errorOf(ccl.ErrMismatch, format, args...) }

func unsupported(format string, args ...any) error {
	return errorOf(ccl.ErrUnsupported, format, args...)
}
