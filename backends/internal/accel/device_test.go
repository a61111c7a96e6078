package accel

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func TestSyncReportsAFailureOnlyWhenNothingRuns(t *testing.T) {
	for name, errs := range map[string][]error{"then idle": {errLibrary, nil, nil}, "twice": {errLibrary, nil, errors.New("later")}} {
		polls := 0
		err := Sync(t.Context(), func() (bool, error) {
			polls++
			return polls == 3 && errs[2] == nil, errs[polls-1]
		})
		require.ErrorIs(t, err, errLibrary, name)
		assert.Equal(t, 3, polls, name)
	}
	assert.ErrorIs(t, Sync(briefly(t), func() (bool, error) { return false, nil }), context.DeadlineExceeded)
}

func TestCacheKeepsOnlySuccess(t *testing.T) {
	var c Cache[string, int]
	_, err := c.Get("a", func(string) (int, error) { return 1, errLibrary })
	require.ErrorIs(t, err, errLibrary)
	for n := range 2 {
		v, err := c.Get("a", func(string) (int, error) { return 2 + n, nil })
		require.NoError(t, err)
		assert.Equal(t, 2, v)
	}
}

func TestCheckOrdinal(t *testing.T) {
	require.NoError(t, CheckOrdinal(1, 2, "NPU", ""))
	require.ErrorIs(t, CheckOrdinal(-1, 2, "NPU", ""), hal.ErrUnavailable)
	assert.ErrorContains(t, CheckOrdinal(2, 2, "NPU", "look"), "there is no NPU 2, as this process sees 2; run one rank per NPU, or look")
}

// pair is one of two ranks that run one after the other, rank 0 first.
type pair struct {
	hal.Group
	rank int
	sent [][]byte
}

func (p pair) Rank() int { return p.rank }

func (p pair) Exchange(_ context.Context, mine []byte) ([][]byte, error) {
	p.sent[p.rank] = mine
	return p.sent, nil
}

func TestGather(t *testing.T) {
	gather := func(peer ...byte) ([]uint16, error) {
		return Gather(t.Context(), pair{sent: [][]byte{nil, peer}}, uint16(7), nil)
	}
	all, err := gather(ready, 0, 1)
	require.NoError(t, err)
	assert.Equal(t, []uint16{7, 256}, all)
	for _, other := range [][]byte{nil, {ready, 0}, {ready, 0, 0, 0}} {
		_, err = gather(other...)
		assert.ErrorIs(t, err, hal.ErrMismatch)
	}
}

func TestShareID(t *testing.T) {
	share := func(id string, failure error) (got []byte, errs [2]error) {
		sent := [][]byte{nil, {ready}}
		for rank := range 2 {
			got, errs[rank] = ShareID(t.Context(), pair{rank: rank, sent: sent}, 2, func() ([]byte, error) { return []byte(id), failure })
		}
		return got, errs
	}
	got, errs := share("id", nil)
	require.Zero(t, errs)
	assert.Equal(t, "id", string(got))

	_, errs = share("", errLibrary)
	require.ErrorIs(t, errs[0], errLibrary)
	assert.Equal(t, &hal.PeerError{Err: hal.ErrPeer, Peers: []int{0}, Text: "rank 0 cannot join: " + errLibrary.Error()}, errs[1])
	_, errs = share("long", nil)
	assert.ErrorIs(t, errs[1], hal.ErrPeer)
}
