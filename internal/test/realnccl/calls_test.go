//go:build nccl && realnccl && cgo && linux

package realnccl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

var float8s = []ccl.DType{ccl.Float8E4M3, ccl.Float8E5M2}

// NCCL's host code lacks the 8-bit cases of its kernel for one rank.
func TestAvgOfFloat8OnOneRank(t *testing.T) {
	const firstWithFloat8 = 22403
	inProcesses(t, 1, func(ctx context.Context, c *ccl.Comm) {
		for _, dtype := range float8s {
			src, dst := []uint8{0x38, 0x40, 0xb8, 0}, make([]uint8, 4)
			err := c.AllReduce(ctx, ccl.SliceAs(dst, dtype), ccl.SliceAs(src, dtype), ccl.Avg)
			if ncclVersion() < firstWithFloat8 {
				assert.ErrorIs(t, err, ccl.ErrUnsupported)
			} else if assert.NoError(t, err) {
				assert.Equal(t, src, dst)
			}
		}
	})
}

// From 2.24 to 2.27, NCCL refuses these types below compute capability 9, even where it only moves them.
func TestFloat8MovesOnOlderGPUs(t *testing.T) {
	job{size: 2, env: []string{"MOCKCUDA=capability=8"}}.run(t, joined(t, func(ctx context.Context, c *ccl.Comm) {
		for _, dtype := range float8s {
			own, all := []uint8{0x38 + uint8(c.Rank())}, make([]uint8, 2)
			require.NoError(t, c.AllGather(ctx, ccl.SliceAs(all, dtype), ccl.SliceAs(own, dtype)))
			assert.Equal(t, []uint8{0x38, 0x39}, all)
			require.NoError(t, c.Broadcast(ctx, ccl.SliceAs(own, dtype), 1))
			assert.Equal(t, []uint8{0x39}, own)
		}
	}))
}

// NCCL connects all of a group's new links before any message moves, so this ring hangs or fails inside it.
func TestBatchAgainstSingleMessagesIsRefused(t *testing.T) {
	ring := func(ctx context.Context, c *ccl.Comm) error {
		next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
		out, in := ccl.Slice([]int32{1}), ccl.Slice([]int32{0})
		if c.Rank() == 0 {
			var batch ccl.Batch
			batch.Send(out, next)
			batch.Recv(in, previous)
			return c.Do(ctx, &batch)
		}
		if err := c.Recv(ctx, in, previous); err != nil {
			return err
		}
		return c.Send(ctx, out, next)
	}
	for _, backend := range []string{"nccl", "fake"} {
		for _, size := range []int{2, 3} {
			t.Run(fmt.Sprint(backend, ",ranks=", size), func(t *testing.T) {
				inOneProcess(t, func() {
					start := time.Now()
					err := ccl.Run(t.Context(), size, ring, ccl.WithBackend(backend), ccl.WithCheck(true))
					assert.ErrorIs(t, err, ccl.ErrMismatch)
					assert.Regexp(t, `(?i)\bbatch`, err, "the error names the rule")
					assert.Less(t, time.Since(start), promptly)
				})
			})
		}
	}
}

func TestGibibyteInDeviceMemoryIsOneCall(t *testing.T) {
	withAndWithoutCheck(t, func(t *testing.T, check ccl.Option) {
		job{size: 2, env: []string{"MOCKCUDA=no-work"}}.run(t, joined(t, func(ctx context.Context, c *ccl.Comm) {
			buffer := alloc(t, c, 1<<30/4, ccl.Float32)
			expectOneCall := func(name string, call func() error) {
				before := libraryCalls()
				require.NoError(t, call())
				assert.Equal(t, 1, libraryCalls()-before, name)
			}
			expectOneCall("AllReduce", func() error { return c.AllReduce(ctx, buffer, buffer, ccl.Sum) })
			expectOneCall("Reduce", func() error { return c.Reduce(ctx, buffer, buffer, ccl.Sum, 0) })
			expectOneCall("Broadcast", func() error { return c.Broadcast(ctx, buffer, 0) })
		}, check))
	})
}

// A rank with a Go slice must not cut a call that its peer gives to NCCL whole.
func TestLargeSliceAgainstDeviceMemory(t *testing.T) {
	const n = 33 << 20 / 4
	withAndWithoutCheck(t, func(t *testing.T, check ccl.Option) {
		inProcesses(t, 2, func(ctx context.Context, c *ccl.Comm) {
			if c.Rank() == 0 {
				assert.NoError(t, sumOnes(ctx, t, c, n))
				return
			}
			values, buffer := slices.Repeat([]int32{1}, n), alloc(t, c, n, ccl.Int32)
			require.NoError(t, c.Copy(ctx, buffer, ccl.Slice(values)))
			require.NoError(t, c.AllReduce(ctx, buffer, buffer, ccl.Sum))
			require.NoError(t, c.Copy(ctx, ccl.Slice(values), buffer))
			expectValues(t, values, func(int) int32 { return 2 })
		}, check)
	})
}

// A free waits for the kernel on the other GPU, and that waits for the freeing rank's next call.
func TestFreeingWhileAPeerOfTheProcessWaits(t *testing.T) {
	for name, free := range map[string]bool{"growing slices": false, "Free": true} {
		t.Run(name, func(t *testing.T) {
			inOneProcess(t, func() {
				assert.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) (err error) {
					for n := 256; n <= 4<<20 && err == nil; n *= 4 {
						if c.Rank() == 1 {
							time.Sleep(50 * time.Millisecond) // for rank 0's kernel to start
						}
						if free {
							err = errors.Join(c.Free(alloc(t, c, n, ccl.Int32)), sumOnes(ctx, t, c, 1))
						} else {
							err = sumOnes(ctx, t, c, n)
						}
					}
					return err
				}, ccl.WithCheck(false)))
			})
		})
	}
}

func enqueueSum(ctx context.Context, t *testing.T, c *ccl.Comm, stream uintptr) error {
	t.Helper()
	buffer := alloc(t, c, 1024, ccl.Float32)
	var batch ccl.Batch
	batch.AllReduce(buffer, buffer, ccl.Sum)
	work, err := c.Enqueue(ctx, stream, &batch)
	if err != nil {
		return err
	}
	return work.Wait()
}

// NCCL connects during the first call, so this Enqueue cannot reach its stream.
func TestMismatchInAFirstEnqueueIsReportedAtOnce(t *testing.T) {
	inProcesses(t, 2, func(ctx context.Context, c *ccl.Comm) {
		start := time.Now()
		if c.Rank() == 0 {
			assert.ErrorIs(t, enqueueSum(ctx, t, c, 0), ccl.ErrMismatch)
		} else {
			assert.ErrorIs(t, c.Barrier(ctx), ccl.ErrMismatch)
		}
		assert.Less(t, time.Since(start), promptly)
	})
}

func TestEnqueueRefusesStreamsThatItCannotWaitFor(t *testing.T) {
	const perThread = 2
	inProcesses(t, 2, func(ctx context.Context, c *ccl.Comm) {
		before := libraryCalls()
		assert.ErrorIs(t, enqueueSum(ctx, t, c, perThread), ccl.ErrInvalid)
		assert.ErrorIs(t, enqueueSum(ctx, t, c, capturingStream(c.Device())), ccl.ErrInvalid)
		assert.Equal(t, before, libraryCalls())
		assert.NoError(t, enqueueSum(ctx, t, c, newStream(c.Device())), "the communicator stays usable")
	})
}
