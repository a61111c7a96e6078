//go:build nccl && rccl && mccl && cgo

package xccl_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
)

func aborts(m *standin.Model) int { return m.Calls()["ncclCommAbort"] + m.Calls()["mcclCommAbort"] }

func awaitCommunicators(t *testing.T, m *standin.Model, n int) {
	t.Helper()
	assert.Eventually(t, func() bool { return m.Live()["communicator"] == n }, standin.Timeout, time.Millisecond)
}

func TestCancelFirstCallWhosePeerNeverComes(t *testing.T) {
	eachMode(t, func(t *testing.T, v standin.Vendor, m *standin.Model) {
		ranks := openRanks(t, v, hal.Settings{}, 0, 0)
		_, err := ranks[0].Submit(briefly(t), 0, []hal.Op{ranks[0].op(t, hal.Send, 1, 8)})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, aborts(m), "the peers have not been told yet")
		ranks[0].abort(t)
		awaitCommunicators(t, m, 1)
	})
}

func TestCancelSplitWhosePeerNeverComes(t *testing.T) {
	eachMode(t, func(t *testing.T, v standin.Vendor, m *standin.Model) {
		ranks := openRanks(t, v, hal.Settings{}, 0, 0)
		_, err := ranks[0].Conn.(hal.Splitter).Split(briefly(t), nil, hal.Config{})
		if v.New().Name() == "mccl" {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, aborts(m), "the peers have not been told yet")
		ranks[0].abort(t)
		awaitCommunicators(t, m, 1)
	})
}

// The stand-in connects another algorithm from 3 MiB, which the binding cannot foresee after a call of 2 MiB.
func TestCancelCallThatConnectsUnexpectedly(t *testing.T) {
	for _, blocking := range []string{"", "0"} {
		t.Run("NCCL_COMM_BLOCKING="+blocking, func(t *testing.T) {
			t.Setenv("NCCL_COMM_BLOCKING", blocking)
			standin.Open(t, "nccl")
			ranks := openRanks(t, nccl226, hal.Settings{}, 0, 0)
			warmUp(t, ranks, 2<<20)
			op := ranks[0].op(t, hal.AllReduce, 0, 3<<20)
			_, err := ranks[0].Submit(briefly(t), 0, []hal.Op{op})
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Positive(t, ranks[0].breaks.Load())
			ranks[0].abort(t)
		})
	}
}

// This is why the other ranks must have been told before an abort.
func TestAbortLetsPeersCompleteOnBadData(t *testing.T) {
	standin.Open(t, "nccl")
	ranks := openRanks(t, nvidia, hal.Settings{}, 0, 0, 0)
	ops := warmUp(t, ranks, 8)
	own, err := ranks[0].Submit(t.Context(), 0, ops[:1])
	require.NoError(t, err)
	peers, err := ranks[1].Submit(t.Context(), 0, ops[1:2])
	require.NoError(t, err)
	require.NoError(t, ranks[0].Conn.(hal.Aborter).Abort())
	assert.ErrorIs(t, ranks[0].Wait(t.Context(), own), hal.ErrAborted)
	assert.NoError(t, ranks[1].Wait(t.Context(), peers), "although rank 2 never came")
}

// This is why ranks must group their first messages alike.
func TestFirstMessagesInOtherGroupsFail(t *testing.T) {
	standin.Open(t, "nccl")
	ring := func(ctx context.Context, ranks []*rank, firstAlone bool) []error {
		n, errs, ops := len(ranks), make([]error, len(ranks)), [][]hal.Op{}
		for i, r := range ranks {
			ops = append(ops, []hal.Op{r.op(t, hal.Recv, (i+n-1)%n, 8), r.op(t, hal.Send, (i+1)%n, 8)})
		}
		together(ranks, func(r *rank) {
			if mine := ops[r.number]; r.number == 0 || !firstAlone {
				errs[r.number] = r.do(ctx, mine...)
			} else if errs[r.number] = r.do(ctx, mine[0]); errs[r.number] == nil {
				errs[r.number] = r.do(ctx, mine[1])
			}
		})
		return errs
	}
	ranks := openRanks(t, nvidia, hal.Settings{}, 0, 0, 0)
	require.NoError(t, errors.Join(ring(t.Context(), ranks, false)...))
	require.NoError(t, errors.Join(ring(t.Context(), ranks, true)...), "the links exist")

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	two, three := openRanks(t, nvidia, hal.Settings{}, 0, 0), openRanks(t, nvidia, hal.Settings{}, 0, 0, 0)
	assert.ErrorContains(t, ring(ctx, two, true)[0], "Message truncated")
	together(two, func(r *rank) { r.abort(t) })
	ctx, cancel = context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	for _, err := range ring(ctx, three, true) {
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	}
}

func TestClosingWithABarrier(t *testing.T) {
	t.Run("a peer is late", func(t *testing.T) {
		m := standin.Open(t, "nccl")
		ranks := openRanks(t, nccl232, hal.Settings{Timeout: 20 * time.Second}, 0, 0)
		require.NoError(t, ranks[0].Close())
		time.Sleep(100 * time.Millisecond)
		assert.Zero(t, m.Calls()["ncclCommFinalize"]+m.Calls()["ncclCommDestroy"], "these spin while they wait")
		require.NoError(t, ranks[1].Close())
		awaitCommunicators(t, m, 0)
		assert.Zero(t, aborts(m))
	})
	t.Run("a peer aborts", func(t *testing.T) {
		m := standin.Open(t, "nccl")
		ranks := openRanks(t, nccl232, hal.Settings{}, 0, 0, 0)
		require.NoError(t, ranks[0].Close())
		ranks[1].abort(t)
		awaitCommunicators(t, m, 1)
		assert.Positive(t, ranks[0].breaks.Load())
	})
	t.Run("a peer dies on its way into the barrier", func(t *testing.T) {
		m := standin.Open(t, "nccl")
		ranks := openRanks(t, nccl232, hal.Settings{}, 0, 0)
		require.NoError(t, ranks[0].Close())
		ranks[1].pretendToClose(t, 2)
		require.Eventually(t, func() bool { return m.Calls()["ncclCommFinalize"] == 1 }, standin.Timeout, time.Millisecond)
		ranks[1].abort(t)
		awaitCommunicators(t, m, 0)
	})
	t.Run("a peer has closed and exited while another host is late", func(t *testing.T) {
		m := standin.Open(t, "nccl")
		const timeout = 300 * time.Millisecond
		ranks := openRanks(t, nccl232, hal.Settings{Timeout: timeout}, 0, 0, 1)
		start := time.Now()
		require.NoError(t, ranks[0].Close())
		ranks[1].pretendToClose(t, 1)
		ranks[1].abort(t)
		awaitCommunicators(t, m, 1)
		assert.GreaterOrEqual(t, time.Since(start), timeout)
		ranks[2].abort(t)
	})
}

// pretendToClose goes through the first rounds of closing with rank 0.
func (r *rank) pretendToClose(t *testing.T, rounds int) {
	t.Helper()
	require.NoError(t, r.links[0].SetDeadline(time.Now().Add(standin.Timeout)))
	for range rounds {
		_, err := r.links[0].Read(make([]byte, 1))
		require.NoError(t, err)
		_, err = r.links[0].Write([]byte{0})
		require.NoError(t, err)
	}
}
