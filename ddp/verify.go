package ddp

import (
	"context"
	"hash/crc32"
	"math"
	"sync"

	"github.com/ccl/ccl"
)

// Verify checks that all ranks hold the same bits in each tensor that has a gradient, and otherwise returns a
// [*DriftError] on all of them. It reads every weight once, and exchanges a 64-bit checksum per tensor.
// After [Model.SetStream] it first waits for all work on the stream.
func (m *Model) Verify(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.enter(ctx); err != nil {
		return err
	}
	return m.verify(m.contexts.label(ctx, "ddp.Verify"))
}

// checksDrift reports whether a step, counted from 1, verifies the weights. Most causes of drift act from the start.
func checksDrift(step int) bool { return step&(step-1) == 0 || step%1024 == 0 }

func (m *Model) verify(ctx context.Context) error {
	if err := m.exchangeSums(ctx, noRoot); err != nil {
		return err
	}
	for i, p := range m.params {
		if m.matching(i, 0) < m.comm.Size() {
			return &DriftError{Index: i, Name: p.Name, Ranks: m.dissenters(i)}
		}
	}
	return nil
}

// noRoot is the root of a comparison that leads to no broadcast, and so covers only the trained tensors.
const noRoot = math.MinInt

// sumsOf returns a rank's checksum of each tensor, and then its root.
func (m *Model) sumsOf(rank int) []uint64 {
	n := len(m.params) + 1
	return m.sums[rank*n:][:n]
}

func (m *Model) exchangeSums(ctx context.Context, root int) error {
	if err := m.drain(ctx); err != nil {
		return err
	}
	if m.sums == nil {
		m.sums = make([]uint64, (len(m.params)+1)*m.comm.Size())
	}
	mine := m.sumsOf(m.comm.Rank())
	clear(mine)
	mine[len(m.params)] = uint64(root)
	for i, p := range m.params {
		if m.comm.Size() == 1 || root == noRoot && !p.trained() {
			continue
		}
		var err error
		if mine[i], err = m.scratch.checksum(ctx, m.comm, p.Value); err != nil {
			return m.abortOn(err)
		}
	}
	return m.host.AllGather(ctx, ccl.Slice(m.sums), ccl.Slice(mine))
}

// matching counts the ranks that have the same checksum of a tensor as reference.
func (m *Model) matching(tensor, reference int) (n int) {
	for rank := range m.comm.Size() {
		if m.sumsOf(rank)[tensor] == m.sumsOf(reference)[tensor] {
			n++
		}
	}
	return n
}

var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// checksum joins two CRCs that processors have instructions for.
func (s *scratch) checksum(ctx context.Context, c *ccl.Comm, b ccl.Buffer) (uint64, error) {
	var high, low uint32
	for at := 0; at < b.Len(); at += chunkLen {
		data, err := s.read(ctx, c, b.Sub(at, min(at+chunkLen, b.Len())))
		if err != nil {
			return 0, err
		}
		high, low = crc32.Update(high, castagnoli(), data.Bytes()), crc32.Update(low, crc32.IEEETable, data.Bytes())
	}
	return uint64(high)<<32 | uint64(low), nil
}

// dissenters returns the ranks whose checksum of a tensor is not the commonest.
func (m *Model) dissenters(tensor int) (ranks []int) {
	sum := func(rank int) uint64 { return m.sumsOf(rank)[tensor] }
	votes := map[uint64]int{}
	for rank := range m.comm.Size() {
		votes[sum(rank)]++
	}
	right := sum(0)
	for rank := range m.comm.Size() {
		if votes[sum(rank)] > votes[right] {
			right = sum(rank)
		}
	}
	for rank := range m.comm.Size() {
		if sum(rank) != right {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
