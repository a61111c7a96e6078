package haltest_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/fake"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/hal/haltest"
	"github.com/ccl/ccl/internal/test/simulator"
)

// An outsider is an unregistered backend that passes each operation to ccl's own engine, through a flaw if it has one.
type outsider struct {
	has  func(hal.Kind, hal.DType, hal.ReduceOp) bool // nil for everything
	flaw func(op hal.Op, do func(hal.Op))
	// failed, if set, is called before Submit returns an error.
	failed func(hal.Op)
}

func (outsider) Name() string                         { return "outsider" }
func (outsider) Probe(hal.Settings) (hal.Info, error) { return hal.Info{}, nil }

func (o outsider) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	engine, err := cfg.Group.Host(ctx)
	if err != nil {
		return nil, err
	}
	return outsiderConn{engine, o}, nil
}

type outsiderConn struct {
	hal.Conn
	outsider
}

func (c outsiderConn) Features() hal.Features { return hal.Features{Complete: c.has == nil} }

func (c outsiderConn) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	return c.has == nil || c.has(k, t, r)
}

func (c outsiderConn) Submit(ctx context.Context, s hal.Stream, ops []hal.Op) (ticket hal.Ticket, err error) {
	defer func() {
		if err != nil && c.failed != nil {
			c.failed(ops[0])
		}
	}()
	if c.flaw == nil || len(ops) != 1 {
		return c.Conn.Submit(ctx, s, ops)
	}
	c.flaw(ops[0], func(op hal.Op) { ticket, err = c.Conn.Submit(ctx, s, []hal.Op{op}) })
	return ticket, err
}

func TestFake(t *testing.T) { haltest.Run(t, fake.New()) }

func TestBackendWithGaps(t *testing.T) {
	t.Parallel()
	haltest.Run(t, outsider{has: func(k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
		return k != hal.Gather && k != hal.AllToAllVC && r != hal.Prod && (t == hal.Float32 || t == hal.Int8)
	}})
}

func TestRefusingEverythingDoesNotPass(t *testing.T) {
	t.Parallel()
	onlyMoves := outsider{has: func(k hal.Kind, _ hal.DType, _ hal.ReduceOp) bool { return !k.Reduces() }}
	require.ErrorContains(t, haltest.Check(t.Context(), onlyMoves), "every all-reduce is refused")
}

// A loner refuses ranks as goroutines, and may say so beforehand.
type loner struct {
	outsider
	says bool
}

func (l loner) Probe(hal.Settings) (hal.Info, error) { return hal.Info{OneRankPerProcess: l.says}, nil }

func (l loner) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	if cfg.Group.Size() > 1 {
		return nil, hal.ErrUnsupported
	}
	return l.outsider.Open(ctx, cfg)
}

func TestSeveralRanksAreSkippedOnlyIfProbeSaysSo(t *testing.T) {
	t.Parallel()
	skips, err := haltest.Report(t.Context(), loner{says: true})
	require.NoError(t, err)
	require.NotEmpty(t, skips)
	require.Equal(t, haltest.Skip{Part: "ranks=2", Reason: "the backend needs a process for each rank"}, skips[0])
	require.ErrorIs(t, haltest.Check(t.Context(), loner{}), ccl.ErrUnsupported)
}

func TestBackendThatCannotRunDoesNotPass(t *testing.T) {
	t.Parallel()
	require.ErrorIs(t, haltest.Check(t.Context(), nil, ccl.WithBackend("absent")), ccl.ErrUnavailable)
}

func changed(change func(*hal.Op)) func(hal.Op, func(hal.Op)) {
	return func(op hal.Op, do func(hal.Op)) {
		change(&op)
		do(op)
	}
}

func afterwards(when func(hal.Op) bool, spoil func(hal.Op)) func(hal.Op, func(hal.Op)) {
	return func(op hal.Op, do func(hal.Op)) {
		do(op)
		if when(op) {
			spoil(op)
		}
	}
}

func mistakes(from, to hal.DType) func(hal.Op, func(hal.Op)) {
	return changed(func(op *hal.Op) {
		if op.DType == from {
			op.DType = to
		}
	})
}

