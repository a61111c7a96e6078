package recorder

import "github.com/ccl/ccl/hal"

// BusFactor turns the bytes of a call's larger buffer into those that the busiest link must carry, as nccl-tests
// does. Bandwidths so scaled compare across operations and rank counts.
func BusFactor(kind hal.Kind, ranks int) float64 {
	others := float64(ranks-1) / float64(ranks)
	switch kind {
	case hal.AllReduce:
		return 2 * others
	case hal.Reduce, hal.Broadcast, hal.Send, hal.Recv:
		return 1
	}
	return others
}
