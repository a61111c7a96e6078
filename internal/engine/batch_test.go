package engine

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

type callFunc func(context.Context, *Engine, ...hal.Op) error

// whenStrict runs test for each way in which batches are strict, and each way in which a message moves.
func whenStrict(t *testing.T, test func(t *testing.T, cfg Config, do callFunc, size int)) {
	for _, size := range []int{0, 8, refFrom} {
		t.Run(fmt.Sprint("submit ", size), func(t *testing.T) { test(t, Config{StrictBatches: true}, submit, size) })
	}
	t.Run("announce", func(t *testing.T) { test(t, Config{}, announce, 8) })
}

func TestStrictBatchHoldsOnePeerUntilTheOtherEnters(t *testing.T) {
	whenStrict(t, func(t *testing.T, cfg Config, do callFunc, size int) {
		var entered atomic.Bool
		onRanks(t, 4, cfg, func(ctx context.Context, e *Engine) {
			b := make([]byte, size)
			switch e.rank {
			case 0:
				assert.NoError(t, do(ctx, e, send(1, b), recv(2, make([]byte, size)), send(3, b)))
			case 1:
				assert.NoError(t, do(ctx, e, recv(0, b)))
			case 2:
				assert.NoError(t, do(ctx, e, send(0, b)))
			case 3:
				time.Sleep(30 * time.Millisecond)
				entered.Store(true)
				assert.NoError(t, do(ctx, e, recv(0, b)))
			}
			assert.True(t, entered.Load(), "rank %d did not wait", e.rank)
		})
	})
}

func TestBatchAgainstSingleCallsNeedsLooseBatches(t *testing.T) {
	run := func(t *testing.T, cfg Config, do callFunc, size int, limit time.Duration, want error) {
		onRanks(t, 2, cfg, func(ctx context.Context, e *Engine) {
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			if b := make([]byte, size); e.rank == 0 {
				assert.ErrorIs(t, do(ctx, e, send(1, b), recv(1, make([]byte, size))), want)
			} else if assert.ErrorIs(t, do(ctx, e, recv(0, b)), want) && want == nil {
				assert.NoError(t, do(ctx, e, send(0, b)))
			}
		})
	}
	run(t, Config{}, submit, 8, time.Minute, nil)
	whenStrict(t, func(t *testing.T, cfg Config, do callFunc, size int) {
		run(t, cfg, do, size, 30*time.Millisecond, context.DeadlineExceeded)
	})
}

func TestStrictExchangesFollowEachOther(t *testing.T) {
	for _, n := range []int{2, 3, 5} {
		onRanks(t, n, Config{StrictBatches: true, Algo: schedule.Ring}, func(ctx context.Context, e *Engine) {
			next, previous := (e.rank+1)%n, (e.rank+n-1)%n
			for i := range 60 {
				size := []int{0, 8, refFrom}[i%3]
				got, own := make([]byte, size), make([]byte, 1)
				assert.NoError(t, submit(ctx, e, send(next, bytes.Repeat([]byte{byte(i + e.rank)}, size)), recv(previous, got),
					send(e.rank, []byte{1}), recv(e.rank, own)))
				assert.Equal(t, bytes.Repeat([]byte{byte(i + previous)}, size), got)
				if i%2 == 0 { // it uses the same links, and would trip over a frame left behind
					assert.NoError(t, submit(ctx, e, hal.Op{Kind: hal.Barrier}))
				}
			}
		})
	}
}

func TestAgreeOnBatch(t *testing.T) {
	barrier := hal.Op{Kind: hal.Barrier}
	sum := func(count int) hal.Op {
		return hal.Op{Kind: hal.AllReduce, DType: hal.Int32, Reduce: hal.Sum, Count: count}
	}
	uneven := hal.Op{Kind: hal.AllToAllV, DType: hal.Int32, SrcCounts: []int{1, 1, 1}, DstCounts: []int{1, 1, 1}}
	for name, c := range map[string]struct {
		most, last []hal.Op
		same       bool
	}{
		"one each":       {[]hal.Op{barrier}, []hal.Op{barrier}, true},
		"alike":          {[]hal.Op{barrier, sum(1), sum(2)}, []hal.Op{barrier, sum(1), sum(2)}, true},
		"one is single":  {[]hal.Op{barrier, sum(1)}, []hal.Op{barrier}, false},
		"one is longer":  {[]hal.Op{barrier, sum(1)}, []hal.Op{barrier, sum(1), sum(1)}, false},
		"another order":  {[]hal.Op{barrier, sum(1), sum(2)}, []hal.Op{barrier, sum(2), sum(1)}, false},
		"uneven first":   {[]hal.Op{uneven, sum(1)}, []hal.Op{uneven, sum(1)}, true},
		"uneven further": {[]hal.Op{sum(1), uneven}, []hal.Op{sum(1), uneven}, false},
	} {
		onRanks(t, 3, Config{}, func(ctx context.Context, e *Engine) {
			ops := c.most
			if e.rank == 2 {
				ops = c.last
			}
			a, err := e.AgreeOnBatch(ctx, ops, true)
			assert.NoError(t, err, name)
			assert.Equal(t, c.same, a.SameBatch, name)
			assert.True(t, a.Unanimous, name)
		})
	}
}
