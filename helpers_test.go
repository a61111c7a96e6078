package ccl_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/launch/port"
)

func TestMain(m *testing.M) {
	// In a build with a vendor's tag, these tests are still the fake's.
	if err := os.Setenv("GOCCL_BACKEND", "fake"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

type rankFunc = func(context.Context, *ccl.Comm) error

// path is a way for ranks to reach each other.
type path struct {
	name    string
	joined  bool // by Join, and so through a mapped file or sockets, as processes do
	options []ccl.Option
}

var (
	goroutines = path{name: "goroutines"}
	shared     = path{name: "shm", joined: true}
	tcp        = path{name: "tcp", options: []ccl.Option{ccl.WithTransport("tcp")}}
	twoHosts   = path{name: "hosts", joined: true, options: []ccl.Option{onHosts(0, 1, 0, 0, 1)}}
	asProduct  = path{name: "product", options: []ccl.Option{ccl.WithProduct("nvidia")}}
	paths      = []path{goroutines, shared, tcp, twoHosts}
)

func (p path) String() string { return p.name }

// onHosts has the ranks pose as being on these hosts, repeated as needed.
func onHosts(hosts ...int) ccl.Option {
	return func(s *config.Settings) {
		s.Host = func(rank int) string { return fmt.Sprint("host", hosts[rank%len(hosts)]) }
	}
}

var quiet = ccl.WithLogger(slog.New(slog.DiscardHandler))

// run calls fn on n ranks and returns the first error. A hang fails after a minute.
func (p path) run(n int, fn rankFunc, options ...ccl.Option) error {
	options = append(append([]ccl.Option{ccl.WithTimeout(time.Minute), quiet}, p.options...), options...)
	if !p.joined {
		return ccl.Run(context.Background(), n, fn, options...)
	}
	master, err := port.Reserve()
	if err != nil {
		return err
	}
	defer master.Release()
	var ranks errgroup.Group
	for rank := range n {
		ranks.Go(func() error {
			c, err := ccl.Join(context.Background(), master.Addr(), rank, n, options...)
			if err != nil {
				return err
			}
			defer c.Close()
			if err := fn(context.Background(), c); err != nil {
				return err
			}
			return c.Close()
		})
	}
	return ranks.Wait()
}

// outcomes returns what fn returned on each of n ranks. No rank closes before all have their outcome.
func (p path) outcomes(t *testing.T, n int, fn rankFunc, options ...ccl.Option) []error {
	t.Helper()
	errs, all := make([]error, n), newMeeting(n)
	require.NoError(t, p.run(n, func(ctx context.Context, c *ccl.Comm) error {
		defer all.attend() // also when a failed require ends the goroutine
		errs[c.Rank()] = fn(ctx, c)
		return nil
	}, options...))
	return errs
}

func onEach(t *testing.T, paths []path, test func(*testing.T, path)) {
	for _, p := range paths {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

// meeting is a barrier for one use that does not involve the code under test.
type meeting struct{ arrived, over chan struct{} }

func newMeeting(n int) *meeting { return &meeting{make(chan struct{}, n-1), make(chan struct{})} }

func (m *meeting) attend() {
	select {
	case m.arrived <- struct{}{}:
		<-m.over
	default:
		close(m.over)
	}
}

func floats(n int) ccl.Buffer { return ccl.Slice(make([]float32, n)) }

func peersOf(t *testing.T, err error) []int {
	t.Helper()
	var e *ccl.Error
	require.ErrorAs(t, err, &e)
	return e.Peers
}
