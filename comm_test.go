package ccl_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

func TestSplit(t *testing.T) {
	onEach(t, everywhere, func(t *testing.T, p path) {
		require.NoError(t, p.run(6, func(ctx context.Context, c *ccl.Comm) error {
			mine, err := c.Alloc(1, ccl.Int64)
			assert.NoError(t, err)
			assert.NoError(t, c.Copy(ctx, mine, ccl.Slice([]int{c.Rank()})))
			child, err := c.Split(ctx, []int{-1, 7, math.MaxInt, 7, math.MaxInt, 7}[c.Rank()], []int{0, 5, 0, -2, 0, 5}[c.Rank()])
			assert.NoError(t, err)
			assert.NoError(t, c.Close())
			if c.Rank() == 0 {
				assert.Nil(t, child)
				return nil
			}
			defer child.Close()
			assert.False(t, child.HasAccelerator())
			ranks := make([]int, child.Size())
			assert.NoError(t, child.AllGather(ctx, ccl.Slice(ranks), mine))
			assert.Equal(t, [][]int{{2, 4}, {3, 1, 5}}[c.Rank()%2], ranks)
			return child.Free(mine)
		}))
	})
}

func TestRelatedCommunicatorsShareOneQueue(t *testing.T) {
	stuck := make(chan struct{})
	errs := goroutines.outcomes(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		child, err := c.Split(ctx, 0, 0)
		assert.NoError(t, err)
		var b ccl.Batch
		b.Barrier()
		if c.Rank() == 1 {
			work := child.Start(ctx, &b)
			close(stuck)
			return work.Wait()
		}
		c.Start(ctx, &b) // rank 1 never comes, and the child's barrier waits behind this one
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		<-stuck
		return child.Barrier(ctx)
	})
	require.ErrorIs(t, errs[0], context.DeadlineExceeded)
	require.ErrorIs(t, errs[1], ccl.ErrPeer)
}

func TestCallsRunInTheOrderIssued(t *testing.T) {
	onEach(t, everywhere, func(t *testing.T, p path) {
		require.NoError(t, p.run(2, func(ctx context.Context, c *ccl.Comm) error {
			x, err := c.Alloc(1, ccl.Int32)
			assert.NoError(t, err)
			value := []int32{1}
			assert.NoError(t, c.Copy(ctx, x, ccl.Slice(value)))
			var b ccl.Batch
			var works []*ccl.Work
			for range 5 {
				b.AllReduce(x, x, ccl.Sum)
				enqueued, err := c.Enqueue(ctx, 0, &b)
				assert.NoError(t, err)
				works = append(works, enqueued, c.Start(ctx, &b))
				b.Reset() // they took copies
			}
			assert.NoError(t, c.AllReduce(ctx, ccl.Slice(value), x, ccl.Prod))
			assert.Equal(t, int32(1<<20), value[0])
			for _, w := range works {
				select {
				case <-w.Done():
					assert.NoError(t, w.Wait())
				default:
					t.Error("earlier work is not done")
				}
			}
			return nil
		}))
	})
}

// Rank 0 batches what the others issue singly, in an order that needs one of its messages to move before the other is
// entered. That hangs on NCCL and HCCL.
func TestBatchedMessagesMeetSingleOnes(t *testing.T) {
	ring := func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == 0 {
			var b ccl.Batch
			b.Recv(floats(300_000), 2)
			b.Send(floats(300_000), 1)
			return c.Do(ctx, &b)
		}
		if err := c.Recv(ctx, floats(300_000), c.Rank()-1); err != nil {
			return err
		}
		return c.Send(ctx, floats(300_000), (c.Rank()+1)%3)
	}
	onEach(t, everywhere, func(t *testing.T, p path) {
		for _, err := range p.outcomes(t, 3, ring) {
			assert.ErrorIs(t, err, ccl.ErrMismatch)
			assert.ErrorContains(t, err, "No message of a Batch moves until")
		}
		if p.name != asProduct.name {
			assert.NoError(t, p.run(3, ring, ccl.WithCheck(false)))
		}
	})
}

func TestFree(t *testing.T) {
	tried := make(chan struct{})
	require.NoError(t, shared.run(2, func(ctx context.Context, c *ccl.Comm) error {
		_, err := c.Alloc(1<<50, ccl.Float32)
		assert.ErrorIs(t, err, ccl.ErrBackend)
		empty, err := c.Alloc(0, ccl.Float32)
		assert.NoError(t, err)
		assert.NoError(t, c.Free(empty))

		x, err := c.Alloc(1<<16, ccl.Float32)
		assert.NoError(t, err)
		var b ccl.Batch
		b.Broadcast(x, 0)
		if c.Rank() == 1 {
			<-tried
		}
		work := c.Start(ctx, &b)
		if c.Rank() == 0 {
			assert.ErrorContains(t, c.Free(x), "in use")
			close(tried)
		}
		assert.NoError(t, work.Wait())
		assert.NoError(t, c.Free(x))
		assert.ErrorIs(t, c.Free(x), ccl.ErrInvalid)
		assert.ErrorIs(t, c.Do(ctx, &b), ccl.ErrInvalid)
		return nil
	}))
}

