package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
)

func TestOneLateRankAmongManyIsNamedAloneByAll(t *testing.T) {
	n := 1024
	if testing.Short() || raceDetector {
		n = 256
	}
	const late = 7
	entered := newBarrier(n)
	for rank, err := range goroutines.outcomes(t, n, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == late {
			entered.wait(ctx)
			return nil
		}
		ctx, expire := context.WithCancelCause(ctx)
		var b ccl.Batch
		b.Barrier()
		work := c.Start(timedOut{ctx}, &b)
		awaitRunning(t, c)
		entered.wait(ctx)
		time.AfterFunc(time.Duration(c.Rank())*100*time.Microsecond, func() { expire(context.DeadlineExceeded) })
		return work.Wait()
	}) {
		if rank != late {
			require.Equal(t, []int{late}, peersOf(t, err), "rank %d: %v", rank, err)
		}
	}
}

// timedOut is a context whose cancelling counts as its deadline passing, so a test chooses the moment.
type timedOut struct{ context.Context }

func (c timedOut) Err() error { return context.Cause(c.Context) }

func TestACycleOfAnyLengthIsAMismatch(t *testing.T) {
	for _, n := range []int{3, 5, 200} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			for _, err := range goroutines.outcomes(t, n, func(ctx context.Context, c *ccl.Comm) error {
				if c.Rank() == 1 {
					time.Sleep(30 * time.Second) // the cycle closes late
				}
				return c.Send(ctx, floats(4), (c.Rank()+1)%n)
			}) {
				require.ErrorIs(t, err, ccl.ErrMismatch)
				require.ErrorContains(t, err, fmt.Sprint(n, " ranks are each waiting for the next"))
				require.ErrorContains(t, err, "rank 2 is in Send(4 float32, to rank "+fmt.Sprint(3%n))
			}
			assert.Less(t, time.Since(began), 35*time.Second)
		})
	}
}

// grid splits four ranks into rows and columns.
func grid(ctx context.Context, c *ccl.Comm) (row, column *ccl.Comm, err error) {
	if row, err = c.Split(ctx, c.Rank()/2, 0); err != nil {
		return nil, nil, err
	}
	column, err = c.Split(ctx, c.Rank()%2, 0)
	return row, column, err
}

func TestACycleAcrossCommunicatorsIsAMismatch(t *testing.T) {
	onEach(t, []path{goroutines, shared, asProduct}, func(t *testing.T, p path) {
		for _, err := range p.outcomes(t, 4, func(ctx context.Context, c *ccl.Comm) error {
			first, second, err := grid(ctx, c)
			if err != nil {
				return err
			}
			defer first.Close()
			defer second.Close()
			if err := c.Close(); err != nil {
				return err
			}
			if c.Rank() == 0 || c.Rank() == 3 {
				first = second
			}
			return first.Barrier(ctx)
		}) {
			assert.ErrorIs(t, err, ccl.ErrMismatch)
			assert.ErrorContains(t, err, "world rank 3 is in Barrier (collective 1) and waits for world rank 1")
			assert.ErrorContains(t, err, "in the same order")
		}
	})
}

// Rank 2's message is matched, but rank 0 waits for rank 1, whose batch waits for what rank 2 does next.
func TestACycleThroughAChainOfBatchesIsAMismatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, err := range asProduct.outcomes(t, 4, func(ctx context.Context, c *ccl.Comm) error {
			var first, second ccl.Batch
			switch c.Rank() {
			case 0:
				first.Send(floats(1), 1)
				first.Send(floats(1), 2)
			case 1:
				first.Recv(floats(1), 0)
				first.Recv(floats(1), 3)
			case 2:
				first.Recv(floats(1), 0)
				second.Send(floats(1), 3)
			case 3:
				first.Recv(floats(1), 2)
				second.Send(floats(1), 1)
			}
			return errors.Join(c.Do(ctx, &first), c.Do(ctx, &second))
		}) {
			assert.ErrorContains(t, err, "4 ranks are each waiting for the next")
		}
	})
}

