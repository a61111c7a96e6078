package host_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/host"
	"github.com/ccl/ccl/internal/launch/port"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// odd has padding, and a size that is no power of two.
type odd struct {
	Digits uint32
	Seen   bool
	Rest   [2]uint16
}

// inOrder is neither commutative nor associative.
func inOrder(a, b odd) odd { return odd{Digits: a.Digits*10 + b.Digits, Seen: a.Seen || b.Seen} }

func exercise(t *testing.T, lengths ...int) func(context.Context, *ccl.Comm) error {
	return func(ctx context.Context, c *ccl.Comm) error {
		element := func(rank, i int) odd { return odd{Digits: uint32(rank + i), Seen: rank == i} }
		for _, length := range lengths {
			x, want := make([]odd, length), make([]odd, length)
			for i := range x {
				x[i], want[i] = element(c.Rank(), i), element(0, i)
				for rank := 1; rank < c.Size(); rank++ {
					want[i] = inOrder(want[i], element(rank, i))
				}
			}
			if err := host.AllReduce(ctx, c, x, inOrder); err != nil {
				return err
			}
			assert.True(t, slices.Equal(want, x), "length %d", length)
		}

		part := func(from, to int) []odd { return slices.Repeat([]odd{element(from, 7*to)}, (from+2*to)%4) }
		var toEach, fromEach, all [][]odd
		for rank := range c.Size() {
			toEach, fromEach, all = append(toEach, part(c.Rank(), rank)), append(fromEach, part(rank, c.Rank())), append(all, part(rank, 0))
		}
		got, err := host.AllToAll(ctx, c, toEach)
		assert.NoError(t, err)
		assert.Equal(t, fromEach, got)
		got, err = host.AllGather(ctx, c, part(c.Rank(), 0))
		if assert.NoError(t, err) {
			_ = append(got[0], odd{})
			assert.Equal(t, all, got)
		}
		return host.AllReduce(ctx, c, make([]struct{}, 5), func(a, _ struct{}) struct{} { return a })
	}
}

func TestResults(t *testing.T) {
	for _, ranks := range []int{1, 2, 3, 5} {
		for _, transport := range []string{"auto", "tcp"} {
			ccltest.Run(t, ccltest.Job{Ranks: ranks, Options: []ccl.Option{ccl.WithTransport(transport)}}, exercise(t, 0, 1, 4, 30, 100_001))
		}
	}
}

func TestEveryProductHasThem(t *testing.T) {
	for _, product := range matrix.Products() {
		options := []ccl.Option{ccl.WithPolicy("strict")}
		if product.Name == "atlas-a2" || product.Name == "atlas-a3" {
			options = append(options, ccl.WithMode("AIV"))
		}
		ccltest.Run(t, ccltest.Job{Ranks: 2, Product: product.Name, Options: options}, exercise(t, 5))
	}
}

func first[T any](a, _ T) T { return a }

func TestRanksThatDiffer(t *testing.T) {
	type call = func(context.Context, *ccl.Comm) error
	for text, calls := range map[string][2]call{
		"of 0 elements of 1 bytes": {
			func(ctx context.Context, c *ccl.Comm) error { return host.AllReduce(ctx, c, []byte{}, first) },
			func(ctx context.Context, c *ccl.Comm) error { return host.AllReduce(ctx, c, []byte{1}, first) },
		},
		"of 2 elements of 4 bytes": {
			func(ctx context.Context, c *ccl.Comm) error { return host.AllReduce(ctx, c, []int32{1, 2}, first) },
			func(ctx context.Context, c *ccl.Comm) error { return host.AllReduce(ctx, c, []int64{1}, first) },
		},
		"AllGather of elements of 2 bytes": {
			func(ctx context.Context, c *ccl.Comm) error { _, err := host.AllGather(ctx, c, []int16{}); return err },
			func(ctx context.Context, c *ccl.Comm) error { _, err := host.AllGather(ctx, c, []int8{}); return err },
		},
		"had a call refused": {
			func(ctx context.Context, c *ccl.Comm) error {
				_, err := host.AllToAll(ctx, c, make([][]byte, 1))
				assert.ErrorIs(t, err, ccl.ErrInvalid)
				_, err = host.AllToAll(ctx, c, make([][]byte, 2))
				return err
			},
			func(ctx context.Context, c *ccl.Comm) error {
				_, err := host.AllToAll(ctx, c, make([][]byte, 2))
				return err
			},
		},
	} {
		errs, err := ccltest.Try(t.Context(), ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error { return calls[c.Rank()](ctx, c) })
		require.NoError(t, err)
		for _, err := range errs {
			assert.ErrorIs(t, err, ccl.ErrMismatch)
			assert.ErrorContains(t, err, text)
		}
	}
}

