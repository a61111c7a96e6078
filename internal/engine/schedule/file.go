package schedule

import "github.com/ccl/ccl/hal"

// File is a user's algorithm that has been proved, with the calls that it is for. It never changes.
type File struct {
	Path  string
	Kind  hal.Kind
	Root  int    // of a Reduce or a Broadcast
	Plans []Plan // by rank; they are Even

	MinBytes, MaxBytes int64 // of the whole vector, both included

	// Disorder, if set, says where ranks fold in different orders. Their floats would differ, so the file never runs.
	Disorder error
}

// Parts returns how many times a call's count goes into its vector.
func Parts(k hal.Kind, ranks int) int {
	if parted(k) || k == hal.AllToAll {
		return ranks
	}
	return 1
}
