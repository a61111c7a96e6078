package lower_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/executor/lower"
	"github.com/ccl/ccl/internal/test/simulator"
)

func ramp(n, first int) []int32 {
	s := make([]int32, n)
	for i := range s {
		s[i] = int32(first + i)
	}
	return s
}

// Rank 0 stages one batch, rank 1 enqueues each call on device memory, and rank 2 makes blocking calls in place.
// The simulator fails unless all three make the same calls.
func TestRanksMayDifferInEverythingLocal(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	const n = 3*lower.SmallPiece/4 + 5
	for _, has := range []hasFunc{nil, likeNCCL, only(hal.AllReduce, hal.AllGather)} {
		run(t, simulator.New(simulator.Library{Has: has}), 3, func(ctx context.Context, c *ccl.Comm) error {
			sum, all, part := make([]int32, n), make([]int32, 3*n), make([]int32, n)
			host := []ccl.Buffer{ccl.Slice(sum), ccl.Slice(all), ccl.Slice(part), ccl.Slice(ramp(n, c.Rank()*n)), ccl.Slice(ramp(3*n, 0))}
			bufs := slices.Clone(host)
			var errs []error
			note := func(err error) { errs = append(errs, err) }
			switch counts := []int{n, n, n}; c.Rank() {
			case 0:
				var b ccl.Batch
				b.AllReduce(bufs[0], bufs[3], ccl.Max)
				b.AllGatherV(bufs[1], bufs[3], counts)
				b.ReduceScatterV(bufs[2], bufs[4], counts, ccl.Min)
				note(c.Do(ctx, &b))
			case 1:
				for i := range bufs {
					var err error
					bufs[i], err = onDevice(ctx, c, host[i])
					note(err)
				}
				var b [3]ccl.Batch
				b[0].AllReduce(bufs[0], bufs[3], ccl.Max)
				b[1].AllGatherV(bufs[1], bufs[3], counts)
				b[2].ReduceScatterV(bufs[2], bufs[4], counts, ccl.Min)
				var last *ccl.Work
				for i := range b {
					var err error
					if last, err = c.Enqueue(ctx, 0, &b[i]); err != nil {
						return err
					}
				}
				note(last.Wait())
			default:
				bufs[2] = bufs[4].Sub(2*n, 3*n)
				note(errors.Join(c.Copy(ctx, bufs[0], bufs[3]), c.Copy(ctx, bufs[1].Sub(2*n, 3*n), bufs[3])))
				note(c.AllReduce(ctx, bufs[0], bufs[0], ccl.Max))
				note(c.AllGatherV(ctx, bufs[1], bufs[1].Sub(2*n, 3*n), counts))
				note(c.ReduceScatterV(ctx, bufs[2], bufs[4], counts, ccl.Min))
			}
			for i := range 3 {
				note(c.Copy(ctx, host[i], bufs[i]))
			}
			assert.Equal(t, ramp(n, 2*n), sum)
			assert.Equal(t, ramp(3*n, 0), all)
			assert.Equal(t, ramp(n, c.Rank()*n), part)
			return errors.Join(errs...)
		}, ccl.WithCheck(false))
	}
}

// Rank 0 batches two sends. Its peers may take them singly, but not if one receive has to wait for the other.
func TestABatchOfMessagesNeedsEveryPeerToReachItsSide(t *testing.T) {
	for _, relayed := range []bool{false, true} {
		err := try(t, simulator.New(simulator.Library{Has: likeNCCL}), 3, func(ctx context.Context, c *ccl.Comm) error {
			x, y := []int32{7}, []int32{0}
			if relayed {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, 100*time.Millisecond)
				defer cancel()
			}
			var err error
			switch {
			case c.Rank() == 0:
				var b ccl.Batch
				b.Send(ccl.Slice(x), 1)
				b.Send(ccl.Slice(x), 2)
				return c.Do(ctx, &b)
			case c.Rank() == 2 && relayed:
				err = c.Recv(ctx, ccl.Slice(y), 1)
			}
			if err = errors.Join(err, c.Recv(ctx, ccl.Slice(y), 0)); err == nil && c.Rank() == 1 && relayed {
				err = c.Send(ctx, ccl.Slice(y), 2)
			}
			assert.Equal(t, !relayed, y[0] == 7)
			return err
		}, ccl.WithCheck(false))
		assert.Equal(t, relayed, err != nil, err)
	}
}

// A free would wait for the kernels of the process's other ranks, which may be waiting for this one.
func TestNothingIsFreedInsideACall(t *testing.T) {
	var closing atomic.Bool
	allocations := 0
	b := simulator.New(simulator.Library{Has: likeNCCL, Hook: func(_ int, call string, _ []hal.Op) error {
		assert.False(t, strings.HasPrefix(call, "Free") && !closing.Load(), call)
		if call == "Alloc" {
			allocations++
		}
		return nil
	}})
	const most = 1 << 20
	run(t, b, 1, func(ctx context.Context, c *ccl.Comm) (err error) {
		defer closing.Store(true)
		x := ccl.Slice(make([]int8, most))
		for n := 1000; n < most && err == nil; n += n / 8 {
			err = c.AllReduce(ctx, x.Sub(0, n), x.Sub(0, n), ccl.Sum)
		}
		return err
	}, ccl.WithCheck(false))
	_, peak := b.Usage()
	assert.LessOrEqual(t, allocations, 10)
	assert.Less(t, peak.Device, 4*most)
	assert.Less(t, peak.Pinned, 4*most)
}

