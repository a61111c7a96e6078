package ddp

import (
	"context"
	"hash/crc32"
	"sync"

	"github.com/ccl/ccl"
)

// Verify checks that all ranks hold the same bits in each tensor that has a gradient, and otherwise returns a
// [*DriftError] on all of them. It reads every weight once, and exchanges a 64-bit checksum per tensor.
func (m *Model) Verify(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.enter(ctx); err != nil {
		return err
	}
	return m.verify(ctx)
}

func (m *Model) verify(ctx context.Context) error {
	n, size := len(m.params), m.comm.Size()
	if m.sums == nil {
		m.sums = make([]uint64, n*size)
	}
	mine := m.sums[m.comm.Rank()*n:][:n]
	for i, p := range m.params {
		if !p.trained() || size == 1 {
			continue
		}
		var err error
		if mine[i], err = m.checksum(ctx, p.Value); err != nil {
			m.comm.Abort(err)
			return err
		}
	}
	if err := m.comm.AllGather(ctx, ccl.Slice(m.sums), ccl.Slice(mine)); err != nil {
		return err
	}
	for i, p := range m.params {
		for rank := range size {
			if m.sums[rank*n+i] != mine[i] {
				return &DriftError{Index: i, Name: p.Name, Ranks: m.dissenters(i)}
			}
		}
	}
	return nil
}

var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// checksum joins two CRCs that processors have instructions for.
func (m *Model) checksum(ctx context.Context, b ccl.Buffer) (uint64, error) {
	var high, low uint32
	for at := 0; at < b.Len(); at += chunkLen {
		data, err := m.scratch.read(ctx, m.comm, b.Sub(at, min(at+chunkLen, b.Len())))
		if err != nil {
			return 0, err
		}
		high, low = crc32.Update(high, castagnoli(), data.Bytes()), crc32.Update(low, crc32.IEEETable, data.Bytes())
	}
	return uint64(high)<<32 | uint64(low), nil
}

// dissenters returns the ranks whose checksum of a tensor is not the commonest.
func (m *Model) dissenters(tensor int) (ranks []int) {
	sum := func(rank int) uint64 { return m.sums[rank*len(m.params)+tensor] }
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
