//go:build hccl && cgo

package hccl_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/backends/hccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
)

// group is a hal.Group of goroutines, for opening the backend without package ccl.
type group struct {
	hal.Group
	rank  int
	boxes [][]chan []byte // by sender, then receiver
}

func (g group) Rank() int { return g.rank }
func (g group) Size() int { return len(g.boxes) }

func (g group) Exchange(_ context.Context, mine []byte) (all [][]byte, _ error) {
	for _, box := range g.boxes[g.rank] {
		box <- mine
	}
	for _, row := range g.boxes {
		all = append(all, <-row[g.rank])
	}
	return all, nil
}

// eachRank runs do for each rank at once, each with a device of its own.
func eachRank(t *testing.T, size int, do func(rank int, cfg hal.Config)) {
	t.Helper()
	boxes := make([][]chan []byte, size)
	for i := range size * size {
		boxes[i/size] = append(boxes[i/size], make(chan []byte, 2))
	}
	var ranks sync.WaitGroup
	for rank := range size {
		cfg := hal.Config{
			Settings: hal.Settings{Logger: slog.Default()}, Group: group{rank: rank, boxes: boxes}, Device: vendor.OpenDevice(t, rank),
		}
		ranks.Go(func() { do(rank, cfg) })
	}
	ranks.Wait()
}

// transfer is a message of size bytes, marked with its place in the list, and the batch that each end puts it in.
type transfer struct{ from, to, size, sendBatch, recvBatch int }

// exchange has each rank submit its batches, waiting for each, and checks what it receives.
func exchange(ctx context.Context, t *testing.T, size, batches int, transfers []transfer) error {
	t.Helper()
	const room = 8
	errs := make([]error, size)
	eachRank(t, size, func(rank int, cfg hal.Config) {
		d := cfg.Device
		conn, err := hccl.New().Open(t.Context(), cfg)
		if !assert.NoError(t, err) {
			return
		}
		host, err1 := d.AllocPinned(room * len(transfers))
		address, err2 := d.Alloc(len(host))
		memory := hal.Mem{Addr: address, Size: len(host)}
		ops := make([][]hal.Op, batches)
		clear(host)
		for i, m := range transfers {
			part := memory.Slice(room*i, room*i+m.size)
			if m.from == rank {
				host[room*i+m.size-1] = byte(i + 1)
				ops[m.sendBatch] = append(ops[m.sendBatch], hal.Op{Kind: hal.Send, DType: hal.Uint8, Peer: m.to, Count: m.size, Src: part})
			} else if m.to == rank {
				ops[m.recvBatch] = append(ops[m.recvBatch], hal.Op{Kind: hal.Recv, DType: hal.Uint8, Peer: m.from, Count: m.size, Dst: part})
			}
		}
		err = errors.Join(err1, err2, d.Copy(0, memory, hal.HostMem(host)))
		for i := 0; i < batches && err == nil; i++ {
			var ticket hal.Ticket
			if ticket, err = conn.Submit(ctx, 0, ops[i]); err == nil {
				err = conn.Wait(ctx, ticket)
			}
		}
		if errs[rank] = err; err == nil {
			assert.NoError(t, errors.Join(d.Copy(0, hal.HostMem(host), memory), d.Sync(t.Context(), 0)))
			for i, m := range transfers {
				assert.True(t, m.to != rank || host[room*i+m.size-1] == byte(i+1), "message %d, %+v", i, m)
			}
		}
		_, err = cfg.Group.Exchange(ctx, nil)
		assert.NoError(t, errors.Join(err, conn.Close(), d.Free(address), d.FreePinned(host)))
	})
	return errors.Join(errs...)
}

func TestBatchesThatRunTogetherNeverDeadlock(t *testing.T) {
	const size, batches = 5, 12
	random := rand.New(rand.NewPCG(1, 2))
	var transfers []transfer
	for batch := range batches {
		for range 3 + random.IntN(30) {
			from := random.IntN(size)
			transfers = append(transfers, transfer{from, (from + 1 + random.IntN(size-1)) % size, 1 + random.IntN(8), batch, batch})
		}
	}
	for _, chip := range []string{"Ascend910B3", "Ascend950DT_9581", "Ascend310P3"} {
		t.Setenv("STANDIN_SOC", chip)
		standin.Open(t, "hccl")
		ctx, cancel := context.WithTimeout(t.Context(), standin.Timeout)
		assert.NoError(t, exchange(ctx, t, size, batches, transfers), chip)
		cancel()
	}
}

// This is why hal.Conn.Submit does not promise that a batch's messages move one by one. Rank 0 serves rank 2 first,
// which waits for rank 1, which waits for rank 0.
func TestABatchThatNeedsOneMessageFirstHangs(t *testing.T) {
	t.Setenv("STANDIN_CONNECT_MS", "1000")
	chain := func(b int) []transfer {
		return []transfer{{0, 1, 1, b, b}, {0, 2, 1, b, b + 1}, {1, 2, 1, b + 1, b}}
	}
	links := []transfer{{0, 1, 1, 0, 0}, {0, 2, 1, 0, 0}, {1, 2, 1, 0, 0}}
	for _, transfers := range [][]transfer{chain(0), append(links, chain(1)...)} {
		standin.Open(t, "hccl")
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		require.ErrorIs(t, exchange(ctx, t, 3, 3, transfers), context.DeadlineExceeded)
		cancel()
	}
}

func TestMessagesKeepTheirOrderWhereHCCLSortsThem(t *testing.T) {
	t.Setenv("STANDIN_SOC", "Ascend950DT_9581")
	standin.Open(t, "hccl")
	assert.NoError(t, exchange(t.Context(), t, 2, 4, []transfer{{0, 1, 1, 0, 0}, {0, 1, 3, 0, 1}, {0, 1, 2, 0, 2}, {0, 1, 4, 0, 3}}))
}