func TestCallsThatCannotBeCutShareOneScratch(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	const n = 64 << 10
	b := simulator.New(simulator.Library{Has: likeNCCL})
	run(t, b, 1, func(ctx context.Context, c *ccl.Comm) error {
		var batch ccl.Batch
		for range 3 {
			x := ccl.Slice(make([]int8, n))
			batch.AllReduce(x, x, ccl.Sum)
		}
		return errors.Join(c.Do(ctx, &batch), c.Do(ctx, &batch))
	}, ccl.WithCheck(false))
	_, peak := b.Usage()
	assert.Equal(t, n, peak.Device)
}

// recording returns an accelerator that notes the first letters of device 0's Copy, Submit and Wait calls.
func recording(trace *strings.Builder) simulator.Accelerator {
	return simulator.New(simulator.Library{Hook: func(device int, call string, _ []hal.Op) error {
		if device == 0 && (call == "Copy" || call == "Submit" || call == "Wait") {
			trace.WriteByte(call[0])
		}
		return nil
	}})
}

func TestANativeBatchOnTheDeviceIsOneSubmit(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	var trace strings.Builder
	run(t, recording(&trace), 2, func(ctx context.Context, c *ccl.Comm) error {
		const n = lower.SmallPiece
		d, err := c.Alloc(5*n, ccl.Float32)
		if err != nil {
			return err
		}
		var b ccl.Batch
		b.AllReduce(d.Sub(0, n), d.Sub(0, n), ccl.Sum)
		b.AllGather(d.Sub(n, 3*n), d.Sub(3*n, 4*n))
		b.Send(d.Sub(3*n, 4*n), 1-c.Rank())
		b.Recv(d.Sub(4*n, 5*n), 1-c.Rank())
		return c.Do(ctx, &b)
	}, ccl.WithCheck(false))
	assert.Equal(t, "SW", trace.String())
}

func TestCopiesOverlapCommunication(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	var trace strings.Builder
	run(t, recording(&trace), 2, func(ctx context.Context, c *ccl.Comm) error {
		x := ccl.Slice(ramp(3*lower.SmallPiece/4, 0))
		return c.AllReduce(ctx, x, x, ccl.Sum)
	})
	// A piece is three copies. Each is fetched only once the next has been submitted.
	assert.Equal(t, "CCCS"+"CCCSWCCC"+"CCCSWCCC"+"WCCC", trace.String())
}

func TestMemoryIsBounded(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	b := simulator.New(simulator.Library{Has: likeNCCL})
	run(t, b, 2, func(ctx context.Context, c *ccl.Comm) error {
		const n = 64 << 10
		x, y := ccl.Slice(make([]float32, n)), ccl.Slice(make([]float64, n))
		return errors.Join(c.AllReduce(ctx, x, x, ccl.Avg), c.AllReduce(ctx, y, y, ccl.Sum))
	})
	_, peak := b.Usage()
	assert.LessOrEqual(t, peak.Pinned, 2*2*lower.SmallPinned)
	assert.LessOrEqual(t, peak.Device, 64<<10)
}

func TestEachDeviceCallFailsInTurn(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	for nth := 1; ; nth++ {
		seen, failed := 0, ""
		b := simulator.New(simulator.Library{Has: likeNCCL, Hook: func(device int, call string, _ []hal.Op) error {
			if device != 1 || strings.HasPrefix(call, "Free") {
				return nil
			}
			if seen++; seen == nth {
				failed = call
				return &hal.VendorError{Call: call, Code: 42}
			}
			return nil
		}})
		finished := false
		err := try(t, b, 2, func(ctx context.Context, c *ccl.Comm) error {
			x, y := ccl.Slice(ramp(lower.SmallPiece/4+1, 0)), ccl.Slice(make([]float64, 3))
			var batch ccl.Batch
			batch.AllReduce(x, x, ccl.Avg)
			batch.AllReduce(y, y, ccl.Sum)
			err := c.Do(ctx, &batch)
			if c.Rank() == 1 {
				finished = err == nil
				if finished {
					assert.Empty(t, failed, "the failure of call %d was lost", nth)
				}
			}
			return err
		})
		if finished {
			require.Greater(t, nth, 30)
			return
		}
		require.ErrorIs(t, err, ccl.ErrBackend, "%s, call %d", failed, nth)
	}
}

func TestAFailedCopyKeepsItsDeviceMemory(t *testing.T) {
	for _, free := range []bool{false, true} {
		stall := true
		b := simulator.New(simulator.Library{Hook: func(_ int, call string, _ []hal.Op) error {
			if call == "Sync" && stall {
				stall = false
				return context.Canceled
			}
			return nil
		}})
		run(t, b, 1, func(ctx context.Context, c *ccl.Comm) error {
			d, err := c.Alloc(1, ccl.Int8)
			assert.NoError(t, err)
			assert.ErrorIs(t, c.Copy(ctx, d, ccl.Slice([]int8{1})), context.Canceled)
			if free {
				return c.Free(d)
			}
			return nil
		})
	}
}
