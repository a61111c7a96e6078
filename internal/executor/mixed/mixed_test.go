package mixed_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/executor/mixed"
	"github.com/ccl/ccl/internal/launch/port"
	"github.com/ccl/ccl/internal/test/simulator"
	"github.com/ccl/ccl/internal/tool/verify"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// vendors has a simulator for each letter of a job but 'c', which is a CPU rank.
func vendors(t *testing.T) map[byte]simulator.Accelerator {
	t.Helper()
	all := map[byte]simulator.Accelerator{
		'n': simulator.New(simulator.Library{Name: "green", Product: "nvidia", Release: "2.28.9"}),
		'm': simulator.New(simulator.Library{Name: "purple", Product: "metax"}),
		'a': simulator.New(simulator.Library{Name: "red", Product: "atlas-a2"}),
		'd': simulator.New(simulator.Library{Name: "small", Product: "atlas-300i-duo"}),
	}
	t.Cleanup(func() {
		for _, b := range all {
			live, _ := b.Usage()
			assert.NoError(t, b.Fault())
			assert.Zero(t, live)
		}
	})
	return all
}

// join runs fn on a rank for each letter of job, and returns their errors.
func join(t *testing.T, job string, fn func(context.Context, *ccl.Comm) error, opts ...ccl.Option) []error {
	t.Helper()
	master, err := port.Reserve()
	require.NoError(t, err)
	defer master.Release()
	backends, errs := vendors(t), make([]error, len(job))
	var ranks errgroup.Group
	var joined sync.WaitGroup // so that a failure in fn does not reach a rank that is still in Join
	joined.Add(len(job))
	for rank := range len(job) {
		own := ccl.WithBackend("fake")
		if b, ok := backends[job[rank]]; ok {
			own = func(s *config.Settings) { s.Instance = b }
		}
		ranks.Go(func() error {
			c, err := ccl.Join(t.Context(), master.Addr(), rank, len(job), append([]ccl.Option{
				own, ccl.WithDevice(rank), ccl.WithTimeout(time.Minute), ccl.WithLogger(slog.New(slog.DiscardHandler)),
			}, opts...)...)
			if joined.Done(); err != nil {
				return err
			}
			joined.Wait()
			errs[rank] = fn(t.Context(), c)
			return c.Close()
		})
	}
	require.NoError(t, ranks.Wait())
	return errs
}

func succeed(t *testing.T, job string, fn func(context.Context, *ccl.Comm) error, opts ...ccl.Option) {
	t.Helper()
	require.NoError(t, errors.Join(join(t, job, fn, opts...)...))
}

func TestEveryOperation(t *testing.T) {
	mixed.UseChunks(t, 3000)
	jobs := []string{"nanca", "nc", "aaann", "cdncdnd"}
	if testing.Short() {
		jobs = jobs[:1]
	}
	for _, job := range jobs {
		t.Run(job, func(t *testing.T) {
			succeed(t, job, func(ctx context.Context, c *ccl.Comm) error {
				report, err := verify.Run(ctx, c, verify.Options{})
				assert.Empty(t, report.Failures)
				for _, row := range report.Rows {
					if k, err := hal.ParseKind(row.Name); err == nil && !k.PointToPoint() {
						assert.Zero(t, row.Refused, row.Name)
					}
				}
				return err
			}, ccl.WithPolicy("portable"))
		})
	}
}

func TestLongAveragesOfNarrowFloats(t *testing.T) {
	mixed.UseChunks(t, 1000)
	succeed(t, "ananc", func(ctx context.Context, c *ccl.Comm) error {
		const big, n = 0x7B53, 301 // 60000 as float16; a group's sum is past the largest
		x, part := slices.Repeat([]uint16{big}, 5*n), make([]uint16, n)
		all := ccl.SliceAs(x, ccl.Float16)
		err := errors.Join(c.AllReduce(ctx, all, all, ccl.Avg), c.ReduceScatter(ctx, ccl.SliceAs(part, ccl.Float16), all, ccl.Avg))
		assert.Equal(t, slices.Repeat([]uint16{big}, 5*n), x)
		assert.Equal(t, x[:n], part)
		return err
	})
}

func TestAllRanksGetTheSameBits(t *testing.T) {
	mixed.UseChunks(t, 1000)
	const job = "nancamn"
	results := make([][]float32, len(job))
	succeed(t, job, func(ctx context.Context, c *ccl.Comm) error {
		x, random := make([]float32, 997), rand.New(rand.NewPCG(1, uint64(c.Rank())))
		for i := range x {
			x[i] = float32(random.NormFloat64())
		}
		results[c.Rank()] = x
		return c.AllReduce(ctx, ccl.Slice(x), ccl.Slice(x), ccl.Avg)
	})
	for _, x := range results[1:] {
		assert.Equal(t, results[0], x)
	}
}

