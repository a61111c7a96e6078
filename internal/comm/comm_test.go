package comm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/test/simulator"
)

// scripted is an accelerator whose Conns leave Submit, Wait and Abort to a test.
type scripted struct {
	simulator.Accelerator
	submit func(ctx context.Context, cfg hal.Config, ops []hal.Op) error
	wait   func(ctx context.Context, rank int) error
	abort  func(rank int)
}

type scriptedConn struct {
	*scripted
	cfg hal.Config
}

func (s *scripted) Open(_ context.Context, cfg hal.Config) (hal.Conn, error) {
	return scriptedConn{s, cfg}, nil
}

func (s *scripted) OpenDevice(settings hal.Settings, ordinal int) (hal.Device, error) {
	d, err := s.Accelerator.OpenDevice(settings, ordinal)
	return checkedDevice{d}, err
}

const badStream = 2

type checkedDevice struct{ hal.Device }

func (checkedDevice) CheckStream(s hal.Stream) error {
	if s == badStream {
		return hal.ErrInvalid
	}
	return nil
}

func (scriptedConn) Features() hal.Features                     { return hal.Features{Streams: true} }
func (scriptedConn) Has(hal.Kind, hal.DType, hal.ReduceOp) bool { return true }
func (scriptedConn) Close() error                               { return nil }

func (c scriptedConn) Submit(ctx context.Context, _ hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	if c.submit == nil {
		return 0, nil
	}
	return 0, c.submit(ctx, c.cfg, ops)
}

func (c scriptedConn) Wait(ctx context.Context, _ hal.Ticket) error {
	if c.wait == nil {
		return nil
	}
	return c.wait(ctx, c.cfg.Group.Rank())
}

func (c scriptedConn) Abort() error {
	if c.abort != nil {
		c.abort(c.cfg.Group.Rank())
	}
	return nil
}

// run returns what fn returned on each of n ranks of a scripted backend, and then closes them.
// Time passes only when all are waiting.
func run(t *testing.T, n int, script func() *scripted, fn func(c *Comm) error) (errs []error) {
	synctest.Test(t, func(t *testing.T) {
		backend := script()
		backend.Accelerator = simulator.New(simulator.Library{})
		settings, err := config.Load(func(string) string { return "" }, func(s *config.Settings) {
			s.Instance, s.Logger = backend, slog.New(slog.DiscardHandler)
		})
		require.NoError(t, err)
		setup, err := Prepare(settings)
		require.NoError(t, err)
		configs := make([]control.Config, n)
		for rank := range configs {
			configs[rank] = setup.ControlConfig(rank, "")
		}
		groups, err := control.Local(configs)
		require.NoError(t, err)

		errs = make([]error, n)
		var ranks, returned sync.WaitGroup
		returned.Add(n)
		for rank, g := range groups {
			ranks.Go(func() {
				c, err := setup.Connect(t.Context(), g)
				if assert.NoError(t, err) {
					errs[rank] = fn(c)
					defer func() { assert.NoError(t, c.CloseAll()) }()
				}
				returned.Done()
				returned.Wait()
			})
		}
		ranks.Wait()
	})
	return errs
}

var barrier = []call.Request{{Kind: hal.Barrier}}

func allReduces(t *testing.T, c *Comm, n int) (requests []call.Request) {
	for range n {
		addr, err := c.Alloc(4, hal.Float32)
		assert.NoError(t, err)
		b := call.DeviceBuffer(addr, 4, hal.Float32)
		requests = append(requests, call.Request{Kind: hal.AllReduce, Reduce: hal.Sum, Dst: b, Src: b})
	}
	return requests
}

