package ccl_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

func residentPeak(t *testing.T) (bytes int) {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &bytes)
	require.NoError(t, err)
	return bytes << 10
}

func TestBuffersNeedLittleExtraMemory(t *testing.T) {
	if !*large {
		t.Skip("the bound says nothing of small buffers; pass -large")
	}
	const size = 1<<31 + 1<<20 + 6
	data := [2][]int8{make([]int8, size), make([]int8, size)}
	for _, d := range data {
		for i := 0; i < size; i += 4096 {
			d[i] = 1
		}
	}
	debug.FreeOSMemory()
	before := residentPeak(t)
	marks := []int{0, size/2 - 1, size / 2, 1 << 31, size - 1}

	for _, p := range []path{goroutines, shared, tcp, asProduct} {
		require.NoError(t, p.run(2, func(ctx context.Context, c *ccl.Comm) error {
			mine := data[c.Rank()]
			all := ccl.Slice(mine)
			// Before each call, the marks are 1 on rank 0 and 2 on rank 1.
			check := func(call func() error, want ...int8) {
				for _, i := range marks {
					mine[i] = int8(c.Rank() + 1)
				}
				assert.NoError(t, call())
				for n, i := range marks {
					assert.Equal(t, want[n], mine[i], "%v: element %d", p, i)
				}
			}
			check(func() error { return c.AllReduce(ctx, all, all, ccl.Sum) }, 3, 3, 3, 3, 3)
			check(func() error { return c.Broadcast(ctx, all, 1) }, 2, 2, 2, 2, 2)
			check(func() error { return c.AllGather(ctx, all, all.Sub(c.Rank()*size/2, (c.Rank()+1)*size/2)) }, 1, 1, 2, 2, 2)
			check(func() error {
				if c.Rank() == 0 {
					return c.Send(ctx, all, 1)
				}
				return c.Recv(ctx, all, 0)
			}, 1, 1, 1, 1, 1)
			return nil
		}, ccl.WithTimeout(10*time.Minute)))
	}
	assert.Less(t, residentPeak(t)-before, 256<<20)
}

func TestWaitingRankSleeps(t *testing.T) {
	spent := func() time.Duration {
		var usage syscall.Rusage
		assert.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	const wait = 700 * time.Millisecond
	for _, p := range []path{goroutines, shared, tcp} {
		require.NoError(t, p.run(3, func(ctx context.Context, c *ccl.Comm) error {
			assert.NoError(t, c.Barrier(ctx))
			switch c.Rank() {
			case 0:
				debug.FreeOSMemory() // or the collector might run meanwhile
				before := spent()
				time.Sleep(wait)
				assert.Less(t, spent()-before, 2*wait*5/100, p)
				assert.NoError(t, c.Send(ctx, floats(1), 1))
			case 1:
				assert.NoError(t, c.Recv(ctx, floats(1), 0))
			}
			return c.Barrier(ctx)
		}))
	}
}

func TestTCPTakesOverFromSharedMemory(t *testing.T) {
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: min(limit.Max, 1<<29), Max: limit.Max}))
	defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)) }()

	var log lockedBuffer
	require.NoError(t, shared.run(3, func(ctx context.Context, c *ccl.Comm) error {
		x, err := c.Alloc(1, ccl.Int64)
		assert.NoError(t, err)
		sum := []int{c.Rank() + 1}
		assert.NoError(t, c.Copy(ctx, x, ccl.Slice(sum)))
		assert.NoError(t, c.AllReduce(ctx, ccl.Slice(sum), x, ccl.Sum))
		assert.Equal(t, 6, sum[0])
		return nil
	}, ccl.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
	assert.Contains(t, log.String(), "using TCP")
}
