package ccl_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
)

var everywhere = append([]path{asProduct}, paths...)

// pick returns b on rank 2 and a on the others.
func pick[T int | ccl.ReduceOp | ccl.Buffer | []int](c *ccl.Comm, a, b T) T {
	if c.Rank() == 2 {
		return b
	}
	return a
}

func TestEveryRankLearnsOfAMismatch(t *testing.T) {
	cases := map[string]struct {
		call  rankFunc
		shows []string
	}{
		"count": {func(ctx context.Context, c *ccl.Comm) error {
			n := pick(c, 2, 300_000)
			return c.AllReduce(ctx, floats(n), floats(n), ccl.Sum)
		}, []string{"(2 float32", "(300000 float32"}},
		"type": {func(ctx context.Context, c *ccl.Comm) error {
			return c.Broadcast(ctx, pick(c, floats(4), ccl.Slice(make([]int32, 4))), 0)
		}, []string{"float32", "int32"}},
		"reduction": {func(ctx context.Context, c *ccl.Comm) error {
			return c.AllReduce(ctx, floats(0), floats(0), pick(c, ccl.Sum, ccl.Avg))
		}, []string{"sum", "avg"}},
		"root": {func(ctx context.Context, c *ccl.Comm) error {
			return c.Broadcast(ctx, floats(4), pick(c, 0, 1))
		}, []string{"root 0", "root 1"}},
		"collective": {func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 2 {
				return c.Barrier(ctx)
			}
			_, err := c.Split(ctx, 0, 0)
			return err
		}, []string{"Barrier", "Split"}},
		"counts": {func(ctx context.Context, c *ccl.Comm) error {
			counts := pick(c, []int{1, 2, 3}, []int{2, 1, 3})
			return c.AllGatherV(ctx, floats(6), floats(counts[c.Rank()]), counts)
		}, []string{"[1 2 3]", "[2 1 3]"}},
		"pair of counts": {func(ctx context.Context, c *ccl.Comm) error {
			return c.AllToAllV(ctx, floats(pick(c, 3, 4)), floats(3), pick(c, []int{1, 1, 1}, []int{2, 1, 1}), []int{1, 1, 1})
		}, []string{"rank 0 sends 1 elements to rank 2, which expects 2"}},
		"refused on one rank": {func(ctx context.Context, c *ccl.Comm) error {
			if err := c.Broadcast(ctx, floats(1), pick(c, 0, 9)); !errors.Is(err, ccl.ErrInvalid) {
				return err
			}
			return c.Broadcast(ctx, floats(1), 0)
		}, []string{"refused"}},
		"message length": {func(ctx context.Context, c *ccl.Comm) error {
			var b ccl.Batch
			b.Send(floats(5), (c.Rank()+1)%3)
			b.Recv(floats(pick(c, 5, 6)), (c.Rank()+2)%3)
			b.Barrier()
			return c.Do(ctx, &b)
		}, []string{"Send(5", "Recv(6"}},
		"send against collective": {func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 2 {
				return c.Send(ctx, floats(1), 0)
			}
			return c.Barrier(ctx)
		}, []string{"Send", "Barrier"}},
		"both send first": {func(ctx context.Context, c *ccl.Comm) error {
			return c.Send(ctx, floats(1), pick(c, 2, 0))
		}, []string{"one Batch"}},
	}
	for name, mismatch := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, p := range everywhere {
				for rank, err := range p.outcomes(t, 3, func(ctx context.Context, c *ccl.Comm) error {
					err := mismatch.call(ctx, c)
					later := c.Barrier(ctx)
					assert.ErrorIs(t, later, ccl.ErrAborted)
					assert.ErrorIs(t, later, ccl.ErrMismatch)
					return err
				}) {
					require.ErrorIs(t, err, ccl.ErrMismatch, "%v, rank %d", p, rank)
					for _, text := range mismatch.shows {
						assert.ErrorContains(t, err, text, p)
					}
				}
			}
		})
	}
}

// Two goroutines that collide on one rank may well take turns on another.
func TestCollidingCallCountsInTheSequence(t *testing.T) {
	collided := make(chan struct{})
	for _, err := range goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == 1 {
			<-collided
			assert.NoError(t, c.Barrier(ctx))
			return c.Barrier(ctx)
		}
		first := make(chan error)
		go func() { first <- c.Barrier(ctx) }()
		awaitRunning(t, c)
		assert.ErrorIs(t, c.Barrier(ctx), ccl.ErrInvalid)
		close(collided)
		assert.NoError(t, <-first)
		return c.Barrier(ctx)
	}) {
		require.ErrorIs(t, err, ccl.ErrMismatch)
	}
}

