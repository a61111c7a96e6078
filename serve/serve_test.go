package serve_test

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/serve"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	le    = binary.LittleEndian
	quiet = ccl.WithLogger(slog.New(slog.DiscardHandler))
)

// ask makes a request for so many parts, of which part i is ranks*(seed+i).
func ask(seed, parts int) []byte {
	return le.AppendUint32(le.AppendUint32(nil, uint32(seed)), uint32(parts))
}

// counter is a model whose replies need every rank. live counts the requests for which it has state.
func counter(c *ccl.Comm, live *int) serve.Step {
	return func(ctx context.Context, active, ended []*serve.Request) error {
		*live -= len(ended)
		x := make([]int32, len(active))
		for i, r := range active {
			if r.State == nil {
				r.State, *live = 0, *live+1
			}
			done, _ := r.State.(int)
			x[i], r.State = int32(le.Uint32(r.Data))+int32(done), done+1
		}
		if err := c.AllReduce(ctx, ccl.Slice(x), ccl.Slice(x), ccl.Sum); err != nil {
			return err
		}
		for i, r := range active {
			if r.Reply(le.AppendUint32(nil, uint32(x[i]))); r.State == int(le.Uint32(r.Data[4:])) {
				r.Finish(nil)
			}
		}
		return nil
	}
}

// serving runs client beside a counter on rank 0, shuts down, and checks that nothing is left.
func serving(t testing.TB, job ccltest.Job, client func(context.Context, *serve.Server), opts ...serve.Option) {
	ccltest.Run(t, job, func(ctx context.Context, c *ccl.Comm) error {
		var live int
		var wg sync.WaitGroup
		defer wg.Wait()
		s := serve.New(c, counter(c, &live), opts...)
		wg.Go(func() {
			if c.Rank() == 0 {
				client(ctx, s)
			}
			assert.NoError(t, s.Shutdown(ctx))
		})
		if err := s.Run(ctx); err != nil {
			return err
		}
		assert.Zero(t, live)
		return c.Await(ctx, 0)
	})
}

func read(ctx context.Context, s *serve.Server, data []byte) (values []int, err error) {
	for part, err := range s.Call(ctx, data) {
		if err != nil {
			return values, err
		}
		values = append(values, int(le.Uint32(part)))
	}
	return values, nil
}

func heap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestManyClientsOfWhomAThirdHangUp(t *testing.T) {
	const clients, ranks, requests = 64, 2, 100_000
	serving(t, ccltest.Job{Ranks: ranks}, func(ctx context.Context, s *serve.Server) {
		var seeds atomic.Int64
		until := func(last int) int {
			var wg sync.WaitGroup
			for client := range clients {
				wg.Go(func() {
					for seed := int(seeds.Add(1)); seed <= last; seed = int(seeds.Add(1)) {
						if client%3 == 0 {
							hangUp(ctx, t, s, seed, ranks)
							continue
						}
						got, err := read(ctx, s, ask(seed, 3))
						if err != nil || len(got) != 3 || [3]int(got) != [3]int{ranks * seed, ranks * (seed + 1), ranks * (seed + 2)} {
							t.Errorf("request %d got %v and %v", seed, got, err)
							return
						}
					}
				})
			}
			wg.Wait()
			return heap()
		}
		early := until(requests / 10)
		assert.Less(t, until(requests)-early, 512<<10)
	}, serve.WithMaxActive(48))
}

// hangUp abandons an endless request before, at or after its first part.
func hangUp(ctx context.Context, t *testing.T, s *serve.Server, seed, ranks int) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if seed%3 == 0 {
		go cancel()
	}
	want := seed
	for part, err := range s.Call(ctx, ask(seed, 0)) {
		if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, serve.ErrTooSlow) || err == nil && int(le.Uint32(part)) != ranks*want {
			t.Errorf("request %d got %v and %v", seed, part, err)
		}
		if want++; seed%3 == 1 {
			return
		}
		cancel()
	}
}

func TestAnIdleServerOutlastsTheTimeout(t *testing.T) {
	t.Parallel()
	job := ccltest.Job{Ranks: 3, Product: "atlas-a2", Options: []ccl.Option{ccl.WithMode("AIV"), ccl.WithPolicy("strict"), ccl.WithTimeout(2 * time.Second)}}
	serving(t, job, func(ctx context.Context, s *serve.Server) {
		time.Sleep(2500 * time.Millisecond)
		got, err := read(ctx, s, ask(5, 2))
		assert.NoError(t, err)
		assert.Equal(t, []int{15, 18}, got)
	})
}

func TestSlowClientsHoldABoundedAmount(t *testing.T) {
	serving(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, s *serve.Server) {
		parts := 0
		var last error
		for _, last = range s.Call(ctx, ask(0, 0)) {
			if parts++; parts > 1 {
				continue
			}
			// This gets its turn only when the first has been ended.
			for range s.Call(ctx, ask(0, 1)) {
				_, err := read(ctx, s, ask(0, 1))
				assert.ErrorIs(t, err, serve.ErrBusy, "a finished call that is still being read counts")
			}
		}
		assert.ErrorIs(t, last, serve.ErrTooSlow)
		assert.InDelta(t, 101.5, parts, 0.5)
	}, serve.WithMaxActive(1), serve.WithMaxWaiting(1), serve.WithMaxUnread(100*36))
}

