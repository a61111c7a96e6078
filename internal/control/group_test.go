package control

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func requireExchanges(t *testing.T, groups []*Group) {
	t.Helper()
	ctx := within(t, testTimeout)
	for round := range 3 {
		var want [][]byte
		for rank := range groups {
			want = append(want, bytes.Repeat([]byte{byte(rank)}, 1+round*(MaxPayload-1)/2))
		}
		for _, got := range all(t, len(groups), func(rank int) ([][]byte, error) { return groups[rank].Exchange(ctx, want[rank]) }) {
			require.Equal(t, want, got)
		}
	}
}

func TestRanksShareOneView(t *testing.T) {
	everyWay(t, 4, func(t *testing.T, groups []*Group) {
		for rank, g := range groups {
			assert.Equal(t, rank, g.Rank())
			assert.Equal(t, 4, g.Size())
			assert.Equal(t, groups[0].ID(), g.ID())
			assert.Equal(t, groups[0].Members(), g.Members())
			assert.Equal(t, fmt.Sprint("info", rank), string(g.Members()[rank].Info))
			assert.Equal(t, loopback, g.Addr())
		}
		requireExchanges(t, groups)
		_, err := groups[1].Exchange(t.Context(), make([]byte, MaxPayload+1))
		require.ErrorIs(t, err, hal.ErrInvalid)
	})
}

func TestAKilledRankReachesEverySurvivor(t *testing.T) {
	t.Parallel()
	for _, victim := range []int{0, 2} {
		t.Run(fmt.Sprint(victim), func(t *testing.T) {
			everyWay(t, 4, func(t *testing.T, groups []*Group) {
				groups[victim].Kill()
				for rank, l := range listen(groups) {
					if rank == victim {
						continue
					}
					l.expect(t, fmt.Sprint("lost ", victim))
					g, ctx := groups[rank], within(t, testTimeout)
					_, err := g.Exchange(ctx, nil)
					requireBlames(t, err, hal.ErrPeer, []int{victim})
					_, err = g.Dial(ctx, victim, 0)
					requireBlames(t, err, hal.ErrPeer, []int{victim})
					_, err = g.Accept(ctx, victim, 0)
					requireBlames(t, err, hal.ErrPeer, []int{victim})
				}
			})
		})
	}
}

func TestAFaultComesBeforeTheFinalMessage(t *testing.T) {
	everyWay(t, 4, func(t *testing.T, groups []*Group) {
		groups[2].Fail(fault("why"))
		groups[2].Fail(fault("an echo"))
		groups[2].Leave(bytes.Repeat([]byte("x"), MaxPayload))
		groups[0].Leave([]byte("bye")) // passes on what it knows
		logs := listen(groups)
		for _, rank := range []int{1, 3} {
			logs[rank].expect(t, "failed 2 why$", "left 2 x+$", "left 0 bye$")
		}
		assert.Empty(t, logs[0].events, "events after Leave")
	})
}

func TestTheCoordinatorPassesOnOneFaultOfAKind(t *testing.T) {
	everyWay(t, 4, func(t *testing.T, groups []*Group) {
		l := listen(groups)[3]
		groups[1].Fail(fault("same"))
		l.expect(t, "failed 1 same")
		groups[2].Fail(fault("same"))
		groups[2].Kill()
		l.expect(t, "lost 2: .*reacted: true")
	})
}

func TestAnExchangeSurvivesRanksThatLeaveAfterIt(t *testing.T) {
	everyWay(t, 8, func(t *testing.T, groups []*Group) {
		all(t, 8, func(rank int) ([][]byte, error) {
			defer groups[rank].Leave(nil)
			groups[rank].LinkDirectly(7 - rank)
			return groups[rank].Exchange(within(t, testTimeout), make([]byte, MaxPayload))
		})
	})
}

func TestWhatARankSaidBeforeItDiedArrives(t *testing.T) {
	everyWay(t, 8, func(t *testing.T, groups []*Group) {
		all(t, 8, func(rank int) ([][]byte, error) {
			parts, err := groups[rank].Exchange(within(t, testTimeout), nil)
			if rank == 0 {
				groups[0].Fail(fault("last words"))
				groups[0].Kill()
			}
			return parts, err
		})
		listen(groups)[7].expect(t, "failed 0 .*last words", "lost 0")
	})
}

