package control

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
	"github.com/ccl/ccl/internal/launch/port"
)

// freePort reserves a port until the test ends.
func freePort(t *testing.T) string {
	r, err := port.Reserve()
	require.NoError(t, err)
	t.Cleanup(r.Release)
	return strconv.Itoa(r.Number)
}

// sendHello does a rank's part of a join up to its hello.
func sendHello(t *testing.T, address string, hello *helloMsg) net.Conn {
	conn, err := dialSocket(t.Context(), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = handshake(t.Context(), conn, "", false, &requestMsg{Purpose: forJoin})
	require.NoError(t, err)
	require.NoError(t, write(conn, hello))
	return conn
}

func write(conn net.Conn, m wire.Message) error {
	_, err := conn.Write(codec.Encode(m))
	return err
}

// refusalOn reads why rank 0 turned a joiner away.
func refusalOn(conn net.Conn) error {
	m, err := readMessage(conn, maxFrame, MaxSize)
	if refused, ok := m.(*refusalMsg); ok {
		return refused.err()
	}
	return err
}

func helloOf(t *testing.T, rank, size int) *helloMsg {
	cfg, err := Config{}.complete()
	require.NoError(t, err)
	return (&joinParams{rank: rank, size: size, cfg: cfg}).hello()
}

func TestJoinAlone(t *testing.T) {
	g, err := Join(t.Context(), nil, 0, 1, Config{})
	require.NoError(t, err)
	defer g.Leave(nil)
	assert.Empty(t, g.node.listeners)
	requireExchanges(t, []*Group{g})
	requireShrinks(t, []*Group{g}, []int{0}, func(int) context.Context { return t.Context() })
}

func TestJoinRefusesBadArguments(t *testing.T) {
	for want, call := range map[string]struct {
		address    string
		rank, size int
		cfg        Config
	}{
		"number of ranks is 0":     {"localhost:1", 0, 0, Config{}},
		"number of ranks is 65537": {"localhost:1", 0, MaxSize + 1, Config{}},
		"rank 2 is not":            {"localhost:1", 2, 2, Config{}},
		`"localhost" is not`:       {"localhost", 1, 2, Config{}},
		`"localhost:65536" is not`: {"localhost:65536", 0, 2, Config{}},
		`"::1" is not`:             {"::1", 0, 2, Config{}},
		"needs a secret":           {"localhost:1", 1, 2, Config{Encrypt: true}},
		"matches no interface":     {"localhost:1", 1, 2, Config{Ifname: "=nonesuch"}},
		"limit is 1024":            {"localhost:1", 1, 2, Config{Info: make([]byte, MaxInfo+1)}},
		"negative":                 {"localhost:1", 1, 2, Config{Heartbeat: -1}},
	} {
		_, err := Join(within(t, testTimeout), Fixed(call.address), call.rank, call.size, call.cfg)
		require.ErrorIs(t, err, hal.ErrInvalid, want)
		require.ErrorContains(t, err, want)
	}
}

func TestJoinAtEverySpelling(t *testing.T) {
	hosts := []string{"127.0.0.1", "localhost", "", "0.0.0.0", "[::ffff:127.0.0.1]"}
	if l, err := listenTCP(t.Context(), "[::1]:0"); err == nil {
		_ = l.Close()
		hosts = append(hosts, "[::1]", "::1", "[0:0:0:0:0:0:0:1]", "[::]")
	} else {
		t.Log("this host has no IPv6 loopback")
	}
	for _, host := range hosts {
		t.Run(host, func(t *testing.T) {
			groups := joinAt(t, Fixed(host+":"+freePort(t)), configs(3))
			conn, err := groups[1].Dial(within(t, testTimeout), 2, 0)
			require.NoError(t, err)
			_ = conn.Close()
			assert.True(t, groups[0].Addr().IsLoopback())
		})
	}
}

func TestEarlyRanksWaitAndThePortServesAgainAtOnce(t *testing.T) {
	rendezvous, ctx := Fixed("127.0.0.1:"+freePort(t)), within(t, testTimeout)
	const size, joins = 4, 5
	groups := all(t, size, func(rank int) (mine []*Group, err error) {
		if rank == 0 {
			time.Sleep(50 * time.Millisecond)
		}
		for range joins {
			g, err := Join(ctx, rendezvous, rank, size, Config{})
			if err != nil {
				return nil, err
			}
			mine = append(mine, g)
		}
		return leaveLater(t, mine), nil
	})
	for i := range joins {
		requireExchanges(t, []*Group{groups[0][i], groups[1][i], groups[2][i], groups[3][i]})
	}
}

func TestWhereRankZeroListensForAName(t *testing.T) {
	listenAt := func(name string, failures int, addr string) netip.Addr {
		l, err := fixed{hostport: name + ":0", lookup: func(context.Context, string, string) ([]netip.Addr, error) {
			if failures--; failures >= 0 {
				return nil, errors.New("no such host")
			}
			return []netip.Addr{netip.MustParseAddr(addr)}, nil
		}}.Listen(within(t, testTimeout))
		require.NoError(t, err)
		require.NoError(t, l.Close())
		return ipOf(l.Addr())
	}
	assert.Equal(t, loopback, listenAt("localhost", 0, "127.0.0.1"))
	assert.True(t, listenAt("node0", 0, "127.0.1.1").IsUnspecified(), "other hosts know the name by its real address")
	assert.True(t, listenAt("node0", 0, "192.0.2.1").IsUnspecified(), "other hosts may know the name by another address")
	assert.Equal(t, loopback, listenAt("late.localhost", 3, "127.0.0.1"))

	_, err := fixed{hostport: "never:0", lookup: func(context.Context, string, string) ([]netip.Addr, error) {
		return nil, errors.New("no such host")
	}}.Listen(within(t, 10*time.Millisecond))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, `"never" did not resolve: no such host`)
}

