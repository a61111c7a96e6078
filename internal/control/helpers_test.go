package control

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ccl/ccl/hal"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so unless -parallel is given more of them run at once than there may be cores.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// testTimeout bounds waits that end at once unless something is broken.
const testTimeout = time.Minute

var quiet = slog.New(slog.DiscardHandler)

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	t.Cleanup(cancel)
	return ctx
}

// held is a rendezvous whose port is bound before the ranks start, so that parallel tests cannot collide.
type held struct{ l net.Listener }

func hold(t *testing.T) held {
	l, err := listenTCP(t.Context(), "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return held{l}
}

func (h held) Listen(context.Context) (net.Listener, error) { return h.l, nil }
func (h held) Resolve(context.Context) (string, error)      { return h.addr(), nil }
func (h held) Close() error                                 { return nil }
func (h held) addr() string                                 { return h.l.Addr().String() }

// each runs fn for 0 to n-1 at once.
func each[T any](n int, fn func(i int) (T, error)) ([]T, []error) {
	results, errs := make([]T, n), make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { results[i], errs[i] = fn(i) })
	}
	wg.Wait()
	return results, errs
}

// all is each for calls that must succeed.
func all[T any](t *testing.T, n int, fn func(i int) (T, error)) []T {
	t.Helper()
	results, errs := each(n, fn)
	for i, err := range errs {
		require.NoError(t, err, "call %d", i)
	}
	return results
}

func leaveLater(t *testing.T, groups []*Group) []*Group {
	t.Cleanup(func() {
		each(len(groups), func(i int) (bool, error) {
			if groups[i] != nil {
				groups[i].Leave(nil)
			}
			return true, nil
		})
	})
	return groups
}

func configs(n int, edits ...func(rank int, c *Config)) []Config {
	cfgs := make([]Config, n)
	for rank := range cfgs {
		cfgs[rank] = Config{Logger: quiet, Info: fmt.Append(nil, "info", rank)}
		for _, edit := range edits {
			edit(rank, &cfgs[rank])
		}
	}
	return cfgs
}

func joinAt(t *testing.T, rendezvous Rendezvous, cfgs []Config) []*Group {
	t.Helper()
	ctx := within(t, testTimeout)
	return leaveLater(t, all(t, len(cfgs), func(rank int) (*Group, error) { return Join(ctx, rendezvous, rank, len(cfgs), cfgs[rank]) }))
}

func secured(rank int, c *Config) {
	c.Token, c.Encrypt, c.EncryptLocal, c.Host = "secret", true, true, fmt.Sprint("host", rank)
}

// everyWay runs test on n ranks made by Local, by Join, and by Join with TLS.
func everyWay(t *testing.T, n int, test func(t *testing.T, groups []*Group)) {
	t.Parallel()
	for name, build := range map[string]func(*testing.T) []*Group{
		"local": func(t *testing.T) []*Group {
			groups, err := Local(configs(n))
			require.NoError(t, err)
			return leaveLater(t, groups)
		},
		"tcp": func(t *testing.T) []*Group { return joinAt(t, hold(t), configs(n)) },
		"tls": func(t *testing.T) []*Group { return joinAt(t, hold(t), configs(n, secured)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, build(t))
		})
	}
}

// A log is a Handler that writes down its events.
type log struct {
	rank   int
	events chan string
	asked  atomic.Int64
}

func listen(groups []*Group) []*log {
	logs := make([]*log, len(groups))
	for rank, g := range groups {
		logs[rank] = &log{rank: rank, events: make(chan string, 1024)}
		g.Start(logs[rank])
	}
	return logs
}

func fault(text string) Fault { return Fault{Key: text, Data: []byte(text)} }

// Answer repeats a question, and says who answers. It has no answer to an empty one.
func (l *log) Answer(_ int, question []byte) []byte {
	if l.asked.Add(1); len(question) == 0 {
		return nil
	}
	return fmt.Appendf(nil, "%s%d", question, l.rank)
}

func (l *log) Failed(from int, f []byte) { l.events <- fmt.Sprintf("failed %d %s", from, f) }
func (l *log) Lost(rank int, loss Loss) {
	l.events <- fmt.Sprintf("lost %d: %s; reacted: %v", rank, loss.Why, loss.Reacted)
}
func (l *log) Left(rank int, final []byte) { l.events <- fmt.Sprintf("left %d %s", rank, final) }

// expect checks the next events against regular expressions.
func (l *log) expect(t *testing.T, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		select {
		case event := <-l.events:
			require.Regexp(t, "^"+pattern, event, "on rank %d", l.rank)
		case <-time.After(testTimeout):
			require.Failf(t, "no event", "rank %d still waits for %q", l.rank, pattern)
		}
	}
}

func requireBlames(t *testing.T, err, kind error, peers []int, text ...string) {
	t.Helper()
	require.ErrorIs(t, err, kind)
	var blamed *hal.PeerError
	require.ErrorAs(t, err, &blamed)
	require.Equal(t, peers, blamed.Peers, "%v", err)
	for _, want := range text {
		require.ErrorContains(t, err, want)
	}
}
