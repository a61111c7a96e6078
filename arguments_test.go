package ccl_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ccl/ccl"
)

func TestBuffers(t *testing.T) {
	type half uint16
	for want, b := range map[ccl.DType]ccl.Buffer{
		ccl.Int8: ccl.Slice(make([]int8, 4)), ccl.Int16: ccl.Slice(make([]int16, 4)), ccl.Int32: ccl.Slice(make([]int32, 4)),
		ccl.Int64: ccl.Slice(make([]int, 4)), ccl.Uint8: ccl.Slice(make([]byte, 4)), ccl.Uint16: ccl.Slice(make([]uint16, 4)),
		ccl.Uint32: ccl.Slice(make([]uint32, 4)), ccl.Uint64: ccl.Slice(make([]uint, 4)), ccl.Float32: floats(4),
		ccl.Float64: ccl.Slice(make([]float64, 4)), ccl.BFloat16: ccl.SliceAs(make([]half, 4), ccl.BFloat16),
		ccl.Float8E4M3: ccl.SliceAs(make([]uint32, 1), ccl.Float8E4M3),
	} {
		assert.Equal(t, want, b.DType())
		assert.Equal(t, 4, b.Len(), want)
		assert.Zero(t, b.Addr())
	}
	device := ccl.DevicePtr(0x1000, 10, ccl.Float64).Sub(2, 5)
	assert.Equal(t, uintptr(0x1010), device.Addr())
	assert.Equal(t, 3, device.Len())
	assert.Zero(t, device.Sub(2, 4).Len())
	assert.Nil(t, device.Bytes())

	data := []uint16{1, 2, 3, 4}
	clear(ccl.Slice(data).Sub(1, 3).Bytes())
	assert.Equal(t, []uint16{1, 0, 0, 4}, data)
}

