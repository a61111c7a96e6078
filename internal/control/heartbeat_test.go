package control

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLiveness(t *testing.T) {
	ticksUntilLost := func(answeredFrom int) (ticks int) {
		var p liveness
		for heard := true; ; heard = false {
			ticks++
			probe, lost := p.advance(heard)
			if lost {
				return ticks
			}
			if probe && ticks >= answeredFrom {
				p.answered()
			}
		}
	}
	assert.Equal(t, 14, ticksUntilLost(100), "the documented 1.4 heartbeats")
	assert.Equal(t, 15, ticksUntilLost(0), "only this connection is dead")
	assert.Equal(t, 28, ticksUntilLost(12), "after an outage, TCP may wait as long again")
}

// stallable is a rendezvous whose connections to rank 0 deliver nothing while it is locked.
type stallable struct {
	held
	gate *sync.RWMutex
}

func newStallable(t *testing.T, to held) stallable {
	p := stallable{hold(t), new(sync.RWMutex)}
	go func() {
		near, err := p.l.Accept()
		if !assert.NoError(t, err) {
			return
		}
		far, err := dialSocket(context.Background(), "tcp", to.addr())
		if !assert.NoError(t, err) {
			return
		}
		for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
			go func() {
				_, _ = io.Copy(gated{ends[0], p.gate}, ends[1])
				_, _ = gated{io.Discard, p.gate}.Write(nil)
				_ = ends[0].Close()
			}()
		}
	}()
	return p
}

type gated struct {
	io.Writer
	gate *sync.RWMutex
}

func (g gated) Write(p []byte) (int, error) {
	g.gate.RLock()
	defer g.gate.RUnlock()
	_, _ = g.Writer.Write(p) // what is on its way in the other direction still matters
	return len(p), nil
}

func joinStallable(t *testing.T, heartbeat time.Duration) ([]*Group, *sync.RWMutex) {
	rendezvous := hold(t)
	byRank := []Rendezvous{rendezvous, rendezvous, newStallable(t, rendezvous)}
	return leaveLater(t, all(t, 3, func(rank int) (*Group, error) {
		return Join(within(t, testTimeout), byRank[rank], rank, 3, Config{Heartbeat: heartbeat, Logger: quiet})
	})), byRank[2].(stallable).gate
}

func TestALinkThatIsSlowToResumeLosesNothing(t *testing.T) {
	t.Parallel()
	const heartbeat = 2 * time.Second
	groups, gate := joinStallable(t, heartbeat)
	logs := listen(groups)
	gate.Lock() // new connections get through, as when TCP is still backing off
	groups[2].Fail(fault("held up"))
	time.Sleep(heartbeat)
	gate.Unlock()
	logs[1].expect(t, "failed 2 .*held up")
	requireExchanges(t, groups)
}

func TestAFrozenRankIsLostAndLearnsWhy(t *testing.T) {
	t.Parallel()
	groups, _ := joinStallable(t, time.Second)
	logs := listen(groups)
	// With both locks held it neither speaks, reads on, counts ticks nor answers probes.
	groups[2].mu.Lock()
	groups[2].node.mu.Lock()
	thaw := sync.OnceFunc(func() {
		groups[2].node.mu.Unlock()
		groups[2].mu.Unlock()
	})
	defer thaw()
	logs[0].expect(t, "lost 2: no heartbeat")
	logs[1].expect(t, "lost 2: no heartbeat")
	thaw()
	logs[2].expect(t, "lost 0: it gave this rank up")
}

func TestAskAndLeaveDoNotNeedASilentCoordinator(t *testing.T) {
	t.Parallel()
	groups, gate := joinStallable(t, time.Hour)
	logs := listen(groups)
	gate.Lock()
	defer gate.Unlock()
	assert.Equal(t, []int{1}, groups[2].Ask(within(t, testTimeout), map[int][]byte{1: []byte("?")}).Ranks)
	assert.Equal(t, []int{0, 1, 2}, groups[2].Poll(within(t, testTimeout), []byte("?")).Ranks, "rank 1 can still reach rank 0")
	groups[2].Leave([]byte("bye"))
	logs[1].expect(t, "left 2 bye")
}

func TestAPollOutlastsACoordinatorThatFreezesAfterTakingIt(t *testing.T) {
	t.Parallel()
	groups, gate := joinStallable(t, time.Hour)
	listen(groups)
	gate.Lock()
	defer gate.Unlock()
	g := groups[2]
	time.AfterFunc(SilenceLimit/4, func() { // the last message that got through
		g.mu.Lock()
		defer g.mu.Unlock()
		g.routes[g.rank].send(&pongMsg{ID: 1})
	})
	assert.Contains(t, g.Poll(within(t, testTimeout/4), []byte("?")).Ranks, 1)
}

func TestAMalformedMessageLosesItsSender(t *testing.T) {
	everyWay(t, 5, func(t *testing.T, groups []*Group) {
		l := listen(groups)[1]
		for rank, frame := range map[int][]byte{
			2: codec.Encode(&leftMsg{Rank: 1}), // in another rank's name
			3: codec.Encode(&faultMsg{Rank: 5}),
			4: {0xff, 0xff, 0xff, 0x0f},
		} {
			groups[rank].mu.Lock()
			groups[rank].routes[0].sendFrame(frame)
			groups[rank].mu.Unlock()
			l.expect(t, "lost "+string(rune('0'+rank))+": .*malformed")
		}
		require.Empty(t, l.events)
	})
}
