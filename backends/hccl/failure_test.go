//go:build hccl && cgo

package hccl_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/hccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
)

// solo is a communicator of one rank that has made its all-reduce once, so that the next needs no links.
type solo struct {
	hal.Conn
	device hal.Device
	stream hal.Stream
	ops    []hal.Op
	cause  atomic.Pointer[error] // from hal.Config.Break
}

func openSolo(t *testing.T, m *standin.Model, ordinal int, abortDevice bool) *solo {
	t.Helper()
	s := &solo{device: vendor.OpenDevice(t, ordinal)}
	var err error
	s.Conn, err = hccl.New().Open(t.Context(), hal.Config{
		Settings: hal.Settings{Logger: slog.Default(), AbortDevice: abortDevice}, Group: standin.Alone{}, Device: s.device,
		Break: func(cause error) {
			if s.cause.CompareAndSwap(nil, &cause) {
				assert.NotContains(t, m.Calls(), "aclrtDeviceTaskAbort", "the peers have not been told yet")
			}
		},
	})
	require.NoError(t, err)
	address, err1 := s.device.Alloc(8)
	stream, err2 := s.device.NewStream()
	require.NoError(t, errors.Join(err1, err2))
	t.Cleanup(func() { assert.NoError(t, errors.Join(s.Close(), s.device.Free(address), s.device.FreeStream(stream))) })
	memory := hal.Mem{Addr: address, Size: 8}
	s.stream, s.ops = stream, []hal.Op{{Kind: hal.AllReduce, DType: hal.Int32, Reduce: hal.Sum, Count: 2, Dst: memory, Src: memory}}
	require.NoError(t, s.Wait(t.Context(), s.start(t)))
	return s
}

func (s *solo) start(t *testing.T) hal.Ticket {
	t.Helper()
	ticket, err := s.Submit(t.Context(), s.stream, s.ops)
	require.NoError(t, err)
	return ticket
}

func (s *solo) abort(t *testing.T) error {
	t.Helper()
	require.Implements(t, (*hal.Aborter)(nil), s.Conn)
	return s.Conn.(hal.Aborter).Abort()
}

func TestATaskThatTimesOutIsAnErrorAndCloseSucceeds(t *testing.T) {
	t.Setenv("STANDIN_EXEC_MS", "300")
	for _, chip := range []string{"Ascend910B3", "Ascend910_9382", "Ascend950PR_9599"} {
		for _, where := range []string{"our stream", "the caller's"} {
			t.Run(chip+" "+where, func(t *testing.T) {
				t.Setenv("STANDIN_SOC", chip)
				m := standin.Open(t, "hccl")
				s := openSolo(t, m, 0, false)
				if where != "our stream" {
					s.stream = callersStream(t, s.device)
					if checker, ok := s.device.(hal.StreamChecker); assert.True(t, ok) {
						require.NoError(t, checker.CheckStream(s.stream))
					}
				}
				m.Stall(standin.Work)
				var e *hal.VendorError
				require.ErrorAs(t, s.Wait(t.Context(), s.start(t)), &e)
				assert.Equal(t, 507048, e.Code)
				assert.Equal(t, "EZ9999: Inner Error! a task timed out waiting for a peer", e.Text)
				assert.NoError(t, s.Close())
			})
		}
	}
}

// The stream is never idle, as the other communicator's work follows.
func TestATaskThatTimesOutBeforeLaterWorkIsAnError(t *testing.T) {
	m := standin.Open(t, "hccl")
	later := openSolo(t, m, 0, true)
	t.Setenv("STANDIN_EXEC_MS", "300")
	s := openSolo(t, m, 0, true)
	m.Stall(standin.Work)
	defer m.Release()
	ticket := s.start(t)
	_, err := later.Submit(t.Context(), s.stream, later.ops)
	require.NoError(t, err)
	assert.ErrorIs(t, s.Wait(t.Context(), ticket), hal.ErrBackend)
}

func callersStream(t *testing.T, d hal.Device) hal.Stream {
	t.Helper()
	stream := hal.Stream(standin.Function(t, "hccl", "libacl_rt.so", "standin_new_stream")(0))
	t.Cleanup(func() { assert.NoError(t, d.FreeStream(stream)) })
	return stream
}

func TestAStreamWhoseFailureWouldBeMissedIsRefused(t *testing.T) {
	m := standin.Open(t, "hccl")
	d := vendor.OpenDevice(t, 0)
	checker, ok := d.(hal.StreamChecker)
	require.True(t, ok)
	stream := callersStream(t, d)
	m.Fail("aclrtSetStreamFailureMode", 1)
	assert.ErrorIs(t, checker.CheckStream(stream), hal.ErrInvalid)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		if checker.CheckStream(stream) != nil || checker.CheckStream(0) != nil {
			t.Fail()
		}
	}))
	standin.Function(t, "hccl", "libacl_rt.so", "standin_capture")(int(stream))
	assert.ErrorIs(t, checker.CheckStream(stream), hal.ErrInvalid)
	assert.ErrorContains(t, checker.CheckStream(stream), "capturing")
}

