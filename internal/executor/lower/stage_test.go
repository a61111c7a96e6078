package lower_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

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

func TestABatchOfMessagesMeetsSingleCallsInAnyOrder(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	const n = 2 * lower.SmallPiece
	run(t, simulator.New(simulator.Library{Has: likeNCCL}), 2, func(ctx context.Context, c *ccl.Comm) error {
		out, in := ccl.Slice(ramp(n, c.Rank())), make([]int32, n)
		var err error
		if c.Rank() == 0 {
			var b ccl.Batch
			b.Send(out, 1)
			b.Recv(ccl.Slice(in), 1)
			err = c.Do(ctx, &b)
		} else {
			err = errors.Join(c.Send(ctx, out, 0), c.Recv(ctx, ccl.Slice(in), 0))
		}
		assert.Equal(t, ramp(n, 1-c.Rank()), in)
		return err
	})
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
	}, ccl.WithCheck(false)) // ranks that compare calls issue them one at a time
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
	assert.Equal(t, "CCCS"+"CCCSWCCC"+"CCCSWCCC"+"WWCCC", trace.String())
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

func TestCopier(t *testing.T) {
	lower.UseSmallLimits(t, noLimit)
	const n = 3*lower.SmallPinned + 1
	b := simulator.New(simulator.Library{})
	d, err := b.OpenDevice(hal.Settings{}, 0)
	require.NoError(t, err)
	addr, err := d.Alloc(2 * n)
	require.NoError(t, err)
	c, memory := lower.NewCopier(d), hal.Mem{Addr: addr, Size: 2 * n}
	for _, move := range [][2]int{{0, 1}, {1, 0}, {0, lower.SmallPinned + 1}, {lower.SmallPinned + 1, 0}, {0, n}, {5, 5}} {
		t.Run(fmt.Sprint(move), func(t *testing.T) {
			want, got := make([]byte, 2*n), make([]byte, 2*n)
			for i := range want {
				want[i] = byte(i % 251)
			}
			require.NoError(t, c.Copy(t.Context(), memory, hal.HostMem(want)))
			require.NoError(t, c.Copy(t.Context(), memory.Slice(move[1], move[1]+n), memory.Slice(move[0], move[0]+n)))
			require.NoError(t, c.Copy(t.Context(), hal.HostMem(got), memory))
			copy(want[move[1]:], want[move[0]:move[0]+n])
			assert.Equal(t, want, got)
		})
	}
	require.NoError(t, errors.Join(c.Close(), c.Close(), d.Free(addr), b.Fault()))
	require.ErrorIs(t, c.Copy(t.Context(), memory, hal.HostMem(make([]byte, 2*n))), hal.ErrAborted)
	live, _ := b.Usage()
	assert.Zero(t, live)
}

func TestAFailedCopyKeepsItsPinnedMemory(t *testing.T) {
	stall := true
	b := simulator.New(simulator.Library{Hook: func(_ int, call string, _ []hal.Op) error {
		if call == "Sync" && stall {
			return context.Canceled
		}
		return nil
	}})
	d, err := b.OpenDevice(hal.Settings{}, 0)
	require.NoError(t, err)
	addr, err := d.Alloc(2)
	require.NoError(t, err)
	c, memory := lower.NewCopier(d), hal.Mem{Addr: addr, Size: 2}
	require.ErrorIs(t, c.Copy(t.Context(), memory.Slice(0, 1), hal.HostMem([]byte{1})), context.Canceled)
	stall = false
	require.NoError(t, c.Copy(t.Context(), memory.Slice(1, 2), hal.HostMem([]byte{2})))
	require.NoError(t, c.Close()) // only now does the first copy run

	got := make([]byte, 2)
	c = lower.NewCopier(d)
	require.NoError(t, errors.Join(c.Copy(t.Context(), hal.HostMem(got), memory), c.Close(), b.Fault()))
	assert.Equal(t, []byte{1, 2}, got)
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
			require.NoError(t, err)
			require.ErrorIs(t, c.Copy(ctx, d, ccl.Slice([]int8{1})), context.Canceled)
			if free {
				return c.Free(d)
			}
			return nil
		})
	}
}
