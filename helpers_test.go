package ccl_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/launch/port"
)

var large = flag.Bool("large", false, "run the heavy sizes on every path, and buffers past 2^31 elements, which need 5 GiB")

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

// run calls fn on n ranks and returns the first error, which ends the context of the others. A hang fails after a minute.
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
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	var ranks sync.WaitGroup
	for rank := range n {
		ranks.Go(func() {
			c, err := ccl.Join(ctx, master.Addr(), rank, n, options...)
			defer func() {
				if err != nil {
					fail(err)
				}
				if err := c.Close(); err != nil {
					fail(err)
				}
			}()
			if err == nil {
				err = fmt.Errorf("rank %d: the rank's goroutine exited", rank) // if fn does not return
				err = fn(ctx, c)
			}
		})
	}
	ranks.Wait()
	return context.Cause(ctx)
}

// outcomes returns what fn returned on each of n ranks. No rank closes before all have their outcome.
func (p path) outcomes(t *testing.T, n int, fn rankFunc, options ...ccl.Option) []error {
	t.Helper()
	errs, all := make([]error, n), newBarrier(n)
	require.NoError(t, p.run(n, func(ctx context.Context, c *ccl.Comm) error {
		errs[c.Rank()] = fn(ctx, c)
		all.wait(ctx)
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

// barrier is for one use, and does not involve the code under test.
type barrier struct {
	missing atomic.Int64
	open    chan struct{}
}

func newBarrier(n int) *barrier {
	b := &barrier{open: make(chan struct{})}
	b.missing.Store(int64(n))
	return b
}

// wait returns when all have called it, or when ctx ends.
func (b *barrier) wait(ctx context.Context) {
	if b.missing.Add(-1) == 0 {
		close(b.open)
	}
	select {
	case <-b.open:
	case <-ctx.Done():
	}
}

// A rank that ends as a failed require would must fail its test, not hang it.
func TestARankThatExitsOpensTheBarrier(t *testing.T) {
	for _, p := range []path{goroutines, shared} {
		both := newBarrier(2)
		assert.ErrorContains(t, p.run(2, func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 1 {
				runtime.Goexit()
			}
			both.wait(ctx)
			return nil
		}), "goroutine exited")
	}
}

func floats(n int) ccl.Buffer { return ccl.Slice(make([]float32, n)) }

func peersOf(t *testing.T, err error) []int {
	t.Helper()
	var e *ccl.Error
	if !assert.ErrorAs(t, err, &e) {
		return nil
	}
	return e.Peers
}