// A batch's messages come before its collectives, whatever the order of the list.
func TestACycleThroughABatchsCollectiveIsAMismatch(t *testing.T) {
	onEach(t, []path{goroutines, asProduct}, func(t *testing.T, p path) {
		for _, err := range p.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 1 {
				return errors.Join(c.Barrier(ctx), c.Send(ctx, floats(1), 0))
			}
			var b ccl.Batch
			b.Barrier()
			b.Recv(floats(1), 1)
			return c.Do(ctx, &b)
		}, ccl.WithTimeout(20*time.Second)) {
			assert.ErrorIs(t, err, ccl.ErrMismatch)
		}
	})
}

func TestASlowChainIsNoCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, goroutines.run(4, func(ctx context.Context, c *ccl.Comm) error {
			row, column, err := grid(ctx, c)
			if err != nil {
				return err
			}
			if c.Rank() == 3 {
				time.Sleep(20 * time.Second)
			}
			return errors.Join(row.Barrier(ctx), column.Barrier(ctx), c.Barrier(ctx))
		}))
	})
}

// Ranks 0 and 1 each wait for a message from the late rank 2, and so neither has entered its batch's collective.
func TestABatchThatAwaitsAMessageDoesNotYetAwaitItsCollective(t *testing.T) {
	job := func(lateness time.Duration) func(context.Context, *ccl.Comm) error {
		return func(ctx context.Context, c *ccl.Comm) error {
			var b ccl.Batch
			if c.Rank() == 2 {
				time.Sleep(lateness)
				b.Send(ccl.Slice([]int32{1}), 0)
				b.Send(ccl.Slice([]int32{1}), 1)
			} else {
				b.Recv(ccl.Slice([]int32{0}), 2)
			}
			b.Barrier()
			return c.Do(ccl.LimitCalls(ctx, time.Minute), &b)
		}
	}
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, goroutines.run(3, job(20*time.Second)))
		for _, err := range goroutines.outcomes(t, 3, job(2*time.Minute))[:2] {
			failure, _ := errors.AsType[*ccl.Error](err)
			require.NotNil(t, failure)
			assert.Equal(t, []int{2}, failure.Peers, err)
		}
	})
}

func TestALateRankIsShownInItsOtherCommunicator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errs := goroutines.outcomes(t, 4, func(ctx context.Context, c *ccl.Comm) error {
			row, column, err := grid(ctx, c)
			switch {
			case err != nil || c.Rank() > 1:
				return err
			case c.Rank() == 1:
				return column.Barrier(ctx)
			}
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return row.Barrier(ctx)
		})
		assert.ErrorContains(t, errs[0], "rank 1 has been in Barrier (collective 1) on another communicator")
	})
}

// Rank 3 dies. Rank 1 finds that in its column and leaves its row, where rank 0 is waiting.
func TestErrorsAfterSplitNameTheWorldRankThatFailed(t *testing.T) {
	onEach(t, []path{goroutines, shared}, func(t *testing.T, p path) {
		split := newBarrier(4)
		errs := p.outcomes(t, 4, func(ctx context.Context, c *ccl.Comm) error {
			row, column, err := grid(ctx, c)
			if err != nil {
				return err
			}
			defer row.Close()
			defer column.Close()
			assert.Equal(t, []int{-1, c.Rank() % 2, c.Rank()%2 + 2, -1},
				[]int{column.WorldRank(-1), column.WorldRank(0), column.WorldRank(1), column.WorldRank(2)})
			assert.NoError(t, c.Close())
			if split.wait(ctx); c.Rank()%2 == 1 {
				return column.Broadcast(ctx, floats(1), 0)
			}
			return row.Barrier(ctx)
		}, func(s *config.Settings) {
			s.Intercept = func(_ context.Context, rank int, ops []hal.Op) error {
				if rank == 3 && ops[0].Kind == hal.Broadcast {
					return config.ErrDie
				}
				return nil
			}
		})
		assert.ErrorContains(t, errs[1], "rank 0 (world rank 1): peer failed: lost rank 1")
		assert.ErrorContains(t, errs[1], "(rank 1 is world rank 3)")
		assert.Equal(t, []int{1}, peersOf(t, errs[1]))
		assert.ErrorIs(t, errs[0], ccl.ErrPeer)
		assert.ErrorContains(t, errs[0], "(rank 1 is world rank 3)")
		assert.Empty(t, peersOf(t, errs[0]), "rank 1 only reacted")
	})
}