func TestALateExchangeNamesTheMissing(t *testing.T) {
	everyWay(t, 3, func(t *testing.T, groups []*Group) {
		_, err := groups[0].Exchange(within(t, time.Millisecond), nil)
		requireBlames(t, err, context.DeadlineExceeded, []int{1, 2})
		groups[1].Leave(nil)
		_, err = groups[2].Exchange(within(t, testTimeout), nil)
		requireBlames(t, err, hal.ErrPeer, []int{1}, "closed")
	})
}

func TestDirectLinksWithoutACoordinator(t *testing.T) {
	everyWay(t, 6, func(t *testing.T, groups []*Group) {
		ctx, l := within(t, testTimeout), listen(groups)[1]
		// Rank 5 keeps its listener for another group.
		leaveLater(t, all(t, 1, func(int) (*Group, error) { return groups[5].Sub(ctx, 1, []int{5}) }))
		groups[0].Leave(nil)
		l.expect(t, "left 0")

		groups[2].Fail(fault("earlier"))
		groups[1].LinkDirectly(2)
		l.expect(t, "failed 2 .*earlier")
		groups[2].Leave([]byte("bye"))
		l.expect(t, "left 2 bye")

		require.Len(t, groups[1].Ask(ctx, map[int][]byte{3: []byte("?")}).Ranks, 1)
		groups[3].Kill()
		l.expect(t, "lost 3")

		groups[4].Kill()
		groups[1].LinkDirectly(4)
		l.expect(t, "lost 4: it no longer answers")

		groups[5].Leave([]byte("kept"))
		groups[1].LinkDirectly(5)
		l.expect(t, "left 5 kept")
	})
}

func TestFailuresArePassedOnWithoutACoordinator(t *testing.T) {
	everyWay(t, 6, func(t *testing.T, groups []*Group) {
		logs := listen(groups)
		groups[0].Leave(nil)
		for _, l := range logs[1:] {
			l.expect(t, "left 0")
		}
		groups[1].Fail(fault("the cause"))
		groups[2].LinkDirectly(1)
		logs[2].expect(t, "failed 1 .*the cause")
		groups[2].PassOn(1) // also to rank 1, which knows
		groups[3].LinkDirectly(2)
		logs[3].expect(t, "failed 1 .*the cause")
		groups[2].Leave(nil)
		logs[3].expect(t, "left 2")
		logs[1].expect(t, "left 2")

		groups[1].Kill()
		groups[4].LinkDirectly(1)
		logs[4].expect(t, "lost 1")
		groups[5].LinkDirectly(4)
		groups[4].PassOn(1)
		logs[5].expect(t, "lost 1")
	})
}

func TestALossThatOneRankFindsReachesAll(t *testing.T) {
	everyWay(t, 4, func(t *testing.T, groups []*Group) {
		logs := listen(groups)
		groups[2].node.mu.Lock()
		groups[2].node.close() // its link to the coordinator stays
		groups[2].node.mu.Unlock()
		groups[1].LinkDirectly(2)
		const why = ": both ranks are alive, but the connection from rank 1 .*to rank 2 .*is refused .*firewall"
		for _, rank := range []int{0, 1, 3} {
			logs[rank].expect(t, "lost 2"+why)
		}
		logs[2].expect(t, "lost 1"+why)
		requireShrinks(t, groups, []int{0, 1, 3}, func(int) context.Context { return t.Context() })
	})
}

func TestLinkingToARankThatIsLeavingDoesNotLoseIt(t *testing.T) {
	everyWay(t, 16, func(t *testing.T, groups []*Group) {
		l := listen(groups)[1]
		for rank := 2; rank < 16; rank++ {
			groups[1].LinkDirectly(rank)
			groups[rank].Leave(nil)
			l.expect(t, fmt.Sprint("left ", rank))
		}
	})
}

func TestConnectionsWaitForAcceptByChannel(t *testing.T) {
	everyWay(t, 3, func(t *testing.T, groups []*Group) {
		ctx, l := within(t, testTimeout), listen(groups)[2]
		for channel := range uint64(3) {
			conn, err := groups[1].Dial(ctx, 2, channel)
			require.NoError(t, err)
			if groups[1].node.cfg.Encrypt {
				assert.IsType(t, &tls.Conn{}, conn)
			} else {
				assert.IsType(t, &net.TCPConn{}, conn)
			}
			_, err = fmt.Fprint(conn, "on ", channel)
			require.NoError(t, err)
			require.NoError(t, conn.Close())
		}
		groups[1].Leave(nil)
		l.expect(t, "left 1")
		for _, channel := range []uint64{2, 0} {
			conn, err := groups[2].Accept(ctx, 1, channel)
			require.NoError(t, err)
			got, err := io.ReadAll(conn)
			require.NoError(t, err)
			assert.Equal(t, fmt.Sprint("on ", channel), string(got))
			_ = conn.Close()
		}
		_, err := groups[2].Accept(ctx, 1, 0)
		requireBlames(t, err, hal.ErrPeer, []int{1})
		_, err = groups[2].Accept(within(t, time.Millisecond), 0, 0)
		requireBlames(t, err, context.DeadlineExceeded, []int{0})
		_, err = groups[2].Dial(ctx, 2, 0)
		require.ErrorIs(t, err, hal.ErrInvalid)
	})
}

