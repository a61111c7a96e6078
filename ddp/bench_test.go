package ddp_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp"
)

// twoHundred returns 200 float32 tensors with total elements, their lengths spread evenly over four decades.
func twoHundred(total int) (params []ddp.Param) {
	weight := func(i int) float64 { return math.Pow(1e4, float64(i*77%200)/199) }
	var sum float64
	for i := range 200 {
		sum += weight(i)
	}
	left := total
	for i := range 200 {
		n := max(1, int(weight(i)/sum*float64(total)))
		if i == 199 {
			n = left
		}
		p, _, grad := floats(fmt.Sprint(i), n)
		for j := range grad {
			grad[j] = float32(1 + j%7)
		}
		params, left = append(params, p), left-n
	}
	return params
}

func overlapped(ctx context.Context, m *ddp.Model, samples int) error {
	err := m.Begin(ctx, samples)
	for i := 199; i >= 0 && err == nil; i-- {
		err = m.Ready(i)
	}
	return errors.Join(err, m.Wait())
}

func keep(float64) error { return nil }

func TestWarmStepsAllocateNothing(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector moves Convert's blocks to the heap, and empties the pool that Start draws on")
	}
	for _, product := range []string{"", "nvidia", "atlas-300i-duo"} {
		for _, bfloat16 := range []bool{false, true} {
			ccltest.Run(t, ccltest.Job{Ranks: 2, Product: product}, func(ctx context.Context, c *ccl.Comm) error {
				params := twoHundred(5000)
				m, err := ddp.New(ctx, c, params, ddp.WithBucketBytes(8<<10), ddp.WithBFloat16(bfloat16))
				if err != nil {
					return err
				}
				err = c.Barrier(ctx) // the first allocates, and rank 1 can reach it while rank 0 still measures
				measure := func(runs int, step func() error) {
					run := func() { err = errors.Join(err, step()) }
					defer func() { err = errors.Join(err, c.Barrier(ctx)) }() // or rank 1's leaving would be counted
					if c.Rank() == 0 {
						assert.Zero(t, testing.AllocsPerRun(runs, run), "product %q, bfloat16 %t", product, bfloat16)
						return
					}
					for range 1 + runs {
						run()
					}
				}
				measure(30, func() error { return errors.Join(m.Average(ctx, 1), m.Average(ctx, 1+c.Rank()), m.Verify(ctx)) })
				measure(30, func() error { return errors.Join(m.Accumulate(ctx, 1), m.Update(ctx, 1+c.Rank(), keep)) })
				measure(30, func() error {
					err := m.Average(ctx, 1)
					_, clipping := m.Clip(ctx, 1)
					return errors.Join(err, clipping)
				})
				// This takes more runs, as the communicator's queue grows whenever it is longer than before.
				measure(150, func() error { return overlapped(ctx, m, 1) })
				return err
			})
		}
	}
}

// BenchmarkAverage averages 200 tensors of 25 MB in all. It takes turns with the baseline, which copies them into one
// buffer from Alloc, all-reduces that and copies them back, and reports the ratio of the two medians.
func BenchmarkAverage(b *testing.B) {
	for _, ranks := range []int{2, 4} {
		for _, manner := range []string{"even", "uneven", "overlapped", "bfloat16"} {
			b.Run(fmt.Sprintf("ranks=%d/%s", ranks, manner), func(b *testing.B) {
				onRanks(b, ranks, func(ctx context.Context, c *ccl.Comm) error { return takeTurns(ctx, b, c, manner) })
			})
		}
	}
}

// BenchmarkUpdate has the same tensors, and an optimizer that does nothing. Its baseline is Average.
func BenchmarkUpdate(b *testing.B) {
	for _, ranks := range []int{2, 4} {
		for extra, manner := range []string{"even", "uneven"} {
			b.Run(fmt.Sprintf("ranks=%d/%s", ranks, manner), func(b *testing.B) {
				onRanks(b, ranks, func(ctx context.Context, c *ccl.Comm) error {
					m, err := ddp.New(ctx, c, twoHundred(benchLen))
					if err != nil {
						return err
					}
					samples := 32 + extra*c.Rank()
					average := func() error { return m.Average(ctx, samples) }
					return compareTimes(ctx, b, c, func() error { return m.Update(ctx, samples, keep) }, average)
				})
			})
		}
	}
}

const benchLen = 25_000_000 / 4

func takeTurns(ctx context.Context, b *testing.B, c *ccl.Comm, manner string) error {
	params := twoHundred(benchLen)
	m, err := ddp.New(ctx, c, params, ddp.WithBFloat16(manner == "bfloat16"))
	if err != nil {
		return err
	}
	flat, err := c.Alloc(benchLen, ccl.Float32)
	if err != nil {
		return err
	}
	average := func() error {
		switch manner {
		case "uneven":
			return m.Average(ctx, 32+c.Rank())
		case "overlapped":
			return overlapped(ctx, m, 32)
		}
		return m.Average(ctx, 32)
	}
	baseline := func() (err error) {
		at := 0
		for _, p := range params {
			err = errors.Join(err, c.Copy(ctx, flat.Sub(at, at+p.Grad.Len()), p.Grad))
			at += p.Grad.Len()
		}
		err, at = errors.Join(err, c.AllReduce(ctx, flat, flat, ccl.Avg)), 0
		for _, p := range params {
			err = errors.Join(err, c.Copy(ctx, p.Grad, flat.Sub(at, at+p.Grad.Len())))
			at += p.Grad.Len()
		}
		return err
	}
	return compareTimes(ctx, b, c, average, baseline)
}

func compareTimes(ctx context.Context, b *testing.B, c *ccl.Comm, subject, baseline func() error) (err error) {
	timed := func(f func() error) time.Duration {
		err = errors.Join(err, c.Barrier(ctx))
		start := time.Now()
		err = errors.Join(err, f(), c.Barrier(ctx))
		return time.Since(start)
	}

	ours, theirs := make([]time.Duration, b.N), make([]time.Duration, b.N)
	for range 3 {
		timed(subject)
		timed(baseline)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for i := range b.N {
		ours[i], theirs[i] = timed(subject), timed(baseline)
	}
	runtime.ReadMemStats(&after)
	err = errors.Join(err, c.Barrier(ctx))
	if c.Rank() == 0 {
		slices.Sort(ours)
		slices.Sort(theirs)
		b.ReportMetric(float64(ours[b.N/2]), "ns/op")
		b.ReportMetric(float64(theirs[b.N/2]), "baseline-ns/op")
		b.ReportMetric(float64(ours[b.N/2])/float64(theirs[b.N/2]), "x-baseline")
		b.ReportMetric(float64((after.Mallocs-before.Mallocs)/uint64(b.N)), "warm-allocs/op")
	}
	return err
}