func TestBadArgumentsAreRefusedAndChangeNothing(t *testing.T) {
	require.NoError(t, goroutines.run(2, func(ctx context.Context, c *ccl.Comm) error {
		data := []float32{1, 2, 3, 4, 5, 6, 7, 8}
		all, me, other := ccl.Slice(data), c.Rank(), 1-c.Rank()
		a, b := all.Sub(0, 2), all.Sub(4, 6)
		device, err := c.Alloc(4, ccl.Float32)
		assert.NoError(t, err)
		batch := func(add func(*ccl.Batch)) error {
			var b ccl.Batch
			add(&b)
			return c.Do(ctx, &b)
		}
		var enqueued ccl.Batch
		enqueued.Broadcast(a, 0)
		_, enqueueErr := c.Enqueue(ctx, 0, &enqueued)

		for _, refused := range []struct {
			text string
			err  error
		}{
			{"needs 2", c.AllReduce(ctx, all, a, ccl.Sum)},
			{"not Sum", c.AllReduce(ctx, a, b, 0)},
			{"not Sum", c.AllReduce(ctx, a, b, ccl.Avg+1)},
			{"src holds int32", c.AllReduce(ctx, a, ccl.Slice(make([]int32, 2)), ccl.Sum)},
			{"overlaps", c.AllReduce(ctx, a, all.Sub(1, 3), ccl.Sum)},
			{"overlaps", c.AllGather(ctx, all.Sub(0, 4), all.Sub(2*other, 2*other+2))},
			{"overlaps", c.ReduceScatter(ctx, all.Sub(2*other, 2*other+2), all.Sub(0, 4), ccl.Sum)},
			{"overlaps", c.AllToAll(ctx, a, a)},
			{"root 2", c.Broadcast(ctx, a, 2)},
			{"peer -1", c.Send(ctx, a, -1)},
			{"in one Batch", c.Send(ctx, a, me)},
			{"evenly", c.AllToAll(ctx, all.Sub(0, 3), all.Sub(4, 7))},
			{"1 entries", c.AllGatherV(ctx, a, b, []int{2})},
			{"negative", c.ReduceScatterV(ctx, a, b, []int{3, -1}, ccl.Sum)},
			{"overflows", c.AllGatherV(ctx, a, b, []int{math.MaxInt, 1})},
			{"itself", c.AllToAllV(ctx, a, b, []int{2, 0}, []int{0, 2})},
			{"row 1", c.AllToAllVC(ctx, a, b, [][]int{{1, 1}, {1}})},
			{"out of range", c.Broadcast(ctx, all.Sub(3, 9), 0)},
			{"whole number", c.Broadcast(ctx, ccl.SliceAs(make([]byte, 7), ccl.Float32), 0)},
			{"aligned", c.Broadcast(ctx, ccl.SliceAs(data[1:3], ccl.Float64), 0)},
			{"DType constants", c.Broadcast(ctx, ccl.SliceAs(data, 99), 0)},
			{"negative or too large", c.Broadcast(ctx, ccl.DevicePtr(device.Addr(), math.MaxInt/2, ccl.Float32), 0)},
			{"past the end", c.Broadcast(ctx, ccl.DevicePtr(device.Addr(), 5, ccl.Float32), 0)},
			{"not memory from", c.Broadcast(ctx, ccl.DevicePtr(0x1000, 1, ccl.Float32), 0)},
			{"context is nil", c.Barrier(nil)}, //nolint:staticcheck // that is the test
			{"batch is nil", c.Do(ctx, nil)},
			{"batch is nil", c.Start(ctx, nil).Wait()},
			{"device buffers only", enqueueErr},
			{"operation 1 of the batch", batch(func(batch *ccl.Batch) { batch.Broadcast(a, 0); batch.Broadcast(b, 5) })},
			{"one writes there", batch(func(batch *ccl.Batch) { batch.Send(a, other); batch.Recv(all.Sub(1, 3), other) })},
			{"does not match", batch(func(batch *ccl.Batch) { batch.Send(a, me); batch.Recv(all.Sub(2, 5), me) })},
			{"dst has 8", c.Copy(ctx, all, a)},
			{"not a whole result", c.Free(device.Sub(0, 2))},
			{"not a whole result", c.Free(a)},
		} {
			assert.ErrorIs(t, refused.err, ccl.ErrInvalid, refused.text)
			assert.ErrorContains(t, refused.err, refused.text)
			if e := new(ccl.Error); assert.ErrorAs(t, refused.err, &e) {
				assert.Equal(t, ccl.Error{Op: e.Op, Backend: "fake", Rank: me, Err: e.Err}, *e)
			}
		}
		assert.Equal(t, []float32{1, 2, 3, 4, 5, 6, 7, 8}, data)

		// Every rank was refused alike, so they carry on. A root's buffer is not looked at elsewhere.
		dst := all.Sub(0, 99)
		if me == 0 {
			dst = all.Sub(4, 8)
		}
		return c.Gather(ctx, dst, a, 0)
	}))
}

func TestBatchOverlapsAreFoundExactly(t *testing.T) {
	// rapid stops a test as require does, so it has to run on the test's own goroutine.
	comms, ended := make(chan *ccl.Comm), make(chan error, 1)
	go func() {
		defer close(comms)
		ended <- goroutines.run(2, func(_ context.Context, c *ccl.Comm) error {
			if c.Rank() == 0 {
				comms <- c
			}
			<-t.Context().Done()
			return nil
		})
	}()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	c := <-comms
	require.NotNil(t, c)
	memory := floats(40)
	rapid.Check(t, func(t *rapid.T) {
		var b ccl.Batch
		var readers, writers [40]int
		for range rapid.IntRange(1, 5).Draw(t, "operations") {
			from, n := rapid.IntRange(0, 28).Draw(t, "from"), rapid.IntRange(0, 6).Draw(t, "length")
			reads, writes := 0, 0
			switch rapid.IntRange(0, 2).Draw(t, "kind") {
			case 0:
				b.Send(memory.Sub(from, from+n), 1)
				reads = n
			case 1:
				b.Recv(memory.Sub(from, from+n), 1)
				writes = n
			default: // in place: writes the first half, and reads both
				b.ReduceScatter(memory.Sub(from, from+n), memory.Sub(from, from+2*n), ccl.Sum)
				reads, writes = 2*n, n
			}
			for i := range max(reads, writes) {
				if i < writes {
					writers[from+i]++
				} else {
					readers[from+i]++
				}
			}
		}
		clash := false
		for i := range writers {
			clash = clash || writers[i] > 0 && writers[i]+readers[i] > 1
		}
		_, err := c.Check(&b)
		require.Equal(t, clash, err != nil, "%v", err)
	})
}

