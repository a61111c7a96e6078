//go:build cgo && linux

package standin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal/haltest"
	"github.com/ccl/ccl/internal/launch/port"
)

// roleVariable makes the test binary one rank of a job.
const roleVariable = "CCL_STANDIN_ROLE"

// noAbortVariable tells a rank that its Close may fail, since the work for a dead peer cannot be stopped.
const noAbortVariable = "CCL_STANDIN_NO_ABORT"

// The roles.
const (
	conform  = "conform"
	join     = "join"
	loseRank = "lose-rank" // the last rank is killed while the others are in a collective
)

// Processes runs jobs with one rank per process.
func (v Vendor) Processes(t *testing.T) {
	t.Run("conform", v.ConformInProcesses)
	t.Run("one is killed", func(t *testing.T) {
		if v.NoAbort {
			t.Setenv(noAbortVariable, "1")
		}
		outputs, errs := v.launch(t, loseRank, 3)
		for rank := range 2 {
			assert.NoError(t, errs[rank], outputs[rank])
			assert.NotContains(t, outputs[rank], "violation")
		}
		assert.ErrorContains(t, errs[2], "killed", outputs[2])
	})
}

// ConformInProcesses runs haltest.CheckComm in a job of two processes.
func (v Vendor) ConformInProcesses(t *testing.T) {
	t.Helper()
	const size = 2
	outputs, errs := v.launch(t, conform, size)
	for rank := range size {
		assert.NoError(t, errs[rank], outputs[rank])
		assert.NotContains(t, outputs[rank], "violation")
	}
}

// Output returns what the processes of a job of two ranks, which only join and close, have written.
func (v Vendor) Output(t *testing.T) []string {
	t.Helper()
	outputs, errs := v.launch(t, join, 2)
	assert.NoError(t, errors.Join(errs...), outputs)
	return outputs
}

func (v Vendor) launch(t *testing.T, role string, size int) ([]string, []error) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	master, err := port.Reserve()
	require.NoError(t, err)
	defer master.Release()

	outputs, errs, exited := make([]string, size), make([]error, size), make(chan struct{})
	for rank := range size {
		cmd := exec.CommandContext(t.Context(), self)
		cmd.Env = append(os.Environ(), roleVariable+"="+role, "GOCCL_BACKEND="+v.name(), "GOCCL_LIBRARY="+v.Library,
			"GOCCL_TIMEOUT="+Timeout.String(), "MASTER_ADDR=127.0.0.1", "MASTER_PORT="+strconv.Itoa(master.Number),
			"WORLD_SIZE="+strconv.Itoa(size), "RANK="+strconv.Itoa(rank), "LOCAL_RANK="+strconv.Itoa(rank))
		go func() {
			output, err := cmd.CombinedOutput()
			outputs[rank], errs[rank] = string(output), err
			exited <- struct{}{}
		}()
	}
	for range size {
		<-exited
	}
	return outputs, errs
}

func playRank(ctx context.Context) error {
	role := os.Getenv(roleVariable)
	// Without the comparison of calls, the survivors are inside the vendor's library when they lose their peer.
	c, err := ccl.Init(ctx, ccl.WithCheck(role != loseRank), ccl.WithLogger(quiet))
	if err != nil {
		return err
	}
	if role == join {
		return c.Close()
	}
	if role == conform {
		return errors.Join(haltest.CheckComm(ctx, c), c.Close())
	}
	last := c.Size() - 1
	values := []int32{1}
	if err := c.AllReduce(ctx, ccl.Slice(values), ccl.Slice(values), ccl.Sum); err != nil && !errors.Is(err, ccl.ErrPeer) {
		return err
	}
	if c.Rank() == last {
		return syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	err = c.AllReduce(ctx, ccl.Slice(values), ccl.Slice(values), ccl.Sum)
	if e, ok := errors.AsType[*ccl.Error](err); !ok || !errors.Is(err, ccl.ErrPeer) || !slices.Equal(e.Peers, []int{last}) {
		return fmt.Errorf("want ErrPeer for rank %d, got: %w", last, err)
	}
	if err := c.Close(); os.Getenv(noAbortVariable) == "" || !errors.Is(err, ccl.ErrBackend) {
		return err
	}
	return nil
}
