//go:build cgo && linux

package xccl

import (
	"math/bits"

	"github.com/ccl/ccl/hal"
)

// shapes is the set of calls that a conn has issued, told apart as far as they differ in what they connect.
// The library connects each direction to a peer at its first message, and each algorithm at its first collective.
// It chooses the algorithm by the call, the type, the reduction and the size.
type shapes map[uint64]struct{}

// add adds a batch's calls, and reports whether any was new, so that the batch may wait for peers.
func (s shapes) add(ops []hal.Op) bool {
	before := len(s)
	for i := range ops {
		op := &ops[i]
		s.addShape(op.Kind, op.DType, op.Reduce, op.Count, op.Peer)
		if op.Kind == hal.AllToAllV { // it connects only the peers with a count
			for peer := range op.SrcCounts {
				s.addShape(hal.Send, 0, 0, min(1, op.SrcCounts[peer]), peer)
				s.addShape(hal.Recv, 0, 0, min(1, op.DstCounts[peer]), peer)
			}
		}
	}
	return len(s) > before
}

func (s shapes) addShape(k hal.Kind, t hal.DType, r hal.ReduceOp, count, peer int) {
	s[uint64(k)|uint64(t)<<8|uint64(r)<<16|uint64(bits.Len(uint(count)))<<24|uint64(peer)<<32] = struct{}{}
}