// moving is a rendezvous whose address first is unknown, then stale, then right.
type moving struct {
	held
	stale         string
	tries, closes *atomic.Int32
}

func (m moving) Resolve(context.Context) (string, error) {
	switch m.tries.Add(1) {
	case 1:
		return "", errors.New("not published yet")
	case 2:
		return m.stale, nil
	}
	return m.addr(), nil
}

func (m moving) Close() error {
	m.closes.Add(1)
	return nil
}

func TestJoinResolvesAgainBeforeEachAttempt(t *testing.T) {
	t.Parallel()
	other := joinAt(t, hold(t), configs(2))
	rendezvous := moving{hold(t), other[0].endpoints[0].tcp.String(), new(atomic.Int32), new(atomic.Int32)}
	requireExchanges(t, joinAt(t, rendezvous, configs(2)))
	assert.Equal(t, int32(2), rendezvous.closes.Load())
}

func TestATakenPort(t *testing.T) {
	t.Parallel()
	_, err := Join(within(t, testTimeout), Fixed(hold(t).addr()), 0, 2, Config{})
	require.ErrorIs(t, err, hal.ErrInvalid)
	require.ErrorContains(t, err, "is taken")
}

func TestEveryRankLearnsOfAMismatch(t *testing.T) {
	t.Parallel()
	type process struct {
		rank, size int
		cfg        Config
	}
	algo := func(value string) Config { return Config{Agree: []Setting{{"GOCCL_ALGO", value}}} }
	for want, job := range map[string][]process{
		"world size is 3 on rank 0 and 2 on rank 1":             {{0, 3, Config{}}, {1, 2, Config{}}, {2, 3, Config{}}},
		"both claim to be rank 1":                               {{0, 3, Config{}}, {1, 3, Config{}}, {1, 3, Config{}}},
		`GOCCL_ALGO is "ring" on rank 0 and "tree" on rank 1`:   {{0, 3, algo("ring")}, {1, 3, algo("tree")}, {2, 3, algo("ring")}},
		`GOCCL_HEARTBEAT is "30s" on rank 0 and "1s" on rank 1`: {{0, 2, Config{}}, {1, 2, Config{Heartbeat: time.Second}}},
		`GOCCL_ENCRYPT is "" on rank 0 and "off" on rank 1`:     {{0, 2, Config{Token: "t", Encrypt: true}}, {1, 2, Config{Token: "t"}}},
	} {
		rendezvous, ctx := hold(t), within(t, testTimeout)
		_, errs := each(len(job), func(i int) (*Group, error) {
			time.Sleep(time.Duration(i) * 10 * time.Millisecond) // the last comes after the failure
			return Join(ctx, rendezvous, job[i].rank, job[i].size, job[i].cfg)
		})
		for _, err := range errs {
			requireBlames(t, err, hal.ErrMismatch, []int{1}, want)
		}
	}
}

func TestAnotherProtocolVersion(t *testing.T) {
	t.Parallel()
	rendezvous := hold(t)
	_, errs := each(2, func(i int) (*Group, error) {
		if i == 0 {
			return Join(within(t, testTimeout), rendezvous, 0, 2, Config{})
		}
		return nil, refusalOn(sendHello(t, rendezvous.addr(), &helloMsg{Protocol: protocol + 1, Rank: 1}))
	})
	for _, err := range errs {
		requireBlames(t, err, hal.ErrMismatch, []int{1}, fmt.Sprintf("protocol is %d on rank 0 and %d on rank 1", protocol, protocol+1))
	}
}