func TestTimeoutNamesTheLateRank(t *testing.T) {
	onEach(t, everywhere, func(t *testing.T, p path) {
		gaveUp := make(chan struct{})
		errs := p.outcomes(t, 3, func(ctx context.Context, c *ccl.Comm) error {
			assert.NoError(t, c.Broadcast(ctx, floats(3), 1))
			switch c.Rank() {
			case 0:
				ctx, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				return c.Barrier(ctx)
			case 2:
				<-gaveUp
				return errors.Join(c.Barrier(ctx), c.Barrier(ctx)) // the first may still complete
			}
			defer close(gaveUp)
			return c.Barrier(ctx)
		})
		require.ErrorIs(t, errs[0], context.DeadlineExceeded)
		assert.Equal(t, []int{2}, peersOf(t, errs[0]))
		require.ErrorContains(t, errs[0], "rank 2 had not entered Barrier (collective 2): rank 2 last called Broadcast(3 float32, root 1)")
		for _, err := range errs[1:] {
			require.ErrorIs(t, err, ccl.ErrPeer)
			require.NotErrorIs(t, err, context.DeadlineExceeded)
		}
		assert.Equal(t, []int{2}, peersOf(t, errs[1]), "rank 0 was on time")
		assert.Equal(t, []int{0}, peersOf(t, errs[2]))
	})
}

// A rank that has given up and closed, by the time another asks where it is, was not late.
func TestRanksThatGiveUpTogetherBlameOnlyTheLateOne(t *testing.T) {
	onEach(t, paths, func(t *testing.T, p path) {
		for round := range 16 {
			const n = 6
			late, ready := round%2*2, newBarrier(n)
			var waiting sync.WaitGroup
			waiting.Add(n - 1)
			shared, cancel := context.WithCancel(t.Context())
			require.NoError(t, p.run(n, func(ctx context.Context, c *ccl.Comm) error {
				if c.Rank() == late {
					ready.wait(ctx)
					cancel()
					waiting.Wait()
					return nil
				}
				defer waiting.Done()
				var b ccl.Batch
				b.Barrier()
				work := c.Start(shared, &b)
				awaitRunning(t, c)
				ready.wait(ctx)
				if err := work.Wait(); errors.Is(err, context.Canceled) {
					assert.Equal(t, []int{late}, peersOf(t, err), err)
				} else {
					assert.ErrorIs(t, err, ccl.ErrPeer)
				}
				return c.Close()
			}))
			cancel()
		}
	})
}

// awaitRunning returns once a call has begun on c.
func awaitRunning(t *testing.T, c *ccl.Comm) {
	t.Helper()
	assert.Eventually(t, func() bool {
		var text strings.Builder
		return c.WriteTrace(&text) == nil && strings.Contains(text.String(), `"running"`)
	}, time.Minute, time.Millisecond)
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func TestSlowCallIsLoggedBeforeTheTimeout(t *testing.T) {
	t.Parallel()
	var log lockedBuffer
	errs := goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == 1 {
			return nil
		}
		return c.Recv(ctx, floats(1), 1)
	}, ccl.WithTimeout(2*time.Second), ccl.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	require.ErrorIs(t, errs[0], context.DeadlineExceeded)
	require.ErrorContains(t, errs[0], "GOCCL_TIMEOUT")
	assert.Equal(t, []int{1}, peersOf(t, errs[0]))
	assert.Contains(t, log.String(), "slow call")
	assert.Contains(t, log.String(), "rank 1 had not entered its side of Recv")
}

func TestContextThatHasEndedBreaks(t *testing.T) {
	errs := goroutines.outcomes(t, 1, func(ctx context.Context, c *ccl.Comm) error {
		for range 20 { // a context that ends after its call does nothing
			ctx, cancel := context.WithCancel(ctx)
			assert.NoError(t, c.Barrier(ctx))
			cancel()
		}
		ended, cancel := context.WithCancel(ctx)
		cancel()
		assert.ErrorIs(t, c.Barrier(ended), context.Canceled)
		return c.Barrier(ctx)
	})
	require.ErrorIs(t, errs[0], ccl.ErrAborted)
	require.ErrorIs(t, errs[0], context.Canceled)
}

