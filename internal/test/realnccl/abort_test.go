//go:build nccl && realnccl && cgo && linux

package realnccl

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// An aborted kernel goes on with its steps, so its neighbour's completes on wrong data. That counts as success if the
// neighbour has not yet heard of the failure. Here it hears late, because it is frozen when the victim dies.
func TestSurvivorThatHearsLateOfADeath(t *testing.T) {
	const size = 4
	for _, victim := range []int{0, 1, 2} { // the late rank is 2, 3 and 0
		for _, lag := range []time.Duration{100 * time.Millisecond, 3 * time.Second} {
			t.Run(fmt.Sprint("victim=", victim, ",lag=", lag), func(t *testing.T) {
				late := (victim + 2) % size
				processes := job{size: size}.start(t, joined(t, func(ctx context.Context, c *ccl.Comm) {
					require.NoError(t, sumOnes(ctx, t, c, 64))
					if c.Rank() == victim || c.Rank() == late {
						time.Sleep(100 * time.Millisecond) // for all to finish the first call
						setMock("freeze-at=1")
					}
					assert.ErrorIs(t, sumOnes(ctx, t, c, 64), ccl.ErrPeer)
				}, ccl.WithCheck(false)))
				processes[victim].awaitFrozen(t)
				processes[late].awaitFrozen(t)
				processes[victim].signal(t, syscall.SIGKILL)
				awaitEnd([]*process{processes[(victim+1)%size], processes[(victim+3)%size]}, lag)
				processes[late].signal(t, syscall.SIGCONT)
				expectPass(t, without(processes, victim)...)
			})
		}
	}
}

// NCCL connects during a first call, on the host, where a dead peer's port refuses it or never answers.
func TestPeerDiesAroundTheFirstCall(t *testing.T) {
	const survivor, victim = 0, 1
	calls := map[string]func(context.Context, *ccl.Comm, ccl.Buffer) error{
		"AllReduce": func(ctx context.Context, c *ccl.Comm, b ccl.Buffer) error { return c.AllReduce(ctx, b, b, ccl.Sum) },
		"Recv":      func(ctx context.Context, c *ccl.Comm, b ccl.Buffer) error { return c.Recv(ctx, b, 1-c.Rank()) },
	}
	for name, call := range calls {
		for _, when := range []string{"before", "during"} {
			t.Run(when+name, func(t *testing.T) {
				processes := job{size: 2}.start(t, joined(t, func(ctx context.Context, c *ccl.Comm) {
					time.Sleep(100 * time.Millisecond) // for both to finish joining
					setMock("freeze-in-call")
					assert.Error(t, call(ctx, c, alloc(t, c, 64, ccl.Int32)))
				}, ccl.WithCheck(false)))
				processes[survivor].awaitFrozen(t)
				processes[victim].awaitFrozen(t)
				if when == "during" {
					processes[survivor].signal(t, syscall.SIGCONT)
					time.Sleep(300 * time.Millisecond)
				}
				processes[victim].signal(t, syscall.SIGKILL)
				expectKilled(t, processes[victim])
				if when == "before" {
					processes[survivor].signal(t, syscall.SIGCONT)
				}
				expectPass(t, processes[survivor])
				assert.Less(t, processes[survivor].end.Sub(processes[victim].end), promptly)
			})
		}
	}
}