func TestABarrierTimesOutInEveryMode(t *testing.T) {
	t.Setenv("HCCL_OP_EXPANSION_MODE", "HOST_TS")
	t.Setenv("STANDIN_EXEC_MS", "300")
	m := standin.Open(t, "hccl")
	s := openSolo(t, m, 0, false)
	s.ops = []hal.Op{{Kind: hal.Barrier}}
	m.Stall(standin.Work)
	defer m.Release()
	ctx, cancel := context.WithTimeout(t.Context(), standin.Timeout)
	defer cancel()
	assert.ErrorIs(t, s.Wait(ctx, s.start(t)), hal.ErrBackend)
}

func TestCloseOnAChipThatCannotAbort(t *testing.T) {
	t.Setenv("STANDIN_SOC", "Ascend310P3")
	t.Run("fails until the work ends", func(t *testing.T) {
		m := standin.Open(t, "hccl")
		s := openSolo(t, m, 0, true)
		assert.NotImplements(t, (*hal.Aborter)(nil), s.Conn)
		m.Stall(standin.Work)
		s.start(t)
		assert.ErrorContains(t, s.Close(), "cannot abort")
		assert.NotContains(t, m.Calls(), "HcclCommDestroy")
		m.Release()
		assert.NoError(t, s.Close())
	})
	t.Run("says to exit after a failure", func(t *testing.T) {
		t.Setenv("STANDIN_EXEC_MS", "300")
		m := standin.Open(t, "hccl")
		s := openSolo(t, m, 0, true)
		m.Stall(standin.Work)
		assert.ErrorIs(t, s.Wait(t.Context(), s.start(t)), hal.ErrBackend)
		assert.ErrorContains(t, s.Close(), "exit the process to release it")
		standin.Function(t, "hccl", "libstandin-ascend.so", "standin_clear_device")(0)
	})
}

// A call of a new size connects anew, and so blocks in HCCL while the peer is missing.
func TestCloseWaitsForACallThatIsStuckConnecting(t *testing.T) {
	m := standin.Open(t, "hccl")
	eachRank(t, 2, func(rank int, cfg hal.Config) {
		conn, err := hccl.New().Open(t.Context(), cfg)
		if !assert.NoError(t, err) {
			return
		}
		if rank == 0 {
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				defer cancel()
				assert.Eventually(t, func() bool { return m.Calls()["HcclAllReduce"] > 0 }, standin.Timeout, time.Millisecond)
			}()
			address, err := cfg.Device.Alloc(4)
			assert.NoError(t, err)
			defer func() { assert.NoError(t, cfg.Device.Free(address)) }()
			memory := hal.Mem{Addr: address, Size: 4}
			_, err = conn.Submit(ctx, 0, []hal.Op{{Kind: hal.AllReduce, DType: hal.Int32, Reduce: hal.Sum, Count: 1, Dst: memory, Src: memory}})
			assert.ErrorIs(t, err, context.Canceled)
			assert.ErrorContains(t, conn.Close(), "HCCL_CONNECT_TIMEOUT")
			m.AsyncError(vendor.AsyncCode) // which makes the call give up
		}
		assert.NoError(t, conn.Close())
	})
}

func TestAbortSparesOthersIfTheWorkEndsByItself(t *testing.T) {
	m := standin.Open(t, "hccl")
	s, other := openSolo(t, m, 0, true), openSolo(t, m, 0, false)
	s.start(t)
	require.NoError(t, s.abort(t))
	assert.NoError(t, other.Wait(t.Context(), other.start(t)))
	assert.NotContains(t, m.Calls(), "aclrtDeviceTaskAbort")
}

func TestAbortWaitsForOtherCommunicatorsThenBreaksThem(t *testing.T) {
	m := standin.Open(t, "hccl")
	s, other := openSolo(t, m, 0, false), openSolo(t, m, 1, false)
	m.Stall(standin.Work)
	s.start(t)

	// Empty batches are not held up, so the other is mostly idle, but in use.
	other.ops = nil
	using, stop := context.WithCancel(t.Context())
	var user sync.WaitGroup
	user.Go(func() {
		for ; using.Err() == nil; time.Sleep(10 * time.Millisecond) {
			ticket, err := other.Submit(t.Context(), other.stream, nil)
			assert.NoError(t, errors.Join(err, other.Wait(t.Context(), ticket)))
		}
	})
	assert.ErrorContains(t, s.abort(t), "GOCCL_ABORT_DEVICE")
	stop()
	user.Wait()
	assert.Nil(t, other.cause.Load())

	require.NoError(t, s.Close())
	require.NotNil(t, other.cause.Load())
	_, err := other.Submit(t.Context(), other.stream, nil)
	assert.ErrorContains(t, err, "ends every communicator of the process")
}

