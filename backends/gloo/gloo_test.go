//go:build gloo && cgo

package gloo_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/gloo"
	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/hal/haltest"
)

// patience only ever ends a test that has failed.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		os.Exit(rankMain(role))
	}
	goleak.VerifyTestMain(m)
}

// run runs fn on Gloo ranks that are goroutines.
func run(t *testing.T, ranks int, fn func(context.Context, *ccl.Comm) error, opts ...ccl.Option) {
	t.Helper()
	opts = append([]ccl.Option{ccl.WithBackend("gloo"), ccl.WithTimeout(patience), ccl.WithLogger(slog.New(slog.DiscardHandler))}, opts...)
	require.NoError(t, ccl.Run(t.Context(), ranks, fn, opts...))
}

func TestSuite(t *testing.T) { haltest.Run(t, gloo.New()) }

func TestProbe(t *testing.T) {
	info, err := gloo.New().Probe(hal.Settings{})
	require.NoError(t, err)
	assert.Equal(t, "gloo", info.Product)
	assert.Regexp(t, `^\d+\.\d+\.\d+$`, info.Version)
	assert.Contains(t, filepath.Base(info.Library), "libgloo.so")
	assert.True(t, strings.HasPrefix(info.Library, os.Getenv("CCL_TEST_GLOO_IN")), "ci/gloo meant another library than %s", info.Library)

	_, err = gloo.New().Probe(hal.Settings{Library: info.Library})
	assert.NoError(t, err)
	_, err = gloo.New().Probe(hal.Settings{Library: os.Args[0]})
	assert.ErrorIs(t, err, hal.ErrUnavailable)
	assert.ErrorContains(t, err, "GOCCL_LIBRARY")
}

func TestMatrixSaysWhatTheBackendHas(t *testing.T) {
	conn := connect(t, 1, plain)[0]
	for _, k := range hal.Kinds() {
		for _, dtype := range hal.DTypes() {
			for _, op := range hal.ReduceOps() {
				if !k.Reduces() {
					op = 0
				}
				if k == hal.Barrier {
					dtype = 0
				}
				answer, err := caps.Check(caps.Query{Product: "gloo", Collective: k, DType: dtype, Op: op})
				require.NoError(t, err)
				assert.Equal(t, answer.Verdict == caps.Native, conn.Has(k, dtype, op), "%v %v %v", k, dtype, op)
			}
		}
	}
}

// cgo would refuse a pointer into this.
type layer struct {
	name    *string
	weights [3]float32
}

var global [2][3]float32

func TestBuffersInAnyGoMemory(t *testing.T) {
	run(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		l := &layer{name: new(fmt.Sprint("rank ", c.Rank())), weights: [3]float32{1, 2, float32(c.Rank())}}
		err := c.AllReduce(ctx, ccl.Slice(global[c.Rank()][:]), ccl.Slice(l.weights[:]), ccl.Sum)
		assert.Equal(t, [3]float32{2, 4, 1}, global[c.Rank()], *l.name)
		return err
	})
}

// Gloo's own float16 keeps its old value when the new one equals the old one's bits read as a number.
func TestFloat16SumThatGlooSkips(t *testing.T) {
	const one, large = 0x3c00, 0x7380 // 1 + 15360 rounds to 15360, and one's bits are that number
	run(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		halves := []uint16{one, large, one, large, one}[c.Rank():][:4]
		buf := ccl.SliceAs(halves, ccl.Float16)
		err := c.AllReduce(ctx, buf, buf, ccl.Sum)
		assert.Equal(t, []uint16{large, large, large, large}, halves)
		return err
	})
}

func TestReduceLongerThanItsScratch(t *testing.T) {
	const count = 5<<20 + 3 // two windows and a part
	run(t, 3, func(ctx context.Context, c *ccl.Comm) error {
		v := make([]int32, count)
		for i := range v {
			v[i] = int32(i + c.Rank())
		}
		if err := c.Reduce(ctx, ccl.Slice(v), ccl.Slice(v), ccl.Sum, 1); err != nil {
			return err
		}
		for i, got := range v {
			if want := []int{i, 3*i + 3, i + 2}[c.Rank()]; int(got) != want {
				return fmt.Errorf("element %d is %d, want %d", i, got, want)
			}
		}
		return nil
	})
}