// Rank 0 is late. Each case has the others wait for it through each other.
func TestATimeoutNamesTheEndOfAChainOfWaits(t *testing.T) {
	for name, wait := range map[string]func(ctx context.Context, c, pair *ccl.Comm) error{
		"pipeline": func(ctx context.Context, c, _ *ccl.Comm) error { return c.Recv(ctx, floats(1), c.Rank()-1) },
		"child": func(ctx context.Context, c, pair *ccl.Comm) error {
			return errors.Join(pair.Barrier(context.WithoutCancel(ctx)), c.Barrier(ctx))
		},
		"batch": func(ctx context.Context, c, _ *ccl.Comm) error {
			if c.Rank() != 1 {
				return c.Recv(ctx, floats(1), 1)
			}
			var b ccl.Batch
			for _, peer := range []int{0, 2, 3} {
				b.Send(floats(1), peer)
			}
			return c.Do(ctx, &b)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			errs := goroutines.outcomes(t, 4, func(ctx context.Context, c *ccl.Comm) error {
				pair, err := c.Split(ctx, c.Rank()/2, 0)
				if err != nil || c.Rank() == 0 {
					return err
				}
				ctx, cancel := context.WithTimeout(ctx, time.Duration(20-c.Rank())*time.Second)
				defer cancel()
				return wait(ctx, c, pair)
			})
			for _, err := range errs[2:] {
				assert.Equal(t, []int{0}, peersOf(t, err), "%s: %v", name, err)
			}
		})
	}
}

// Ranks 1 and 2 wait for each other. Rank 1 also waits for rank 0, which waits for a rank that is only slow.
func TestACycleBesideASlowChainIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errs := goroutines.outcomes(t, 4, func(ctx context.Context, c *ccl.Comm) error {
			switch c.Rank() {
			case 0:
				return c.Recv(ctx, floats(1), 3)
			case 1:
				var b ccl.Batch
				b.Recv(floats(1), 0)
				b.Recv(floats(1), 2)
				return c.Do(ctx, &b)
			case 2:
				return c.Recv(ctx, floats(1), 1)
			}
			return nil
		}, ccl.WithTimeout(10*time.Second))
		assert.ErrorIs(t, errs[1], ccl.ErrMismatch)
	})
}

// Rank 3 is late on a child, and rank 2 passes its error on to the world.
func TestAnErrorThatIsPassedOnKeepsItsCulprit(t *testing.T) {
	for name, passOn := range map[string]func(context.Context, *ccl.Comm, error) error{
		"Abort": func(ctx context.Context, c *ccl.Comm, err error) error {
			c.Abort(err)
			return c.Barrier(ctx)
		},
		"context": func(ctx context.Context, c *ccl.Comm, err error) error {
			ctx, cancel := context.WithCancelCause(ctx)
			cancel(err)
			return c.Barrier(ctx)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			errs := goroutines.outcomes(t, 4, func(ctx context.Context, c *ccl.Comm) error {
				pair, err := c.Split(ctx, c.Rank()/2, 0)
				switch {
				case err != nil || c.Rank() == 3:
					return err
				case c.Rank() < 2:
					return c.Barrier(ctx)
				}
				brief, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				return passOn(ctx, c, pair.Barrier(brief))
			})
			assert.Equal(t, []int{3}, peersOf(t, errs[0]), name)
			assert.Empty(t, peersOf(t, errs[2]), name)
		})
	}
}

func TestAFailureThatARankGotOverIsNotBlamedLater(t *testing.T) {
	errs := goroutines.outcomes(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		failing, err := c.Split(ctx, 0, 0)
		sound, err2 := c.Split(ctx, 0, 0)
		if c.Rank() == 2 {
			failing.Abort(nil)
		}
		assert.Error(t, failing.Barrier(ctx))
		if err = errors.Join(err, err2, sound.Barrier(ctx)); err != nil || c.Rank() == 1 {
			return errors.Join(err, c.Close())
		}
		return c.Barrier(ctx)
	})
	assert.Equal(t, []int{1}, peersOf(t, errs[0]))
}