func TestAbortUnderRunningWorkFailsThatWork(t *testing.T) {
	m := standin.Open(t, "hccl")
	s, neighbour, far := openSolo(t, m, 0, true), openSolo(t, m, 0, false), openSolo(t, m, 1, false)
	m.Stall(standin.Work)
	s.start(t)
	tickets := map[*solo]hal.Ticket{neighbour: neighbour.start(t), far: far.start(t)}
	memory := neighbour.ops[0].Dst
	require.NoError(t, neighbour.device.Copy(neighbour.stream, memory.Slice(0, 4), memory.Slice(4, 8)))

	require.NoError(t, s.abort(t))
	for other, ticket := range tickets {
		assert.NotNil(t, other.cause.Load())
		assert.ErrorIs(t, other.Wait(t.Context(), ticket), hal.ErrBackend)
		assert.NoError(t, other.Wait(t.Context(), ticket-1))
	}
	assert.ErrorContains(t, neighbour.device.Sync(t.Context(), neighbour.stream), "before this copy had finished")
}

// Shrink can be under way before the rank learns that another communicator's work waits for the lost rank too.
func TestANewCommunicatorComesAfterAnAbortThatIsDue(t *testing.T) {
	m := standin.Open(t, "hccl")
	s := openSolo(t, m, 0, false)
	m.Stall(standin.Work)
	ticket, polls := s.start(t), m.Calls()["aclrtQueryEventStatus"]
	var waiter sync.WaitGroup
	defer waiter.Wait()
	waiter.Go(func() {
		assert.Eventually(t, func() bool { return m.Calls()["aclrtQueryEventStatus"] > polls }, standin.Timeout, time.Millisecond)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Error(t, s.Wait(ctx, ticket))
	})
	next, err := hccl.New().Open(t.Context(), hal.Config{Settings: hal.Settings{Logger: slog.Default()}, Group: standin.Alone{}, Device: s.device})
	require.NoError(t, err)
	assert.NoError(t, s.Close())
	ticket, err = next.Submit(t.Context(), s.stream, nil)
	assert.NoError(t, errors.Join(err, next.Wait(t.Context(), ticket), next.Close()))
}

func TestCloseRepeatsAnAbortThatFailed(t *testing.T) {
	m := standin.Open(t, "hccl")
	s := openSolo(t, m, 0, false)
	m.Stall(standin.Work)
	s.start(t)
	m.Fail("aclrtDeviceTaskAbort", 1)
	assert.ErrorContains(t, s.abort(t), "aclrtDeviceTaskAbort")
	assert.NoError(t, s.Close())
}

// Without the comparison of calls, the survivors' work is on their devices when they lose their peer.
func TestShrinkAbortsWorkThatWaitsForALostRank(t *testing.T) {
	for _, stuckIn := range []string{"world", "child"} {
		t.Run(stuckIn, func(t *testing.T) {
			m := standin.Open(t, "hccl")
			var warm, queued sync.WaitGroup
			warm.Add(3)
			queued.Add(2)
			require.NoError(t, ccl.Run(t.Context(), 3, func(ctx context.Context, world *ccl.Comm) error {
				child, err1 := world.Split(ctx, 0, 0)
				pair, err2 := world.Split(ctx, world.Rank()%2, 0) // that of ranks 0 and 2 stays idle
				memory, err3 := world.Alloc(1, ccl.Int32)
				if err := errors.Join(err1, err2, err3); err != nil {
					return err
				}
				c := map[string]*ccl.Comm{"world": world, "child": child}[stuckIn]
				var sum ccl.Batch
				sum.AllReduce(memory, memory, ccl.Sum)
				err := c.Do(ctx, &sum)
				warm.Done()
				if warm.Wait(); world.Rank() == 1 {
					queued.Wait()
					return errors.Join(err, pair.Close(), child.Close(), world.Close())
				}
				work, err := c.Enqueue(ctx, 0, &sum)
				if queued.Done(); err != nil {
					return err
				}
				next, survivors, err := world.Shrink(ctx)
				if err != nil {
					return err
				}
				assert.Equal(t, []int{0, 2}, survivors)
				assert.Error(t, work.Wait())
				assert.Error(t, countRanks(ctx, pair))
				if work, err = next.Enqueue(ctx, 0, &sum); err != nil {
					return err
				}
				return errors.Join(work.Wait(), pair.Close(), child.Close(), world.Close(), countRanksAndSplit(ctx, next))
			}, vendor.Options(ccl.WithCheck(false))...))
			assert.Equal(t, 2, m.Calls()["aclrtDeviceTaskAbort"])
		})
	}
}