func TestCountBeyondInt32(t *testing.T) {
	edge := 1 << 31 // the two ranks take 4 GiB
	if testing.Short() {
		edge = 1 << 21
	}
	count := edge + 1001
	marks := []int{0, edge / 2, edge - 1, edge, count - 1}
	run(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		v, err := unix.Mmap(-1, 0, count, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			return err
		}
		defer func() { assert.NoError(t, unix.Munmap(v)) }()
		_ = unix.Madvise(v, unix.MADV_HUGEPAGE) // only faster
		buf := ccl.Slice(v)
		mark := func() {
			for i, at := range marks {
				v[at] = uint8((i + 1) * (c.Rank() + 1))
			}
		}
		expect := func(factor int) {
			for i, at := range marks {
				assert.Equal(t, uint8((i+1)*factor), v[at], "element %d", at)
			}
		}
		mark()
		assert.NoError(t, c.AllReduce(ctx, buf, buf, ccl.Sum))
		expect(3)
		mark()
		assert.NoError(t, c.Broadcast(ctx, buf, 1)) // one message
		expect(2)
		return nil
	})
}

// The root's send completes when the kernel has the data, and it closes while its peers are still reading.
func TestCloseKeepsWhatWasSent(t *testing.T) {
	for range 10 {
		run(t, 3, func(ctx context.Context, c *ccl.Comm) error {
			v := make([]byte, 3<<20)
			if c.Rank() == 0 {
				v[len(v)-1] = 7
			}
			assert.NoError(t, c.Broadcast(ctx, ccl.Slice(v), 0))
			assert.NoError(t, c.Close())
			assert.Equal(t, byte(7), v[len(v)-1])
			return nil
		})
	}
}

// With GOCCL_CHECK=off nothing keeps a message from a receive of another length, which aborts plain Gloo.
func TestUncheckedLengthsNeverMeet(t *testing.T) {
	for _, lengths := range [][2]int{{100, 10}, {10, 100}} {
		run(t, 2, func(ctx context.Context, c *ccl.Comm) error {
			ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			defer cancel()
			err := c.Broadcast(ctx, ccl.Slice(make([]int32, lengths[c.Rank()])), 0)
			assert.Error(t, err)
			assert.NotErrorIs(t, err, ccl.ErrBackend)
			return nil
		}, ccl.WithCheck(false))
	}
}

// Each of Gloo's I/O threads has an epoll descriptor, which it closes after the thread has ended.
func TestNoDescriptorIsLeft(t *testing.T) {
	job := func(giveUp bool) {
		run(t, 3, func(ctx context.Context, c *ccl.Comm) error {
			if !giveUp {
				return c.Barrier(ctx)
			}
			ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
			defer cancel()
			assert.Error(t, c.Recv(ctx, ccl.Slice(make([]byte, 1)), (c.Rank()+1)%3))
			return nil
		}, ccl.WithCheck(false))
	}
	job(false) // the runtime opens its own
	before := descriptors(t)
	job(false)
	job(true)
	assert.Equal(t, before, descriptors(t))
}

// descriptors lists this process's sockets and epoll instances.
func descriptors(t *testing.T) map[string]string {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	open := map[string]string{}
	for _, e := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + e.Name()); strings.HasPrefix(target, "socket:") || strings.Contains(target, "eventpoll") {
			open[e.Name()] = target
		}
	}
	return open
}

func TestWarmSubmitAllocatesNoGoMemory(t *testing.T) {
	conn := connect(t, 1, plain)[0]
	v := hal.HostMem(make([]byte, 64))
	ops := []hal.Op{{Kind: hal.AllReduce, DType: hal.Int8, Reduce: hal.Sum, Count: 64, Dst: v, Src: v}}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		if _, err := conn.Submit(t.Context(), 0, ops); err != nil {
			t.Fatal(err)
		}
	}))
}

func ExampleNew() {
	backend := gloo.New() // the tag has already registered it
	err := ccl.Run(context.Background(), 3, func(ctx context.Context, c *ccl.Comm) error {
		v := []int32{int32(c.Rank())}
		err := c.AllReduce(ctx, ccl.Slice(v), ccl.Slice(v), ccl.Sum)
		if c.Rank() == 0 {
			fmt.Println(c.Backend(), v)
		}
		return err
	}, ccl.WithBackend(backend.Name()))
	fmt.Println(err)
	// Output:
	// gloo [3]
	// <nil>
}
