//go:build hccl && cgo

package hccl_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/hccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/hal/haltest"
)

func TestMain(m *testing.M) { standin.Main(m, "hccl") }

// vendor is CANN 9.2 on an Atlas A2, unless STANDIN_SOC names another chip.
var vendor = standin.Vendor{
	New:       hccl.New,
	AsyncCode: 21,
	Quiet:     []string{"HcclCommDestroy", "aclrtDestroyEvent", "aclrtFree"},
}

// release returns the path of another release. It loads the usual one first, since a search by name finds whichever
// is loaded already, and so the order of the tests would matter.
func release(folder string) string {
	_, _ = hccl.New().Probe(hal.Settings{})
	return standin.Path("hccl", filepath.Join(folder, "libhccl.so"))
}

func TestSuite(t *testing.T) { standin.Suite(t, vendor) }

// The stand-in refuses what the chip lacks, and the portable policy leaves the suite no call to pass over.
func TestChipsAndReleases(t *testing.T) {
	cases := []struct{ chip, folder string }{
		{"Ascend950PR_9599", "."}, {"Ascend310P3", "8.1"}, {"Ascend910B2", "8.1"}, {"Ascend910_9382", "8.5"},
		{"Ascend910ProB", "8.1"},
	}
	if testing.Short() {
		cases = cases[:1]
	}
	for _, c := range cases {
		t.Run(c.chip, func(t *testing.T) {
			t.Setenv("STANDIN_SOC", c.chip)
			m := standin.Open(t, "hccl")
			opts := vendor.Options(ccl.WithLibrary(release(c.folder)), ccl.WithPolicy("portable"))
			require.NoError(t, ccl.Run(t.Context(), 3, haltest.CheckComm, opts...))
			assert.Equal(t, c.folder != "8.1", m.Calls()["HcclAlltoAllVC"] > 0)
			assert.Equal(t, c.chip != "Ascend310P3", m.Calls()["HcclBroadcast"] > 0)
		})
	}
}

func TestADuoNeverGetsTheCallsThatItIgnores(t *testing.T) {
	t.Setenv("STANDIN_SOC", "Ascend310P3")
	t.Setenv("GOCCL_PRODUCT", "atlas-a2")
	standin.Open(t, "hccl")
	require.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
		values, sum := []int32{int32(7 * c.Rank())}, []int32{0}
		err := errors.Join(c.Broadcast(ctx, ccl.Slice(values), 1), c.Reduce(ctx, ccl.Slice(sum), ccl.Slice(values), ccl.Sum, 0))
		if c.Rank() == 0 {
			assert.Equal(t, []int32{14}, sum)
		}
		return err
	}, vendor.Options(ccl.WithPolicy("portable"))...))
}

// CANN is loaded only once, so each case is a process of its own.
func TestGoKeepsItsSignals(t *testing.T) {
	const wanted = "TEST_WANTS_COREDUMP_SIGNAL"
	if os.Getenv(wanted) == "" {
		for value, want := range map[string]string{"": "none", "all": "all"} {
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
			cmd.Env = append(os.Environ(), "ASCEND_COREDUMP_SIGNAL="+value, wanted+"="+want)
			output, err := cmd.CombinedOutput()
			assert.NoError(t, err, string(output))
		}
		return
	}
	require.NoError(t, ccl.Run(t.Context(), 2, countRanksAndSplit, vendor.Options()...))
	assert.Equal(t, os.Getenv(wanted), os.Getenv("ASCEND_COREDUMP_SIGNAL"))
	var missing *hal.Info
	assert.Panics(t, func() { t.Log(missing.Library) })
	terminated, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	defer stop()
	require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
	<-terminated.Done()
}

func TestProbe(t *testing.T) {
	for _, c := range []struct{ chip, folder, version, product, rules, bus string }{
		{"Ascend310P3", "8.1", "8.1.RC1", "atlas-300i-duo", "8.1", ""},
		{"Ascend910_9382", "8.5", "8.5.0", "atlas-a3", "8.5", ""},
		{"Ascend910_9591", "8.5", "8.5.0", "ascend-950pr", "9.2", ""},
		{"Ascend910B3", ".", "9.2.0", "atlas-a2", "9.2", "0000:c2:00.0"},
		{"Ascend910B", ".", "9.2.0", "", "9.2", "0000:c2:00.0"},
	} {
		t.Setenv("STANDIN_SOC", c.chip)
		m := standin.Open(t, "hccl")
		info, err := hccl.New().Probe(hal.Settings{Library: release(c.folder)})
		require.NoError(t, err)
		require.Len(t, info.Devices, 8)
		assert.Equal(t, hal.DeviceInfo{Name: c.chip, BusID: c.bus}, info.Devices[1])
		assert.Equal(t, c.chip == "Ascend310P3" || c.chip == "Ascend910B", info.NoAbort, c.chip)
		info.Devices, info.NoAbort = nil, false
		assert.Equal(t, hal.Info{Library: release(c.folder), Version: c.version, Product: c.product, Release: c.rules}, info)
		assert.NotContains(t, m.Calls(), "aclrtSetDevice", "a 300I Duo takes one process per NPU")
	}
}

func TestReleaseOfALibraryThatHidesItsVersion(t *testing.T) {
	releases := map[string]string{release("8.1"): "8.1", release("8.5"): "8.5", release("."): "9.1"}
	t.Setenv("STANDIN_NO_VERSION", "1")
	for path, want := range releases {
		// By its folder, since what was loaded by the file's name is remembered.
		info, err := hccl.New().Probe(hal.Settings{Library: filepath.Dir(path)})
		require.NoError(t, err)
		assert.Empty(t, info.Version)
		assert.Equal(t, want, info.Release)
	}
}

func TestUnavailable(t *testing.T) {
	standin.Open(t, "hccl")
	run := func(opts ...ccl.Option) error {
		err := ccl.Run(t.Context(), 1, func(context.Context, *ccl.Comm) error { return errors.New("it ran") }, vendor.Options(opts...)...)
		assert.ErrorIs(t, err, ccl.ErrUnavailable)
		return err
	}
	assert.ErrorContains(t, run(ccl.WithLibrary(release("foreign"))), "is not Huawei's HCCL")
	assert.Regexp(t, `none/libhccl\.so.*set_env\.sh`, run(ccl.WithLibrary(release("none"))))
	assert.ErrorContains(t, run(ccl.WithDevice(8)), "no NPU 8")

	t.Setenv("STANDIN_DEVICES", "0")
	assert.ErrorContains(t, run(), "npu-smi")
	info, _ := hccl.New().Probe(hal.Settings{})
	assert.Equal(t, "9.2.0", info.Version)
}

// Without the driver, CANN's libraries are there but do not load.
func TestVersionOfALibraryThatDoesNotLoad(t *testing.T) {
	root := t.TempDir()
	for file, text := range map[string]string{"lib64/libhccl.so": "", "share/info/hccl/version.info": "Version=9.0.1\n"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, file)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, file), []byte(text), 0o644))
	}
	info, err := hccl.New().Probe(hal.Settings{Library: filepath.Join(root, "lib64")})
	assert.ErrorIs(t, err, hal.ErrUnavailable)
	assert.Equal(t, hal.Info{Library: filepath.Join(root, "lib64/libhccl.so"), Version: "9.0.1", Release: "9.0"}, info)
}