func TestLocalSockets(t *testing.T) {
	everyWay(t, 2, func(t *testing.T, groups []*Group) {
		ctx := within(t, testTimeout)
		near, dialErr := groups[0].DialLocal(ctx, 1, 7)
		far, acceptErr := groups[1].AcceptLocal(ctx, 0, 7)
		if m := groups[0].Members(); !hasLocalSockets || m[0].Host != m[1].Host {
			require.ErrorIs(t, dialErr, hal.ErrUnavailable)
			require.ErrorIs(t, acceptErr, hal.ErrUnavailable)
			return
		}
		require.NoError(t, dialErr)
		require.NoError(t, acceptErr)
		_, err := near.Write([]byte("hello"))
		require.NoError(t, err)
		require.NoError(t, near.Close())
		got, err := io.ReadAll(far)
		require.NoError(t, err)
		assert.Equal(t, "hello", string(got))
		require.NoError(t, far.Close())
	})
}

func TestLeaveEndsBlockedCalls(t *testing.T) {
	everyWay(t, 3, func(t *testing.T, groups []*Group) {
		g, ctx := groups[1], within(t, testTimeout)
		calls := []func() error{
			func() error { _, err := g.Exchange(ctx, nil); return err },
			func() error { _, err := g.Accept(ctx, 2, 0); return err },
			func() error { _, err := g.Sub(ctx, 1, []int{1, 2}); return err },
			func() error { _, err := g.Sub(ctx, 2, []int{2, 1}); return err },
			func() error { _, _, err := g.Shrink(ctx); return err },
		}
		time.AfterFunc(20*time.Millisecond, func() { g.Leave(nil) })
		_, errs := each(len(calls), func(i int) (bool, error) { return true, calls[i]() })
		for i, err := range errs {
			require.ErrorIs(t, err, hal.ErrAborted, "call %d", i)
		}
	})
}

func TestAnyRankCanBeTheCoordinator(t *testing.T) {
	const size, coordinator = 4, 2
	id, members, endpoints := newID(), make([]Member, size), make([]endpoint, size)
	groups, conns := make([]*Group, size), map[int]net.Conn{}
	for rank := range groups {
		n := newNode(Config{Logger: quiet, Heartbeat: time.Hour}, loopback, size)
		n.inProcess, endpoints[rank].node = true, n
		g, err := newGroup(n, id, rank, members, endpoints)
		require.NoError(t, err)
		if groups[rank], g.coordinator = g, coordinator; rank != coordinator {
			near, far := net.Pipe()
			conns[rank] = far
			g.form(map[int]net.Conn{coordinator: near}, nil)
		}
	}
	groups[coordinator].form(conns, nil)
	logs := listen(leaveLater(t, groups))
	requireExchanges(t, groups)
	groups[0].Fail(fault("why"))
	groups[0].Kill()
	logs[1].expect(t, "failed 0 why", "lost 0")
	assertAnswers(t, answersOf(1, 2, 3), groups[1].Poll(within(t, testTimeout), []byte("?")))
	requireShrinks(t, groups, []int{1, 2, 3}, func(int) context.Context { return within(t, testTimeout) })
	groups[coordinator].Kill()
	assertAnswers(t, answersOf(1, 3), groups[1].Poll(within(t, testTimeout), []byte("?")))
}

func TestLocalRefusesRanksThatDisagree(t *testing.T) {
	_, err := Local(configs(3, func(rank int, c *Config) { c.Agree = []Setting{{"GOCCL_ALGO", fmt.Sprint(rank == 2)}} }))
	requireBlames(t, err, hal.ErrMismatch, []int{2}, `GOCCL_ALGO is "false" on rank 0 and "true" on rank 2`)
	_, err = Local(nil)
	require.ErrorIs(t, err, hal.ErrInvalid)
}

func BenchmarkLocal(b *testing.B) {
	cfgs := configs(4)
	for b.Loop() {
		groups, err := Local(cfgs)
		require.NoError(b, err)
		for _, g := range groups {
			g.Leave(nil)
		}
	}
}