func TestZeroBufferIsOfAnyType(t *testing.T) {
	onEach(t, append([]path{asProduct}, paths...), func(t *testing.T, p path) {
		require.NoError(t, p.run(3, func(ctx context.Context, c *ccl.Comm) error {
			var dst, src ccl.Buffer
			got := make([]int16, 1)
			if c.Rank() != 1 {
				dst, src = ccl.Slice(got), ccl.Slice([]int16{int16(c.Rank() + 5)})
			}
			assert.NoError(t, c.AllReduce(ctx, dst.Sub(0, 0), src.Sub(0, 0), ccl.Max))
			err := c.AllToAllVC(ctx, dst, src, [][]int{{0, 0, 1}, {0, 0, 0}, {1, 0, 0}})
			assert.Equal(t, []int16{7, 0, 5}[c.Rank()], got[0])
			return err
		}))
	})
}

func TestNilCommRefusesEverything(t *testing.T) {
	var c *ccl.Comm
	ctx := t.Context()
	_, allocErr := c.Alloc(1, ccl.Int8)
	_, splitErr := c.Split(ctx, 0, 0)
	_, _, shrinkErr := c.Shrink(ctx)
	for _, err := range []error{allocErr, splitErr, shrinkErr, c.Barrier(ctx), c.Start(ctx, new(ccl.Batch)).Wait(), new(ccl.Work).Wait()} {
		require.ErrorIs(t, err, ccl.ErrInvalid)
	}
	require.NoError(t, c.Close())
	require.Zero(t, c.ForTraining().Size())
	require.False(t, c.HasAccelerator())
}

func TestBadSettingsNameTheirVariable(t *testing.T) {
	for variable, value := range map[string]string{
		"GOCCL_BACKEND": "mpi", "GOCCL_DEVICE": "-1", "GOCCL_TIMEOUT": "soon", "GOCCL_HEARTBEAT": "0", "GOCCL_CHECK": "maybe",
		"GOCCL_TRANSPORT": "udp", "GOCCL_ALGO": "star", "GOCCL_PRODUCT": "tpu", "GOCCL_WORKLOAD": "x", "GOCCL_SCOPE": "x",
		"GOCCL_POLICY": "x", "GOCCL_ENCRYPT": "tls", "GOCCL_INSECURE": "x", "GOCCL_TOKEN_FILE": "absent", "GOCCL_TOKN": "x",
	} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, value)
			_, err := ccl.Init(t.Context())
			require.ErrorIs(t, err, ccl.ErrInvalid)
			require.ErrorContains(t, err, variable)
		})
	}
}

func TestOptionWinsOverVariable(t *testing.T) {
	t.Setenv("GOCCL_TIMEOUT", "soon")
	t.Setenv("GOCCL_DEVICE", "3")
	c, err := ccl.Init(t.Context(), ccl.WithTimeout(time.Minute))
	require.NoError(t, err)
	assert.Equal(t, []int{0, 1, 3}, []int{c.Rank(), c.Size(), c.Device()})
	require.NoError(t, c.Close())

	_, err = ccl.Init(t.Context(), ccl.WithTimeout(-time.Second))
	require.ErrorIs(t, err, ccl.ErrInvalid)
}

func TestHCCLVariablesConcernOnlyAscend(t *testing.T) {
	t.Setenv("HCCL_OP_EXPANSION_MODE", "aiv")
	nothing := func(context.Context, *ccl.Comm) error { return nil }
	require.NoError(t, goroutines.run(2, nothing, ccl.WithProduct("nvidia")))
	require.ErrorContains(t, goroutines.run(2, nothing, ccl.WithProduct("atlas-a2")), "HCCL_OP_EXPANSION_MODE")
	require.NoError(t, goroutines.run(2, nothing, ccl.WithProduct("Atlas-A2"), ccl.WithMode("aiv")))
}

func TestABatchOverTheLimitIsRefused(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes a million messages")
	}
	require.NoError(t, goroutines.run(1, func(ctx context.Context, c *ccl.Comm) error {
		var b ccl.Batch
		for range 1<<20 + 1 {
			b.Send(ccl.Buffer{}, 0)
		}
		assert.ErrorContains(t, c.Do(ctx, &b), "the limit is 1048576")
		return c.Barrier(ctx)
	}))
}