// stuckKernels wait until any rank aborts, and then complete as if all were well. Rank 1 is slow to notice its context.
func stuckKernels() *scripted {
	aborted := make(chan struct{})
	abort := sync.OnceFunc(func() { close(aborted) })
	return &scripted{abort: func(int) { abort() }, wait: func(ctx context.Context, rank int) error {
		if rank == 1 {
			ctx = context.WithoutCancel(ctx)
		}
		select {
		case <-aborted:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}}
}

func TestAnAbortNeverLetsAPeerSucceed(t *testing.T) {
	faults := map[string]func(c *Comm, cancel func()){
		"dies":    func(c *Comm, cancel func()) { c.group.Kill(); cancel() },
		"cancels": func(_ *Comm, cancel func()) { cancel() },
		"closes":  func(c *Comm, _ func()) { assert.NoError(t, c.Close()) },
		"aborts":  func(c *Comm, _ func()) { c.Abort(errors.New("why")) },
	}
	for name, fault := range faults {
		for _, victim := range []int{0, 3} {
			t.Run(fmt.Sprint("rank ", victim, " ", name), func(t *testing.T) {
				script := func() *scripted {
					s := stuckKernels()
					abort := s.abort
					s.abort = func(rank int) {
						if rank != victim || name != "dies" {
							abort(rank)
						}
					}
					return s
				}
				for rank, err := range run(t, 4, script, func(c *Comm) error {
					ctx, cancel := context.WithCancel(context.Background())
					defer cancel()
					if c.Rank() == victim {
						time.AfterFunc(time.Millisecond, func() { fault(c, cancel) })
					}
					return c.Do(ctx, allReduces(t, c, 1), Use{})
				}) {
					require.Error(t, err, "rank %d", rank)
					if blamed, ok := errors.AsType[*hal.PeerError](err); rank != victim && assert.True(t, ok) {
						assert.Equal(t, []int{victim}, blamed.Peers, "rank %d: %v", rank, err)
					}
				}
			})
		}
	}
}

func TestABackendThatAbortsByItselfWaitsForThePeers(t *testing.T) {
	script := func() *scripted {
		s := stuckKernels()
		s.submit = func(_ context.Context, cfg hal.Config, _ []hal.Op) error {
			if cfg.Group.Rank() != 2 {
				return nil
			}
			time.Sleep(time.Millisecond)
			cfg.Break(hal.ErrBackend)
			s.abort(2)
			time.Sleep(time.Second)
			return hal.ErrBackend
		}
		return s
	}
	errs := run(t, 3, script, func(c *Comm) error { return c.Do(context.Background(), allReduces(t, c, 1), Use{}) })
	assert.ErrorIs(t, errs[0], hal.ErrPeer)
	assert.ErrorIs(t, errs[1], hal.ErrPeer)
	assert.ErrorIs(t, errs[2], hal.ErrBackend)
}

// connecting blocks in Submit until both ranks have come, as a library does in its first call.
func connecting() *scripted {
	meet := make(chan struct{})
	return &scripted{submit: func(ctx context.Context, _ hal.Config, _ []hal.Op) error {
		select {
		case meet <- struct{}{}:
		case <-meet:
		case <-ctx.Done():
		}
		return ctx.Err()
	}}
}

func enqueue(c *Comm, stream hal.Stream, requests []call.Request) error {
	var work Work
	if err := c.Enqueue(context.Background(), stream, requests, Use{}, &work); err != nil {
		return err
	}
	return work.Wait()
}

func TestEnqueueComparesWhileItSubmits(t *testing.T) {
	for _, matching := range []bool{true, false} {
		for _, err := range run(t, 2, connecting, func(c *Comm) error {
			defer func(began time.Time) { assert.Less(t, time.Since(began), time.Second) }(time.Now())
			switch {
			case c.Rank() == 0:
				return enqueue(c, 0, allReduces(t, c, 1))
			case matching:
				return c.Do(context.Background(), allReduces(t, c, 1), Use{})
			}
			return c.Do(context.Background(), barrier, Use{})
		}) {
			if matching {
				assert.NoError(t, err)
			} else {
				assert.ErrorIs(t, err, hal.ErrMismatch)
			}
		}
	}
}

func TestARefusedStreamLeavesTheCommunicatorUsable(t *testing.T) {
	for _, err := range run(t, 2, connecting, func(c *Comm) error {
		requests := allReduces(t, c, 1)
		assert.ErrorIs(t, enqueue(c, badStream, requests), hal.ErrInvalid)
		return enqueue(c, 0, requests)
	}) {
		assert.NoError(t, err)
	}
}

func TestABatchIsOneSubmitIfAllRanksBatchAlike(t *testing.T) {
	for alike, want := range map[bool]int64{true: 1, false: 8} {
		var submits atomic.Int64
		counting := func() *scripted {
			return &scripted{submit: func(_ context.Context, cfg hal.Config, _ []hal.Op) error {
				submits.Add(int64(1 - cfg.Group.Rank()))
				return nil
			}}
		}
		assert.NoError(t, errors.Join(run(t, 2, counting, func(c *Comm) (err error) {
			requests := allReduces(t, c, 8)
			if alike || c.Rank() == 0 {
				return c.Do(context.Background(), requests, Use{})
			}
			for i := range requests {
				err = errors.Join(err, c.Do(context.Background(), requests[i:i+1], Use{}))
			}
			return err
		})...))
		assert.Equal(t, want, submits.Load())
	}
}

func TestSplitTakesANameAndABufferSize(t *testing.T) {
	option := func(name, value string) []func(*config.Settings) {
		return []func(*config.Settings){func(s *config.Settings) { s.Override(name, value) }}
	}
	for _, err := range run(t, 2, func() *scripted { return new(scripted) }, func(c *Comm) error {
		ctx := context.Background()
		_, err := c.Split(ctx, 0, 0, option("GOCCL_TIMEOUT", "1s"))
		assert.ErrorIs(t, err, hal.ErrInvalid)
		child, err := c.Split(ctx, 0, 0, append(option("GOCCL_NAME", "rows"), option("GOCCL_BUFFER_SIZE", "16M")...))
		if assert.NoError(t, err) {
			assert.Regexp(t, `^rows-\w+$`, child.config().Name)
			assert.Equal(t, []int{0, 16 << 20}, []int{c.config().BufferSize, child.config().BufferSize})
		}
		_, err = c.Split(ctx, 0, 0, option("GOCCL_NAME", fmt.Sprint(c.Rank())))
		return err
	}) {
		assert.ErrorIs(t, err, hal.ErrMismatch)
	}
}

// The cost of a call must not grow with the number of others, so nothing is kept for each that has ended.
func TestEndedCallsLeaveFewWatches(t *testing.T) {
	run(t, 1, func() *scripted { return new(scripted) }, func(c *Comm) error {
		works := make([]Work, 100)
		for i := range works {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			c.Start(ctx, barrier, Use{}, &works[i])
		}
		assert.NoError(t, works[len(works)-1].Wait())
		assert.Len(t, c.contexts.all, maxKept)
		return nil
	})
}
