package ccl_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/config/registry"
)

func launchedWith(t *testing.T, words string) {
	for word := range strings.FieldsSeq(words) {
		name, value, _ := strings.Cut(word, "=")
		t.Setenv(name, value)
	}
}

// seeing is a backend that lists some devices.
type seeing struct {
	hal.Backend
	devices int
}

func (b seeing) Probe(hal.Settings) (hal.Info, error) {
	return hal.Info{Devices: make([]hal.DeviceInfo, b.devices)}, nil
}

func sees(devices int) ccl.Option {
	return func(s *config.Settings) { s.Instance = seeing{registry.Lookup("fake"), devices} }
}

func TestARankThatSeesOneDeviceUsesIt(t *testing.T) {
	launchedWith(t, "RANK=0 WORLD_SIZE=1 LOCAL_RANK=3")
	for devices, want := range map[int]int{1: 0, 4: 3} {
		c, err := ccl.Init(t.Context(), sees(devices))
		require.NoError(t, err)
		assert.Equal(t, want, c.Device())
		require.NoError(t, c.Close())
	}
}

func TestAPodLeavesDevicesIdleOnlyIfAsked(t *testing.T) {
	launchedWith(t, "PET_NNODES=1 PET_NODE_RANK=0 PET_NPROC_PER_NODE=auto")
	_, err := ccl.Init(t.Context(), sees(8))
	require.ErrorIs(t, err, ccl.ErrInvalid)
	assert.ErrorContains(t, err, "numProcPerNode: 1")

	c, err := ccl.Init(t.Context(), sees(8), ccl.WithDevice(2))
	require.NoError(t, err)
	require.NoError(t, c.Close())
}

func TestATimeoutInSlurmsInteractiveShellPointsAtIt(t *testing.T) {
	launchedWith(t, "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NUM_NODES=1 SLURM_PTY_PORT=1 SLURM_JOB_ID="+rand.Text())
	_, err := ccl.Init(t.Context(), ccl.WithTimeout(200*time.Millisecond))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "interactive shell of srun --pty")
}