func TestADeadlineKeepsItsCause(t *testing.T) {
	cause := errors.New("the step took too long")
	for range 10 {
		errs := goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 1 {
				return nil
			}
			ctx, cancel := context.WithTimeoutCause(ctx, 10*time.Millisecond, cause)
			defer cancel()
			return c.Barrier(ctx)
		})
		require.ErrorIs(t, errs[0], cause)
	}
}

func TestAFailureDuringSplitNamesItsCause(t *testing.T) {
	const n = 6
	for round := range 100 {
		for rank, err := range goroutines.outcomes(t, n, func(ctx context.Context, c *ccl.Comm) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			if c.Rank() == n-1 {
				time.AfterFunc(time.Duration(round*37)*time.Microsecond, cancel)
			}
			for {
				child, err := c.Split(ctx, 0, -(c.Rank() % (n - 1)))
				if err != nil {
					return err
				}
				assert.NoError(t, child.Close())
			}
		})[:n-1] {
			require.Equal(t, []int{n - 1}, peersOf(t, err), "rank %d: %v", rank, err)
		}
	}
}

func TestAbortCarriesItsCause(t *testing.T) {
	cause := errors.New("out of data")
	onEach(t, everywhere, func(t *testing.T, p path) {
		errs := p.outcomes(t, 3, func(ctx context.Context, c *ccl.Comm) error {
			started := c.Barrier(ctx)
			if c.Rank() == 1 {
				c.Abort(cause)
				c.Abort(errors.New("a second"))
			}
			return errors.Join(started, c.Barrier(ctx))
		})
		assert.ErrorIs(t, errs[1], ccl.ErrAborted)
		assert.ErrorIs(t, errs[1], cause)
		for _, err := range slices.Delete(errs, 1, 2) {
			assert.ErrorIs(t, err, ccl.ErrPeer)
			assert.ErrorContains(t, err, "rank 1 aborted the communicator (out of data)")
			assert.Equal(t, []int{1}, peersOf(t, err))
		}
	})
}

func TestPeersHearOfABackendErrorOfAnyKind(t *testing.T) {
	for _, kind := range []error{ccl.ErrAborted, ccl.ErrInvalid, ccl.ErrUnavailable, errors.New("unclassified")} {
		errs := goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error { return c.Barrier(ctx) }, func(s *config.Settings) {
			s.Intercept = func(_ context.Context, rank int, _ []hal.Op) error { return []error{nil, kind}[rank] }
		})
		require.ErrorIs(t, errs[0], ccl.ErrPeer, kind)
		assert.Equal(t, []int{1}, peersOf(t, errs[0]))
	}
}

func TestTheCallThatOwnsAContextGetsItsCause(t *testing.T) {
	cause := errors.New("the client hung up")
	goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == 1 {
			return nil
		}
		own, cancel := context.WithCancelCause(ctx)
		var b ccl.Batch
		b.Barrier()
		first, second := c.Start(context.Background(), &b), c.Start(own, &b)
		awaitRunning(t, c)
		cancel(cause)
		assert.ErrorIs(t, first.Wait(), ccl.ErrAborted)
		assert.NotErrorIs(t, second.Wait(), ccl.ErrAborted)
		assert.ErrorIs(t, second.Wait(), context.Canceled)
		assert.ErrorIs(t, second.Wait(), cause)
		return nil
	})
}

func TestAnotherRunsFailureIsOnlyAnEndedContext(t *testing.T) {
	var ended context.Context
	require.Error(t, goroutines.run(1, func(ctx context.Context, _ *ccl.Comm) error {
		ended = ctx
		return errors.New("failed")
	}))
	require.NoError(t, goroutines.run(1, func(_ context.Context, c *ccl.Comm) error {
		assert.ErrorIs(t, c.Copy(ended, floats(1), floats(1)), context.Canceled)
		assert.ErrorIs(t, c.Barrier(ended), context.Canceled)
		return nil
	}))
}

func TestErrorsQuoteControlCharacters(t *testing.T) {
	err := ccl.Error{Op: "Init", Backend: "a\x1b[2J", Rank: -1, Err: errors.New("b\u009b\n")}
	assert.Equal(t, `"ccl: Init on a\x1b[2J: b\u009b"`+"\n", err.Error())
}