func TestTheVerdictIsTheWorstOfTheGroups(t *testing.T) {
	succeed(t, "nanac", func(ctx context.Context, c *ccl.Comm) error {
		single, double := ccl.Slice([]float32{1}), ccl.Slice([]float64{1})
		for _, tc := range []struct {
			x    ccl.Buffer
			op   ccl.ReduceOp
			want ccl.Verdict
		}{{single, ccl.Sum, caps.Native}, {single, ccl.Avg, caps.Composed}, {double, ccl.Sum, caps.Unsupported}} {
			var b ccl.Batch
			b.AllReduce(tc.x, tc.x, tc.op)
			verdict, _ := c.Check(&b)
			assert.Equal(t, tc.want, verdict)
		}
		err := c.AllReduce(ctx, double, double, ccl.Sum)
		assert.ErrorIs(t, err, ccl.ErrUnsupported)
		assert.ErrorContains(t, err, "atlas-a2")
		return c.Barrier(ctx)
	})
}

func TestSplitByVendorIsPlain(t *testing.T) {
	const job = "nana"
	succeed(t, job, func(ctx context.Context, c *ccl.Comm) error {
		x, err := c.Alloc(4, ccl.Float32)
		if err != nil {
			return err
		}
		var b ccl.Batch
		b.AllReduce(x, x, ccl.Sum)
		_, err = c.Enqueue(ctx, 0, &b)
		assert.ErrorIs(t, err, ccl.ErrUnsupported)

		child, err := c.Split(ctx, int(job[c.Rank()]), 0)
		if err != nil {
			return err
		}
		assert.Equal(t, []string{"green", "red"}[c.Rank()%2], child.Backend())
		w, err := child.Enqueue(ctx, 0, &b)
		if err == nil {
			err = w.Wait()
		}
		return errors.Join(err, child.Close())
	})
}

func TestABatchHasMessagesWithinAndBetweenGroups(t *testing.T) {
	succeed(t, "nna", func(ctx context.Context, c *ccl.Comm) error {
		x := []int32{-1}
		var b ccl.Batch
		b.Recv(ccl.Slice(x), (c.Rank()+2)%3)
		b.Send(ccl.Slice([]int32{int32(c.Rank())}), (c.Rank()+1)%3)
		err := c.Do(ctx, &b)
		assert.Equal(t, []int32{int32(c.Rank()+2) % 3}, x)
		return err
	})
}

func TestFailures(t *testing.T) {
	mixed.UseChunks(t, 1000)
	const job, culprit = "nanac", 3
	sum := func(ctx context.Context, c *ccl.Comm, n int) error {
		x := ccl.Slice(make([]float32, n))
		return c.AllReduce(ctx, x, x, ccl.Sum)
	}
	t.Run("mismatch", func(t *testing.T) {
		for _, err := range join(t, job, func(ctx context.Context, c *ccl.Comm) error { return sum(ctx, c, 1000+c.Rank()/culprit) }) {
			assert.ErrorIs(t, err, ccl.ErrMismatch)
		}
	})
	for _, check := range []bool{true, false} {
		t.Run("death", func(t *testing.T) {
			errs := join(t, job, func(ctx context.Context, c *ccl.Comm) error { return sum(ctx, c, 1000) }, ccl.WithCheck(check),
				func(s *config.Settings) {
					s.Intercept = func(_ context.Context, rank int, _ []hal.Op) error {
						if rank == culprit {
							return config.ErrDie
						}
						return nil
					}
				})
			for _, err := range slices.Delete(errs, culprit, culprit+1) {
				var detail *ccl.Error
				require.ErrorIs(t, err, ccl.ErrPeer)
				require.ErrorAs(t, err, &detail)
				assert.Equal(t, []int{culprit}, detail.Peers)
			}
		})
		t.Run("cancel", func(t *testing.T) {
			left := make(chan struct{})
			errs := join(t, job, func(ctx context.Context, c *ccl.Comm) error {
				switch c.Rank() {
				case culprit:
					<-left
					return nil
				case 0:
					defer close(left)
					limited, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
					defer cancel()
					return sum(limited, c, 1000)
				}
				return sum(ctx, c, 1000)
			}, ccl.WithCheck(check))
			require.ErrorIs(t, errs[0], context.DeadlineExceeded)
			for _, rank := range []int{1, 2, 4} {
				assert.ErrorIs(t, errs[rank], ccl.ErrPeer)
			}
		})
	}
}

func TestSurvivorsCarryOn(t *testing.T) {
	const job, culprit = "nanac", 1
	succeed(t, job, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == culprit {
			return nil
		}
		x := []int32{int32(c.Rank())}
		assert.ErrorIs(t, c.AllReduce(ctx, ccl.Slice(make([]int32, 1)), ccl.Slice(x), ccl.Sum), ccl.ErrPeer)
		next, old, err := c.Shrink(ctx)
		if err != nil {
			return err
		}
		assert.Equal(t, []int{0, 2, 3, 4}, old)
		err = next.AllReduce(ctx, ccl.Slice(x), ccl.Slice(x), ccl.Sum)
		assert.Equal(t, []int32{9}, x)
		return errors.Join(err, next.Close())
	})
}