func TestTheMessagesThatTellVersionsApartNeverChange(t *testing.T) {
	for want, m := range map[string]wire.Message{
		"\x01\x00\x00\x00\x00\x00\x00\x00":            &requestMsg{Purpose: forJoin},
		"\x08\x00\x00\x00\x00\x00\x00\x00":            &okMsg{},
		"\x09\x01\x00\x00\x01\x02\x01t\x00\x00":       &refusalMsg{Kind: 1, Peers: []int{2}, Text: "t"},
		"\x0a\x01\x02\x03\x00\x01j\x00\x02\x01n\x01v": &helloMsg{Protocol: 1, Rank: 2, Size: 3, Job: "j", Settings: []string{"n", "v"}},
	} {
		assert.Equal(t, want, string(codec.Encode(m)[4:]))
	}
}

func TestOutsidersAreTurnedAwayAndTheJobGoesOn(t *testing.T) {
	t.Parallel()
	rendezvous, ctx := hold(t), within(t, testTimeout)
	ours := Config{Token: "secret", Job: "a", Logger: quiet}
	leaveLater(t, all(t, 2, func(rank int) (*Group, error) {
		for want, outsider := range map[string]Config{
			"different values":                         {Token: "guess", Job: "a"},
			"set at the other end and not here":        {Job: "a"},
			`belongs to job "a", and this rank to job`: {Token: "secret", Job: "b"},
		} {
			if rank == 1 {
				_, err := Join(ctx, rendezvous, 1, 2, outsider)
				assert.ErrorIs(t, err, hal.ErrMismatch)
				assert.ErrorContains(t, err, want)
			}
		}
		return Join(ctx, rendezvous, rank, 2, ours)
	}))
}

func TestATimeoutListsTheMissingOnEveryRank(t *testing.T) {
	t.Parallel()
	for _, first := range []int{0, 2} {
		t.Run(fmt.Sprint("first on rank ", first), func(t *testing.T) {
			t.Parallel()
			rendezvous, present := hold(t), []int{0, 2, 3}
			_, errs := each(3, func(i int) (*Group, error) {
				limit := 2 * time.Second
				if present[i] == first {
					limit = 1500 * time.Millisecond
				}
				return Join(within(t, limit), rendezvous, present[i], 5, Config{})
			})
			for _, err := range errs {
				requireBlames(t, err, context.DeadlineExceeded, []int{1, 4}, "missing ranks [1 4]: 3 of 5")
			}
		})
	}
	_, err := Join(within(t, 50*time.Millisecond), hold(t), 1, 2, Config{})
	requireBlames(t, err, context.DeadlineExceeded, []int{0}, "rank 0 is missing")
}

func TestARankThatDiesOrGivesUpWhileJoining(t *testing.T) {
	t.Parallel()
	for want, end := range map[string]func(net.Conn) error{
		"rank 2 was lost":  net.Conn.Close,
		"rank 2 gave up":   func(c net.Conn) error { return write(c, &giveUpMsg{}) },
		"rank 2 sent a ma": func(c net.Conn) error { return write(c, &memberMsg{}) },
	} {
		rendezvous := hold(t)
		_, errs := each(3, func(rank int) (*Group, error) {
			if rank < 2 {
				return Join(within(t, testTimeout), rendezvous, rank, 3, Config{})
			}
			conn := sendHello(t, rendezvous.addr(), helloOf(t, 2, 3))
			_, err := wire.ReadFrame(conn, maxFrame) // everyone is here
			return nil, errors.Join(err, end(conn))
		})
		require.NoError(t, errs[2])
		for _, err := range errs[:2] {
			requireBlames(t, err, hal.ErrPeer, []int{2}, want)
		}
	}
}

func TestTheWarningAboutNoTokenComesOnceAndOnlyOffLoopback(t *testing.T) {
	var out bytes.Buffer
	warnedOpen.Store(false)
	begin := func(addr netip.Addr, token string) int {
		j := &joinParams{size: 1, cfg: Config{Token: token, Logger: slog.New(slog.NewTextHandler(&out, nil))}}
		welcome := &welcomeMsg{newID(), []memberMsg{{TCP: "127.0.0.1:1"}}}
		g, err := j.begin(newNode(j.cfg, addr, 1), welcome, nil, nil) // it has no listener, so addr is only a label
		require.NoError(t, err)
		g.Leave(nil)
		return strings.Count(out.String(), "GOCCL_INSECURE is on")
	}
	outside := netip.MustParseAddr("192.0.2.1")
	assert.Equal(t, 0, begin(loopback, ""))
	assert.Equal(t, 0, begin(outside, "secret"))
	assert.Equal(t, 1, begin(outside, ""))
	assert.Equal(t, 1, begin(outside, ""))
}
