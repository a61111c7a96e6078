//go:build cgo && linux

package standin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/hal/haltest"
	"github.com/ccl/ccl/internal/config"
)

// Vendor is a backend to test on the stand-in of its name.
type Vendor struct {
	New     func() hal.Backend
	Library string // for ccl.WithLibrary, or empty for the usual search

	// AsyncCode is an error that the vendor reports for a communicator, rather than from a call.
	AsyncCode int
	// Quiet lists the functions whose failure need not reach the caller, such as those that only tidy up.
	Quiet []string
	// NoAbort says that stalled work may keep its memory until the stall ends, so that Close has to be repeated.
	NoAbort bool
}

// Suite runs every test of this package on v.
func Suite(t *testing.T, v Vendor) {
	t.Helper()
	t.Run("haltest", v.Conformance)
	t.Run("each call fails", v.FailEachCall)
	t.Run("cancel", v.Cancel)
	t.Run("asynchronous error", v.AsyncError)
	t.Run("caller's streams", v.Enqueue)
	t.Run("waiting sleeps", v.WaitingSleeps)
	t.Run("processes", v.Processes)
}

func (v Vendor) name() string { return v.New().Name() }

// Options returns the options that select a new instance of the backend, followed by more.
func (v Vendor) Options(more ...ccl.Option) []ccl.Option {
	b := v.New()
	return slices.Concat([]ccl.Option{
		ccl.WithBackend(b.Name()), ccl.WithLibrary(v.Library), ccl.WithTimeout(Timeout), ccl.WithLogger(quiet),
		func(s *config.Settings) { s.Instance = b },
	}, more)
}

var quiet = slog.New(slog.DiscardHandler)

// OpenDevice opens a device as a program's own kernels would, beside ccl's use of it. It is closed when the test ends.
func (v Vendor) OpenDevice(tb testing.TB, ordinal int) hal.Device {
	tb.Helper()
	b, ok := v.New().(hal.Accelerator)
	require.True(tb, ok)
	settings := hal.Settings{Library: v.Library, Logger: quiet}
	_, err := b.Probe(settings)
	require.NoError(tb, err)
	d, err := b.OpenDevice(settings, ordinal)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, d.Close()) })
	return d
}

// Conformance runs package haltest. That skips some parts if there is no abort, and [Vendor.Cancel] takes their place.
func (v Vendor) Conformance(t *testing.T) {
	Open(t, v.name())
	if v.NoAbort {
		require.NoError(t, haltest.Check(t.Context(), v.New(), ccl.WithLibrary(v.Library), ccl.WithLogger(quiet)))
		return
	}
	haltest.Run(t, v.New(), ccl.WithLibrary(v.Library), ccl.WithLogger(quiet))
}

// stuck runs an all-reduce on two ranks that the device never completes, calls interrupt once both are in it,
// and returns each rank's error.
func (v Vendor) stuck(t *testing.T, m *Model, onDevice bool, interrupt func(cancel func())) []error {
	t.Helper()
	call, cancel := context.WithCancel(t.Context())
	defer cancel()
	var joined sync.WaitGroup // a backend may try its communicator while joining
	joined.Add(2)
	interrupted := make(chan struct{})
	go func() {
		defer close(interrupted)
		m.AwaitStalled(t, 2)
		interrupt(cancel)
	}()
	errs := make([]error, 2)
	returned := []chan struct{}{make(chan struct{}), make(chan struct{})}
	err := ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) (err error) {
		joined.Done()
		joined.Wait()
		m.Stall(Work)
		buffer := ccl.Slice(make([]float32, 100))
		if onDevice {
			if buffer, err = c.Alloc(100, ccl.Float32); err != nil {
				return err
			}
		}
		errs[c.Rank()] = c.AllReduce(call, buffer, buffer, ccl.Sum)
		close(returned[c.Rank()])
		<-returned[1-c.Rank()]
		assert.ErrorIs(t, c.Barrier(ctx), ccl.ErrAborted)
		if v.NoAbort {
			m.Release()
			assert.Eventually(t, func() bool { return c.Close() == nil }, Timeout, 10*time.Millisecond)
		}
		return c.Close()
	}, v.Options()...)
	<-interrupted
	m.Release()
	require.NoError(t, err)
	return errs
}