// Under the race detector, this fails if a peer still reads a buffer after its owner's call has returned.
func TestMemoryIsLeftAloneAfterCancelling(t *testing.T) {
	onEach(t, paths, func(t *testing.T, p path) {
		for round := range 5 {
			for _, err := range p.outcomes(t, 3, func(ctx context.Context, c *ccl.Comm) error {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				if c.Rank() == round%3 {
					defer time.AfterFunc(time.Duration(round+1)*2*time.Millisecond, cancel).Stop()
				}
				src, dst := make([]int32, 1<<19), make([]int32, 1<<19)
				defer func() {
					for i := range src {
						src[i], dst[i] = 1, 1
					}
				}()
				for {
					if err := c.AllReduce(ctx, ccl.Slice(dst), ccl.Slice(src), ccl.Max); err != nil {
						return err
					}
					if !assert.Zero(t, dst[0]+dst[len(dst)-1]) {
						return assert.AnError
					}
				}
			}) {
				require.True(t, errors.Is(err, context.Canceled) || errors.Is(err, ccl.ErrPeer), "%v", err)
			}
		}
	})
}

func TestCloseEndsOutstandingWork(t *testing.T) {
	onEach(t, everywhere, func(t *testing.T, p path) {
		closed := make(chan struct{})
		errs := p.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 1 {
				<-closed
				return c.Recv(ctx, floats(1), 0)
			}
			defer close(closed)
			var b ccl.Batch
			b.Barrier()
			first, second := c.Start(ctx, &b), c.Start(ctx, &b)
			calls := make(chan error)
			for range 2 {
				go func() { calls <- c.Barrier(ctx) }()
			}
			assert.ErrorContains(t, <-calls, "another goroutine")
			assert.NoError(t, c.Close())
			assert.NoError(t, c.Close())
			<-second.Done()
			for _, err := range []error{first.Wait(), second.Wait(), <-calls, c.Barrier(ctx), c.Start(ctx, &b).Wait()} {
				assert.ErrorIs(t, err, ccl.ErrAborted)
			}
			return nil
		})
		// Rank 0's Barrier may arrive before the news that it has closed.
		require.True(t, errors.Is(errs[1], ccl.ErrPeer) || errors.Is(errs[1], ccl.ErrMismatch), "%v", errs[1])
		assert.Equal(t, []int{0}, peersOf(t, errs[1]))
	})
}

func TestCloseFailsNothingThatWasCompleted(t *testing.T) {
	onEach(t, everywhere, func(t *testing.T, p path) {
		for range 10 {
			require.NoError(t, p.run(4, func(ctx context.Context, c *ccl.Comm) error {
				if err := c.Broadcast(ctx, floats(200_000), 0); err != nil || c.Rank() < 2 {
					return err
				}
				// The others have no need of the two that have left.
				if c.Rank() == 2 {
					return c.Send(ctx, floats(200_000), 3)
				}
				return c.Recv(ctx, floats(200_000), 2)
			}))
		}
	})
}

// Rank 1 is done with the Split at once and finds rank 0 gone, while the others are still connecting.
func TestCloseFailsNothingThroughAFasterRank(t *testing.T) {
	onEach(t, everywhere, func(t *testing.T, p path) {
		for range 5 {
			require.NoError(t, p.run(6, func(ctx context.Context, c *ccl.Comm) error {
				child, err := c.Split(ctx, min(c.Rank()-2, 0), 0)
				if err != nil || c.Rank() == 0 {
					return err
				}
				if err := c.Barrier(ctx); assert.ErrorIs(t, err, ccl.ErrPeer) {
					assert.Equal(t, []int{0}, peersOf(t, err))
				}
				return child.Close()
			}))
		}
	})
}

// Rank 0 has closed, rank 1 fails, and each of the others waits for the one before it, which alone can tell it why.
func TestAFailureTravelsDownAChainWithoutRankZero(t *testing.T) {
	for name, fault := range map[string]error{"dies": config.ErrDie, "fails": ccl.ErrBackend} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEach(t, everywhere, func(t *testing.T, p path) {
				const n = 5
				zeroGone, over := newBarrier(n), newBarrier(n)
				require.NoError(t, p.run(n, func(ctx context.Context, c *ccl.Comm) error {
					defer over.wait(ctx) // so nobody learns anything from a Close
					if c.Rank() == 0 {
						defer zeroGone.wait(ctx)
						return c.Close()
					}
					zeroGone.wait(ctx)
					if c.Rank() == 1 {
						assert.Error(t, c.Send(ctx, floats(1), 2))
					} else if err := c.Recv(ctx, floats(1), c.Rank()-1); assert.ErrorIs(t, err, ccl.ErrPeer) {
						assert.Equal(t, []int{1}, peersOf(t, err), "%v", err)
					}
					return nil
				}, func(s *config.Settings) {
					s.Intercept = func(_ context.Context, rank int, _ []hal.Op) error {
						if rank == 1 {
							return fault
						}
						return nil
					}
				}))
			})
		})
	}
}

