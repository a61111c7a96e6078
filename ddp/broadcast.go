package ddp

import "context"

// Broadcast copies root's values to every other rank, as New does: after root has loaded a checkpoint, say, or to
// bring running statistics into line. A tensor that already has root's checksum is not written.
func (m *Model) Broadcast(ctx context.Context, root int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.enter(ctx); err != nil {
		return err
	}
	return m.broadcast(m.contexts.label(ctx, "ddp.Broadcast"), root)
}

// spareBytes is the most of a tensor that a rank which does not need it receives at a time.
const spareBytes = 4 << 20

// broadcast never writes over a right value, since a call that fails leaves its destination undefined, and the
// survivors of a failure go on with what they hold.
func (m *Model) broadcast(ctx context.Context, root int) error {
	if err := m.exchangeSums(ctx, root); err != nil {
		return err
	}
	if err := checkRoots(m.comm.Size(), func(rank int) int { return int(m.sumsOf(rank)[len(m.params)]) }); err != nil {
		return err
	}
	var spare []float64
	for i, p := range m.params {
		piece := spareBytes / max(1, p.Value.DType().Size())
		switch m.matching(i, root) {
		case m.comm.Size():
			continue
		case 1:
			piece = p.Value.Len()
		}
		discards := m.comm.Rank() != root && m.sumsOf(m.comm.Rank())[i] == m.sumsOf(root)[i]
		if discards && spare == nil {
			spare = make([]float64, spareBytes/8)
		}
		for at := 0; at < p.Value.Len(); at += piece {
			buffer := p.Value.Sub(at, min(at+piece, p.Value.Len()))
			if discards {
				buffer = hostBuffer(spare, buffer.Len(), buffer.DType())
			}
			if err := m.comm.Broadcast(ctx, buffer, root); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkRoots returns an error unless all ranks have named the same valid root.
func checkRoots(size int, rootOf func(rank int) int) error {
	for rank := range size {
		switch root := rootOf(rank); {
		case root < 0 || root >= size:
			return invalid("rank %d names root %d, which is not one of the %d ranks", rank, root, size)
		case root != rootOf(0):
			return mismatch("rank 0 names root %d, but rank %d names root %d", rootOf(0), rank, root)
		}
	}
	return nil
}