func TestWarmCallsDoNotAllocate(t *testing.T) {
	const trials, runs = 4, 8 // heartbeats allocate too, so the quietest trial counts
	for _, p := range everywhere {
		require.NoError(t, p.run(2, func(ctx context.Context, c *ccl.Comm) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			small, src, dst, counts := floats(2), floats(200_000), floats(200_000), []int{100_000, 100_000}
			var b ccl.Batch
			b.Send(src, 1-c.Rank())
			b.Recv(dst, 1-c.Rank())
			calls := func() {
				for _, err := range [...]error{
					c.AllReduce(ctx, small, small, ccl.Sum), c.AllReduce(ctx, dst, src, ccl.Max), c.Broadcast(ctx, dst, 1),
					c.AllToAllV(ctx, dst, src, counts, counts), c.Barrier(ctx), c.Do(ctx, &b), c.Start(ctx, &b).Wait(),
				} {
					if err != nil {
						t.Error(err)
					}
				}
			}
			calls()
			if c.Rank() == 1 {
				for range trials * (runs + 1) {
					calls()
				}
				return nil
			}
			allocations := math.Inf(1)
			for range trials {
				allocations = min(allocations, testing.AllocsPerRun(runs, calls))
			}
			if !raceDetector { // it makes sync.Pool forget
				assert.Zero(t, allocations, p)
			}
			return nil
		}))
	}
}

func TestCloseLeavesNoDescriptorOrMapping(t *testing.T) {
	held := func() (n int) {
		if runtime.GOOS != "linux" {
			return 0
		}
		descriptors, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		maps, err := os.ReadFile("/proc/self/maps")
		require.NoError(t, err)
		return len(descriptors) + strings.Count(string(maps), "goccl")
	}
	require.NoError(t, tcp.run(2, func(ctx context.Context, c *ccl.Comm) error { return c.Barrier(ctx) })) // starts the poller
	before := held()
	for _, p := range paths {
		require.NoError(t, p.run(4, func(ctx context.Context, c *ccl.Comm) error {
			child, err := c.Split(ctx, 0, 0)
			assert.NoError(t, err)
			defer child.Close()
			x, err := c.Alloc(1<<16, ccl.Float32)
			assert.NoError(t, err)
			return child.AllReduce(ctx, x, x, ccl.Sum)
		}))
		assert.Equal(t, before, held(), p)
	}
}

// issueEachWay runs b by Do, Start and Enqueue, and asks Check.
func issueEachWay(ctx context.Context, c *ccl.Comm, b *ccl.Batch) []error {
	_, checked := c.Check(b)
	work, enqueued := c.Enqueue(ctx, 0, b)
	if enqueued == nil {
		enqueued = work.Wait()
	}
	return []error{checked, enqueued, c.Do(ctx, b), c.Start(ctx, b).Wait()}
}

// AIV serves only inference, so the strict policy tells the two workloads apart.
func TestForTrainingSetsTheWorkload(t *testing.T) {
	require.NoError(t, goroutines.run(2, func(ctx context.Context, c *ccl.Comm) error {
		x, err := c.Alloc(4, ccl.Float32)
		if err != nil {
			return err
		}
		var b ccl.Batch
		b.AllReduce(x, x, ccl.Sum)
		training := c.ForTraining()
		for _, err := range append(issueEachWay(ctx, training, &b), training.AllReduce(ctx, x, x, ccl.Sum)) {
			assert.ErrorIs(t, err, ccl.ErrUnsupported)
			assert.ErrorContains(t, err, "inference")
		}
		return errors.Join(issueEachWay(ctx, c, &b)...)
	}, ccl.WithProduct("atlas-800t-a2"), ccl.WithMode("AIV"), ccl.WithPolicy("strict")))
}

func TestForTrainingReducesOnTheHost(t *testing.T) {
	var log lockedBuffer
	require.NoError(t, goroutines.run(2, func(ctx context.Context, c *ccl.Comm) error {
		sum := []float64{float64(1 + c.Rank())}
		x := ccl.Slice(sum)
		child, err := c.ForTraining().Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		assert.ErrorIs(t, c.AllReduce(ctx, x, x, ccl.Sum), ccl.ErrUnsupported)
		assert.NoError(t, c.ForTraining().AllReduce(ctx, x, x, ccl.Sum))
		assert.NoError(t, child.AllReduce(ctx, x, x, ccl.Sum))
		assert.Equal(t, []float64{6}, sum)
		assert.NoError(t, c.ForTraining().Close())
		assert.ErrorIs(t, c.Barrier(ctx), ccl.ErrAborted)
		return nil
	}, ccl.WithProduct("atlas-a2"), ccl.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
	assert.Empty(t, log.String())
}
