//go:build nccl && realnccl && cgo && linux

package realnccl

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// BenchmarkEnqueue times a warm Enqueue of a small all-reduce beside ncclAllReduce from C on a blocking communicator,
// with the device's work switched off. The two take turns, and the figures are medians of the turns, for one call.
//
// The figure with Wait adds what is left of the work that follows each Enqueue in the background.
//
// It needs two ranks, since NCCL launches no kernel for one. With the check both make the calls; without it only one does.
func BenchmarkEnqueue(b *testing.B) {
	setMock("no-work")
	defer setMock("no-work=0")
	for _, check := range []bool{false, true} {
		b.Run(fmt.Sprint("check=", check), func(b *testing.B) {
			id, err := newUniqueID()
			require.NoError(b, err)
			var timing sync.WaitGroup // a rank that closed early would break its peer
			timing.Add(2)
			require.NoError(b, ccl.Run(b.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
				plain, err := joinPlain(id, c.Rank(), c.Size())
				if err != nil {
					timing.Done()
					return err
				}
				turns := 1 + b.N/callsInTurn
				if !check && c.Rank() != 0 {
					turns = 0
				}
				fromC, fromGo, withWait, err := takeTurns(ctx, c, plain, turns)
				timing.Done()
				if err != nil {
					return err
				}
				timing.Wait()
				if c.Rank() == 0 {
					b.ReportMetric(median(fromGo), "ns/op")
					b.ReportMetric(median(fromC), "C-ns/op")
					b.ReportMetric(median(fromGo)-median(fromC), "ns-over-C")
					b.ReportMetric(median(withWait)-median(fromC), "ns-over-C-with-Wait")
					b.ReportMetric(median(fromGo)/median(fromC), "times-C")
				}
				return plain.close()
			}, ccl.WithCheck(check)))
		})
	}
}

const callsInTurn = 100

// takeTurns returns the time of each turn. One more goes before them, in which NCCL connects.
func takeTurns(ctx context.Context, c *ccl.Comm, plain *plainComm, turns int) (fromC, fromGo, withWait []time.Duration, err error) {
	buffer, err := c.Alloc(256, ccl.Float32)
	if err != nil {
		return nil, nil, nil, err
	}
	stream := newStream(c.Device())
	var batch ccl.Batch
	batch.AllReduce(buffer, buffer, ccl.Sum)
	for range 1 + turns {
		start := time.Now()
		if err := plain.allReduce(stream, buffer.Addr(), buffer.Len(), callsInTurn); err != nil {
			return nil, nil, nil, err
		}
		middle := time.Now()
		var work *ccl.Work
		for range callsInTurn {
			if work, err = c.Enqueue(ctx, stream, &batch); err != nil {
				return nil, nil, nil, err
			}
		}
		enqueued := time.Since(middle)
		if err := work.Wait(); err != nil {
			return nil, nil, nil, err
		}
		fromC, fromGo, withWait = append(fromC, middle.Sub(start)), append(fromGo, enqueued), append(withWait, time.Since(middle))
	}
	return fromC[1:], fromGo[1:], withWait[1:], nil
}

func median(turns []time.Duration) float64 {
	return float64(slices.Sorted(slices.Values(turns))[len(turns)/2]) / callsInTurn
}
