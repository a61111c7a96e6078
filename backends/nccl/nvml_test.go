//go:build nccl && cgo

package nccl_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/backends/nccl"
)

// An NVML whose GPU has raised Xid 79.
const faultyDriver = `
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **d) { static int gpu; return *d = &gpu, 0; }
int nvmlEventSetCreate(void **set) { static int events; return *set = &events, 0; }
int nvmlDeviceRegisterEvents(void *d, unsigned long types, int *set) { return *set = types == 8, 0; }
int nvmlEventSetWait_v2(int *set, unsigned long *event, unsigned ms) { return *set ? (event[2] = 79, *set = 0) : 10; }
int nvmlEventSetFree(void *set) { return 0; }
`

func TestAFailedCallNamesTheXid(t *testing.T) {
	if os.Getenv("CCL_FAULTY_NVML") == "" { // a process loads NVML only once
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "nvml.c"), []byte(faultyDriver), 0o644))
		build := exec.Command("gcc", "-shared", "-fPIC", "-o", "libnvidia-ml.so.1", "nvml.c")
		build.Dir = dir
		again := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		again.Env = append(os.Environ(), "CCL_FAULTY_NVML=1", "LD_LIBRARY_PATH="+dir+":"+os.Getenv("LD_LIBRARY_PATH"))
		for _, cmd := range []*exec.Cmd{build, again} {
			output, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", output)
		}
		return
	}
	standin.Open(t, "nccl").Fail("ncclAllReduce", 1)
	err := ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
		return c.AllReduce(ctx, ccl.Slice(make([]int32, 1)), ccl.Slice([]int32{1}), ccl.Sum)
	}, standin.Vendor{New: nccl.New}.Options()...)
	assert.ErrorIs(t, err, ccl.ErrBackend)
	assert.ErrorContains(t, err, "Xid 79 (the GPU fell off the bus")
}