// Cancel checks that a context ends a call that the device never completes, and that everything is then released.
func (v Vendor) Cancel(t *testing.T) {
	m := Open(t, v.name())
	for _, onDevice := range []bool{false, true} {
		errs := v.stuck(t, m, onDevice, func(cancel func()) { cancel() })
		require.ErrorIs(t, errors.Join(errs...), context.Canceled)
		for _, err := range errs {
			assert.True(t, errors.Is(err, context.Canceled) || errors.Is(err, ccl.ErrPeer), "%v", err)
		}
	}
}

// AsyncError checks that an error which only the communicator reports ends the call, with the vendor's code.
func (v Vendor) AsyncError(t *testing.T) {
	m := Open(t, v.name())
	for _, onDevice := range []bool{false, true} {
		var codes []int
		for _, err := range v.stuck(t, m, onDevice, func(func()) { m.AsyncError(v.AsyncCode) }) {
			var e *ccl.Error
			require.ErrorAs(t, err, &e)
			if errors.Is(err, ccl.ErrBackend) {
				codes = append(codes, e.Code)
			} else {
				require.ErrorIs(t, err, ccl.ErrPeer)
			}
		}
		assert.Contains(t, codes, v.AsyncCode)
	}
}

// WaitingSleeps checks that a rank which waits for the device does not keep asking it.
func (v Vendor) WaitingSleeps(t *testing.T) {
	m := Open(t, v.name())
	v.stuck(t, m, true, func(cancel func()) {
		defer cancel()
		time.Sleep(200 * time.Millisecond)
		start, before := time.Now(), cpuTime(t)
		time.Sleep(time.Second)
		cores := (cpuTime(t) - before).Seconds() / time.Since(start).Seconds()
		t.Logf("two waiting ranks and the stand-in use %.1f%% of a core", 100*cores)
		assert.Less(t, cores, 0.25) // spinning would be 2
	})
}

func cpuTime(t *testing.T) time.Duration {
	t.Helper()
	var usage syscall.Rusage
	assert.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Enqueue checks that batches run between the caller's own work on its streams, and in order across those streams.
func (v Vendor) Enqueue(t *testing.T) {
	t.Setenv("STANDIN_LAG_US", "200000") // so that what nothing waits for has not run
	Open(t, v.name())
	devices := []hal.Device{v.OpenDevice(t, 0), v.OpenDevice(t, 1)}
	require.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
		d := devices[c.Rank()]
		first, err1 := d.NewStream()
		second, err2 := d.NewStream()
		pinned, err3 := d.AllocPinned(64)
		if err := errors.Join(err1, err2, err3); err != nil {
			return err
		}
		err := enqueueChain(ctx, c, d, pinned, first, second)
		return errors.Join(err, d.FreePinned(pinned), d.FreeStream(first), d.FreeStream(second))
	}, v.Options()...))
}

// enqueueChain uploads on one stream, sums on that, on the default and on another, and downloads on the last.
func enqueueChain(ctx context.Context, c *ccl.Comm, d hal.Device, pinned []byte, first, last hal.Stream) error {
	buffer, err := c.Alloc(len(pinned), ccl.Int8)
	if err != nil {
		return err
	}
	host, device := hal.HostMem(pinned), hal.Mem{Addr: buffer.Addr(), Size: len(pinned)}
	for i := range pinned {
		pinned[i] = byte(c.Rank() + 1)
	}
	if err := d.Copy(first, device, host); err != nil {
		return err
	}
	var sum ccl.Batch
	sum.AllReduce(buffer, buffer, ccl.Sum)
	var work *ccl.Work
	for _, stream := range []hal.Stream{first, 0, last} {
		if work, err = c.Enqueue(ctx, uintptr(stream), &sum); err != nil {
			return err
		}
	}
	if err := errors.Join(d.Copy(last, host, device), d.Sync(ctx, last)); err != nil {
		return err
	}
	if want := slices.Repeat([]byte{(1 + 2) * 2 * 2}, len(pinned)); !slices.Equal(pinned, want) {
		return fmt.Errorf("rank %d has %v, want %v", c.Rank(), pinned, want)
	}
	return work.Wait()
}
