package call

import "github.com/ccl/ccl/hal"

// Fingerprint is a hash of the counts and the label that all ranks of op must give alike, or 0 if it has neither.
func Fingerprint(op *hal.Op) uint32 {
	if op.DstCounts == nil && op.SrcCounts == nil {
		return op.Label
	}
	return op.Label ^ fingerprint(op)
}

func fingerprint(op *hal.Op) uint32 {
	switch op.Kind {
	case hal.AllGatherV:
		return hash(op.DstCounts)
	case hal.ReduceScatterV:
		return hash(op.SrcCounts)
	case hal.AllToAllVC:
		return hash(op.Matrix)
	}
	return 0
}

func hash(counts []int) uint32 {
	const odd = 0x9e3779b97f4a7c15
	var h uint64
	for _, c := range counts {
		h = (h ^ uint64(c) + 1) * odd
		h ^= h >> 29
	}
	return uint32(h * odd >> 32)
}
