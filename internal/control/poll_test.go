package control

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func answersOf(ranks ...int) Answers {
	a := Answers{Ranks: ranks}
	for _, rank := range ranks {
		a.Data = append(a.Data, fmt.Append(nil, "?", rank))
	}
	return a
}

func assertAnswers(t *testing.T, want, got Answers) {
	t.Helper()
	assert.Equal(t, fmt.Sprint(want), fmt.Sprint(got)) // nil and empty lists are alike
}

func TestPollLeavesOutRanksThatHaveGone(t *testing.T) {
	everyWay(t, 6, func(t *testing.T, groups []*Group) {
		ctx, question := within(t, testTimeout), []byte("?")
		assertAnswers(t, Answers{}, groups[1].Poll(within(t, time.Millisecond), nil)) // no rank has started
		listen(groups)
		groups[2].Fail(Fault{})
		groups[1].Leave(nil)
		groups[4].Kill()
		for _, asker := range []int{0, 2, 3} {
			assertAnswers(t, answersOf(0, 2, 3, 5), groups[asker].Poll(ctx, question))
			assertAnswers(t, answersOf(2), groups[asker].Ask(ctx, map[int][]byte{1: question, 2: question, 3: nil, 4: question}))
		}
		groups[0].Kill()
		for _, asker := range []int{5, 2} {
			assertAnswers(t, answersOf(2, 3, 5), groups[asker].Poll(ctx, question))
			assertAnswers(t, answersOf(3), groups[asker].Ask(ctx, map[int][]byte{0: question, 3: question}))
		}
	})
}

func TestRanksWithOneQuestionShareAPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 64
		groups, err := Local(configs(n))
		require.NoError(t, err)
		logs := listen(leaveLater(t, groups)[:n-1])
		time.AfterFunc(time.Minute, func() { groups[n-1].Start(&log{events: make(chan string, n)}) }) // once all are waiting
		for _, got := range all(t, n, func(rank int) (Answers, error) { return groups[rank].Poll(t.Context(), []byte("?")), nil }) {
			assert.Len(t, got.Ranks, n)
			assert.Len(t, got.Data, maxDetails)
			assert.Empty(t, got.Silent, "a slow rank in this process is not silent")
		}
		for _, l := range logs {
			assert.EqualValues(t, 1, l.asked.Load())
		}
	})
}

func TestPollNamesASilentRank(t *testing.T) {
	t.Parallel()
	groups := joinAt(t, hold(t), configs(3))
	listen(groups[:2])
	want := answersOf(0, 1)
	want.Silent = []int{2}
	assertAnswers(t, want, groups[1].Poll(within(t, testTimeout), []byte("?")))
}