func TestFlawsAreCaught(t *testing.T) {
	t.Parallel()
	apart := func(op hal.Op) bool { return op.Count > 0 && op.Dst.Ptr != op.Src.Ptr }
	for _, tc := range []struct {
		name, report string
		flaw         func(hal.Op, func(hal.Op))
	}{
		{"unsigned as signed", "allreduce uint32 max", mistakes(hal.Uint32, hal.Int32)},
		{"bfloat16 as float16", "allreduce bfloat16 sum", mistakes(hal.BFloat16, hal.Float16)},
		{"avg as sum", "avg", changed(func(op *hal.Op) {
			if op.Reduce == hal.Avg && op.DType == hal.Float8E5M2 {
				op.Reduce = hal.Sum
			}
		})},
		{"root ignored", "root 1", changed(func(op *hal.Op) {
			if op.Kind == hal.Broadcast {
				op.Peer = 0
			}
		})},
		{"writes past dst", "no part of the result", afterwards(
			func(op hal.Op) bool { return op.Kind == hal.AllToAllV && op.Dst.Size > 100 },
			func(op hal.Op) { *(*byte)(unsafe.Add(op.Dst.Ptr, op.Dst.Size)) = 0 })},
		{"src as scratch", "must not change", afterwards(
			func(op hal.Op) bool { return op.Kind == hal.Reduce && apart(op) },
			func(op hal.Op) { clear(op.Src.Bytes()) })},
		{"only in place", "in place", afterwards(
			func(op hal.Op) bool { return op.Kind == hal.AllReduce && !apart(op) },
			func(op hal.Op) { clear(op.Dst.Bytes()) })},
		{"only device memory", "Alloc memory", afterwards(
			func(op hal.Op) bool { return op.Kind == hal.AllGather && op.Dst.Addr != 0 },
			func(op hal.Op) { clear(op.Dst.Bytes()) })},
		{"a chunk repeated", "broadcast", afterwards(
			func(op hal.Op) bool { return op.Kind == hal.Broadcast && op.Dst.Size > 512<<10 },
			func(op hal.Op) { copy(op.Dst.Bytes()[256<<10:], op.Dst.Bytes()[:256<<10]) })},
		{"parts out of order", "gather", afterwards(
			func(op hal.Op) bool { return op.Kind == hal.Gather && op.DType.Size() == 1 && op.Dst.Size > op.Count },
			func(op hal.Op) { slices.Reverse(op.Dst.Bytes()) })},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			require.ErrorContains(t, haltest.Check(t.Context(), outsider{flaw: tc.flaw}, ccl.WithTimeout(time.Minute)), tc.report)
		})
	}

	t.Run("barrier does nothing", func(t *testing.T) {
		t.Parallel()
		b := outsider{has: everything, flaw: dropping(hal.Barrier)}
		require.ErrorContains(t, haltest.Check(t.Context(), b), "left the barrier before")
	})
	for _, fault := range []string{"deadline", "cancel", "peer-left", "close"} {
		for _, k := range []hal.Kind{hal.AllReduce, hal.Send, hal.Recv} {
			t.Run(fmt.Sprint(k, " outlasts ", fault), func(t *testing.T) {
				t.Parallel()
				timeUp := make(chan time.Time, 2)
				b := outsider{has: everything, failed: func(op hal.Op) {
					if op.Kind == k {
						timeUp <- <-time.After(100 * time.Millisecond)
						<-t.Context().Done()
					}
				}}
				require.ErrorContains(t, haltest.Play(t.Context(), b, fault+"-in-"+k.String(), timeUp), "has not returned")
			})
		}
	}
}

func TestAFaultBeforeTheCallIsPlayedAgain(t *testing.T) {
	for _, fault := range []string{"deadline", "cancel", "peer-left", "close"} {
		for range 20 {
			require.NoError(t, haltest.Play(t.Context(), outsider{has: everything}, fault, nil))
		}
	}
}

// everything as outsider.has makes ccl compare the calls, as it does for a vendor's library.
func everything(hal.Kind, hal.DType, hal.ReduceOp) bool { return true }

func dropping(k hal.Kind) func(hal.Op, func(hal.Op)) {
	return func(op hal.Op, do func(hal.Op)) {
		if op.Kind != k {
			do(op)
		}
	}
}

// unstoppable is a backend with streams and no abort.
type unstoppable struct{ hal.Accelerator }

func (u unstoppable) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	conn, err := u.Accelerator.Open(ctx, cfg)
	return struct{ hal.Conn }{conn}, err
}

func TestWhatCannotBePlayedIsSkipped(t *testing.T) {
	t.Parallel()
	noMessages := outsider{has: func(k hal.Kind, _ hal.DType, _ hal.ReduceOp) bool { return !k.PointToPoint() }}
	assert.ErrorIs(t, haltest.Play(t.Context(), noMessages, "cancel-in-send", nil), haltest.ErrSkipped)
	assert.NoError(t, haltest.Play(t.Context(), noMessages, "cancel-in-allreduce", nil))

	noAbort := unstoppable{simulator.New(simulator.Library{})}
	assert.ErrorIs(t, haltest.Play(t.Context(), noAbort, "cancel-in-allreduce", nil), haltest.ErrSkipped)
	assert.NoError(t, haltest.Play(t.Context(), noAbort, "cancel", nil))
}

func TestCheckCommLeavesItUsable(t *testing.T) {
	t.Parallel()
	require.NoError(t, ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
		assert.NoError(t, haltest.CheckComm(ctx, c))
		return c.Barrier(ctx)
	}, ccl.WithBackend("fake")))
}

// In a test, haltest.Run(t, backend) does the same as subtests.
func ExampleCheck() {
	fmt.Println(haltest.Check(context.Background(), fake.New(), ccl.WithProduct("nvidia")))
	// Output: <nil>
}