func TestRunReturnsTheFirstCause(t *testing.T) {
	cause := errors.New("the cause")
	released := make(chan error, 1)
	err := goroutines.run(4, func(ctx context.Context, c *ccl.Comm) error {
		switch c.Rank() {
		case 0:
			<-ctx.Done()
			return ctx.Err()
		case 1:
			assert.NoError(t, c.Close())
			<-ctx.Done() // the echo comes first
			return cause
		case 2:
			released <- c.Barrier(ctx)
			return nil
		}
		return c.Barrier(ctx)
	})
	require.Same(t, cause, err)
	assert.Equal(t, []int{1}, peersOf(t, <-released))
}

func TestRunSeesThroughARewordedEcho(t *testing.T) {
	cause := errors.New("the cause")
	require.Same(t, cause, goroutines.run(3, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() != 1 {
			return errors.New("step 1: " + c.Barrier(ctx).Error())
		}
		assert.NoError(t, c.Close())
		<-ctx.Done() // an echo comes first
		return cause
	}))
}

func TestRunSurvivesPanicAndGoexit(t *testing.T) {
	with := func(quit func()) error {
		return goroutines.run(3, func(ctx context.Context, c *ccl.Comm) error {
			child, err := c.Split(ctx, 0, 0)
			if err != nil {
				return err
			}
			if c.Rank() == 1 {
				quit()
			}
			return child.Barrier(context.WithoutCancel(ctx))
		})
	}
	require.PanicsWithValue(t, "boom", func() { _ = with(func() { panic("boom") }) })
	require.ErrorContains(t, with(runtime.Goexit), "rank 1: communicator aborted: the rank's goroutine exited")
}

func TestShrink(t *testing.T) {
	onEach(t, everywhere, func(t *testing.T, p path) {
		require.NoError(t, p.run(4, func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 2 {
				return nil
			}
			kept, err := c.Alloc(1, ccl.Int32)
			assert.NoError(t, err)
			assert.ErrorIs(t, c.Barrier(ctx), ccl.ErrPeer)
			ranks := []int32{int32(c.Rank())}
			assert.NoError(t, c.Copy(ctx, kept, ccl.Slice(ranks)))

			next, old, err := c.Shrink(ctx)
			assert.NoError(t, err)
			defer next.Close()
			assert.NoError(t, c.Close())
			assert.Equal(t, []int{0, 1, 3}, old)
			ranks = make([]int32, 3)
			assert.NoError(t, next.AllGather(ctx, ccl.Slice(ranks), kept))
			assert.Equal(t, []int32{0, 1, 3}, ranks)
			return nil
		}))
	})
}

func TestShrinkEndsWorkThatAwaitsALeftOutRank(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 1 {
				return nil
			}
			var b ccl.Batch
			b.Barrier()
			stuck := c.Start(ctx, &b)
			brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			next, _, err := c.Shrink(brief)
			assert.NoError(t, err)
			assert.NoError(t, next.Barrier(ctx))
			assert.ErrorIs(t, stuck.Wait(), ccl.ErrAborted)
			return nil
		})
	})
}

func TestOneShrinkAtATime(t *testing.T) {
	refused := make(chan struct{})
	require.NoError(t, goroutines.run(2, func(ctx context.Context, c *ccl.Comm) error {
		calls := make(chan error, 2)
		shrink := func() {
			_, _, err := c.Shrink(ctx)
			calls <- err
		}
		if c.Rank() == 0 {
			go shrink()
			go shrink()
			assert.ErrorContains(t, <-calls, "another goroutine")
			close(refused)
		} else {
			<-refused
			shrink()
		}
		return <-calls
	}))
}

func TestCloseEndsShrink(t *testing.T) {
	errs := goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == 0 {
			return nil
		}
		time.AfterFunc(20*time.Millisecond, func() { _ = c.Close() })
		_, _, err := c.Shrink(ctx)
		return err
	})
	require.ErrorIs(t, errs[1], ccl.ErrAborted)
}

func TestTimeoutFollowsSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errs := goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 1 {
				return nil
			}
			return c.Barrier(ctx)
		}, ccl.WithTimeout(time.Hour))
		require.ErrorIs(t, errs[0], context.DeadlineExceeded)
		assert.Equal(t, []int{1}, peersOf(t, errs[0]))
	})
}
