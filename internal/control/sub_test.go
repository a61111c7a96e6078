package control

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func TestAChildOutlivesItsParent(t *testing.T) {
	everyWay(t, 5, func(t *testing.T, groups []*Group) {
		ctx, ranks := within(t, testTimeout), []int{3, 1, 4}
		groups[0].Leave(nil)
		children := leaveLater(t, all(t, 3, func(i int) (*Group, error) {
			defer groups[ranks[i]].Leave(nil)
			return groups[ranks[i]].Sub(ctx, 9, ranks)
		}))
		for i, child := range children {
			assert.Equal(t, i, child.Rank())
			member := groups[0].Members()[ranks[i]]
			member.Node = child.Members()[i].Node // each group numbers its own hosts
			assert.Equal(t, member, child.Members()[i])
			assert.Equal(t, children[0].ID(), child.ID())
			assert.NotEqual(t, groups[0].ID(), child.ID())
		}
		requireExchanges(t, children)
		conn, err := children[1].Dial(ctx, 2, 0)
		require.NoError(t, err)
		_ = conn.Close()
		children[2].Kill()
		listen(children)[1].expect(t, "lost 2")
	})
}

func TestSubNamesTheRankThatIsGone(t *testing.T) {
	everyWay(t, 5, func(t *testing.T, groups []*Group) {
		ctx := within(t, testTimeout)
		groups[4].Kill()
		for id, ranks := range [][]int{{1, 2, 3, 4}, {4, 1, 2, 3}} {
			for _, rank := range []int{1, 2, 3} { // one after another: the later ones find that the coordinator has given up
				_, err := groups[rank].Sub(ctx, uint64(id), ranks)
				requireBlames(t, err, hal.ErrPeer, []int{4})
			}
		}
		_, err := groups[1].Sub(within(t, time.Millisecond), 7, []int{1, 3, 2})
		requireBlames(t, err, context.DeadlineExceeded, []int{2, 3})
		for _, ranks := range [][]int{nil, {2}, {1, 1}, {1, 5}, {-1, 1}} {
			_, err := groups[1].Sub(ctx, 8, ranks)
			require.ErrorIs(t, err, hal.ErrInvalid)
		}
	})
}

// requireShrinks has the survivors call Shrink, each under its own context.
func requireShrinks(t *testing.T, groups []*Group, survivors []int, ctx func(rank int) context.Context) {
	t.Helper()
	next := leaveLater(t, all(t, len(survivors), func(i int) (*Group, error) {
		g, old, err := groups[survivors[i]].Shrink(ctx(survivors[i]))
		assert.Equal(t, survivors, old)
		return g, err
	}))
	requireExchanges(t, next)
}

func TestShrinkDoesNotWaitForRanksThatAreGone(t *testing.T) {
	everyWay(t, 6, func(t *testing.T, groups []*Group) {
		endless := func(int) context.Context { return t.Context() }
		groups[1].Kill()
		groups[2].Fail(Fault{})
		time.AfterFunc(20*time.Millisecond, func() { groups[4].Leave(nil) })
		requireShrinks(t, groups, []int{0, 2, 3, 5}, endless)
		groups[3].Kill()
		requireShrinks(t, groups, []int{0, 2, 5}, endless)
	})
}

func TestShrinkLeavesOutALatecomer(t *testing.T) {
	everyWay(t, 4, func(t *testing.T, groups []*Group) {
		requireShrinks(t, groups, []int{1, 2}, func(rank int) context.Context {
			if rank == 2 {
				return within(t, 2*time.Second)
			}
			return t.Context()
		})
		for _, late := range []int{0, 3} {
			_, _, err := groups[late].Shrink(within(t, testTimeout))
			require.ErrorIs(t, err, hal.ErrPeer)
			require.ErrorContains(t, err, "ranks [1 2] went on without it")
		}
	})
}

func TestShrinkLeavesOutACallerThatCancels(t *testing.T) {
	everyWay(t, 3, func(t *testing.T, groups []*Group) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(200*time.Millisecond, cancel)
		_, _, err := groups[1].Shrink(ctx)
		require.ErrorIs(t, err, context.Canceled)
		requireShrinks(t, groups, []int{0, 2}, func(int) context.Context { return t.Context() })
	})
}

func TestShrinkNeedsTheCoordinator(t *testing.T) {
	everyWay(t, 3, func(t *testing.T, groups []*Group) {
		time.AfterFunc(20*time.Millisecond, groups[0].Kill)
		_, _, err := groups[1].Shrink(within(t, testTimeout))
		requireBlames(t, err, hal.ErrPeer, []int{0}, "rank 0 decides")
	})
}