func refuses[T any](ctx context.Context, t *testing.T, c *ccl.Comm) {
	_, err := host.AllGather(ctx, c, make([]T, 1))
	assert.ErrorIs(t, err, ccl.ErrInvalid)
	_, err = host.AllToAll(ctx, c, make([][]T, c.Size()))
	assert.ErrorIs(t, err, ccl.ErrInvalid)
	assert.ErrorIs(t, host.AllReduce(ctx, c, make([]T, 1), first), ccl.ErrInvalid)
}

func TestRefusals(t *testing.T) {
	refuses[byte](t.Context(), t, nil)
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		refuses[string](ctx, t, c)
		refuses[time.Time](ctx, t, c)
		refuses[[2]struct{ P []int }](ctx, t, c)
		refuses[error](ctx, t, c)
		refuses[unsafe.Pointer](ctx, t, c)
		assert.ErrorIs(t, host.AllReduce(ctx, c, []int{1}, nil), ccl.ErrInvalid)
		return host.AllReduce(ctx, c, []complex128{1}, first)
	})
}

func TestAllReduceNeedsBoundedMemory(t *testing.T) {
	x := [2][]float64{make([]float64, 4<<20), make([]float64, 4<<20)}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error { return host.AllReduce(ctx, c, x[c.Rank()], first) })
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4<<20))
}

// BenchmarkAllReduce alternates with the built-in Sum on 16 MiB, and reports the ratio of their times.
func BenchmarkAllReduce(b *testing.B) {
	for name, join := range map[string]func(func(context.Context, *ccl.Comm) error) error{"goroutines": runTwo, "joined": joinTwo} {
		b.Run(name+"/float32", func(b *testing.B) { require.NoError(b, join(timeAllReduce[float32](b))) })
		b.Run(name+"/float64", func(b *testing.B) { require.NoError(b, join(timeAllReduce[float64](b))) })
	}
}

func runTwo(rank func(context.Context, *ccl.Comm) error) error {
	return ccl.Run(context.Background(), 2, rank, ccl.WithBackend("fake"))
}

// joinTwo runs ranks that share memory as processes do, and cannot read each other's slices.
func joinTwo(rank func(context.Context, *ccl.Comm) error) error {
	master, err := port.Reserve()
	if err != nil {
		return err
	}
	defer master.Release()
	ranks, ctx := errgroup.WithContext(context.Background())
	for r := range 2 {
		ranks.Go(func() error {
			c, err := ccl.Join(ctx, master.Addr(), r, 2, ccl.WithBackend("fake"))
			if err != nil {
				return err
			}
			return errors.Join(rank(ctx, c), c.Close())
		})
	}
	return ranks.Wait()
}

func timeAllReduce[T float32 | float64](b *testing.B) func(context.Context, *ccl.Comm) error {
	return func(ctx context.Context, c *ccl.Comm) error {
		x := make([]T, 16<<20/unsafe.Sizeof(T(0)))
		var ours, builtIn time.Duration
		for range b.N {
			start := time.Now()
			assert.NoError(b, c.AllReduce(ctx, ccl.Slice(x), ccl.Slice(x), ccl.Sum))
			middle := time.Now()
			assert.NoError(b, host.AllReduce(ctx, c, x, func(a, b T) T { return a + b }))
			builtIn, ours = builtIn+middle.Sub(start), ours+time.Since(middle)
		}
		if c.Rank() == 0 {
			b.ReportMetric(float64(ours)/float64(builtIn), "x-Sum")
		}
		return nil
	}
}

func ExampleAllReduce() {
	type best struct {
		Gain float64
		Rank int
	}
	err := ccl.Run(context.Background(), 3, func(ctx context.Context, c *ccl.Comm) error {
		x := []best{{Gain: []float64{0.2, 0.9, 0.4}[c.Rank()], Rank: c.Rank()}}
		err := host.AllReduce(ctx, c, x, func(a, b best) best {
			if b.Gain > a.Gain {
				return b
			}
			return a
		})
		if c.Rank() == 0 {
			fmt.Println(x[0])
		}
		return err
	}, ccl.WithBackend("fake"))
	fmt.Println(err)
	// Output:
	// {0.9 1}
	// <nil>
}