func TestShutdownDrainsUntilItsContextEnds(t *testing.T) {
	serving(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, s *serve.Server) {
		expired, cancel := context.WithCancel(ctx)
		cancel()
		var wg sync.WaitGroup
		defer wg.Wait()
		var last error
		for _, last = range s.Call(ctx, ask(0, 0)) {
			if expired == nil {
				continue
			}
			parts := 0
			for _, err := range s.Call(ctx, ask(0, 500)) {
				if parts++; assert.NoError(t, err) && parts == 1 {
					wg.Go(func() { assert.NoError(t, s.Shutdown(ctx)) })
				}
			}
			assert.Equal(t, 500, parts)
			assert.ErrorIs(t, s.Shutdown(expired), context.Canceled)
			_, err := read(ctx, s, ask(0, 1))
			assert.ErrorIs(t, err, serve.ErrClosed)
			expired = nil
		}
		assert.ErrorIs(t, last, serve.ErrClosed)
	}, serve.WithMaxUnread(1<<30))
}

func TestAFailureEndsRunAndTheCallsEverywhere(t *testing.T) {
	broke := errors.New("the model broke")
	for name, follower := range map[string]func(context.Context, *ccl.Comm) error{
		"step": func(ctx context.Context, c *ccl.Comm) error {
			return serve.New(c, func(context.Context, []*serve.Request, []*serve.Request) error { return broke }).Run(ctx)
		},
		"bad option": func(ctx context.Context, c *ccl.Comm) error {
			return serve.New(c, counter(c, new(int)), serve.WithMaxActive(0)).Run(ctx)
		},
		"panic": func(ctx context.Context, c *ccl.Comm) error {
			assert.Panics(t, func() {
				_ = serve.New(c, func(context.Context, []*serve.Request, []*serve.Request) error { panic(broke) }).Run(ctx)
			})
			return broke
		},
	} {
		errs, err := ccltest.Try(t.Context(), ccltest.Job{Ranks: 2, Options: []ccl.Option{quiet}}, func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 1 {
				return follower(ctx, c)
			}
			s := serve.New(c, counter(c, new(int)))
			go func() { assert.ErrorIs(t, s.Run(ctx), ccl.ErrPeer, name) }()
			_, err := read(ctx, s, ask(0, 1))
			assert.ErrorIs(t, s.Shutdown(ctx), ccl.ErrPeer, name)
			assert.ErrorIs(t, s.Run(ctx), ccl.ErrInvalid, name)
			return err
		})
		require.NoError(t, err)
		assert.ErrorIs(t, errs[0], ccl.ErrPeer, name)
		assert.Error(t, errs[1], name)
	}
}

func TestAnIdleServerSeesAFollowerGo(t *testing.T) {
	for _, faults := range [][]ccltest.Fault{nil, {{Rank: 1, Call: 1, Action: ccltest.Die}}} {
		errs, err := ccltest.Try(t.Context(), ccltest.Job{Ranks: 2, Faults: faults, Options: []ccl.Option{quiet}}, func(ctx context.Context, c *ccl.Comm) error {
			s := serve.New(c, counter(c, new(int)))
			if c.Rank() == 1 {
				_, err := read(ctx, s, nil)
				assert.ErrorIs(t, err, ccl.ErrInvalid)
				defer time.AfterFunc(500*time.Millisecond, func() { assert.NoError(t, c.Close()) }).Stop()
			}
			return s.Run(ctx)
		})
		require.NoError(t, err)
		assert.ErrorIs(t, errs[0], ccl.ErrPeer)
		assert.ErrorContains(t, errs[0], "rank 1")
	}
}

// A follower whose model fails to load closes its communicator, which by itself breaks nothing.
func TestAnIdleServerSeesAFollowerThatNeverRan(t *testing.T) {
	errs, err := ccltest.Try(t.Context(), ccltest.Job{Ranks: 2, Options: []ccl.Option{quiet}}, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == 1 {
			return c.Close()
		}
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		return serve.New(c, counter(c, new(int))).Run(ctx)
	})
	require.NoError(t, err)
	assert.ErrorIs(t, errs[0], ccl.ErrPeer)
}

func TestShutdownAfterRunGivesItsError(t *testing.T) {
	ccltest.Run(t, ccltest.Job{Ranks: 1}, func(ctx context.Context, c *ccl.Comm) error {
		s := serve.New(c, nil)
		failure := s.Run(ctx)
		ctx, cancel := context.WithCancel(ctx)
		cancel()
		for range 20 {
			assert.ErrorIs(t, s.Shutdown(ctx), failure)
		}
		return nil
	})
}

// BenchmarkStep reports how much longer a step of one all-reduce takes under a server than in a plain loop.
func BenchmarkStep(b *testing.B) {
	ccltest.Run(b, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		x, steps := ccl.Slice(make([]float32, 8)), 0
		step := func(ctx context.Context, active, _ []*serve.Request) error {
			if steps++; steps == b.N {
				active[0].Finish(nil)
			}
			return c.AllReduce(ctx, x, x, ccl.Sum)
		}
		start := time.Now()
		for range b.N {
			if err := step(ctx, []*serve.Request{{}}, nil); err != nil {
				return err
			}
		}
		plain, s := time.Since(start), serve.New(c, step)
		if steps = 0; c.Rank() == 0 {
			go func() {
				_, err := read(ctx, s, nil)
				assert.NoError(b, errors.Join(err, s.Shutdown(ctx)))
			}()
			defer func() { b.ReportMetric(float64(time.Since(start)-2*plain)/float64(b.N), "added-ns/step") }()
		}
		return s.Run(ctx)
	})
}
