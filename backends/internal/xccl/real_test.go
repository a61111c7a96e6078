//go:build nccl && rccl && mccl && cgo && reallibs

package xccl_test

// These tests use the vendors' own headers and libraries, with no device. ci/real-libraries runs them.

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/backends/internal/xccl"
	"github.com/ccl/ccl/backends/nccl"
	"github.com/ccl/ccl/backends/rccl"
	"github.com/ccl/ccl/hal"
)

func variable(t *testing.T, name string) string {
	t.Helper()
	require.NotEmpty(t, os.Getenv(name), "%s is not set; run ci/real-libraries", name)
	return os.Getenv(name)
}

// A comparison is a C file that compiles only if our declarations equal a vendor's.
type comparison struct{ strings.Builder }

// compare begins one. It sets each of our types to the vendor's, which must have the size that ours has.
func compare(headers string, types map[string]string) *comparison {
	c := new(comparison)
	c.WriteString(headers + "\n#define TEXT_(x) #x\n#define TEXT(x) TEXT_(x)\n#define XCCL_VENDOR_TYPES\n")
	for ours, theirs := range types {
		fmt.Fprintf(c, "typedef %s xccl_%s_t;\n", theirs, ours)
	}
	c.WriteString("#include \"abi.h\"\n")
	for _, name := range []string{"result", "dtype", "redop", "status", "copy_kind", "attribute", "capture"} {
		c.assert("sizeof(xccl_%s_t) == sizeof(int)", name)
	}
	for _, name := range []string{"comm", "stream", "event", "context"} {
		c.assert("sizeof(xccl_%s_t) == sizeof(void *)", name)
	}
	return c
}

func (c *comparison) assert(format string, args ...any) {
	condition := fmt.Sprintf(format, args...)
	fmt.Fprintf(c, "_Static_assert(%s, %q);\n", condition, condition)
}

// functions compares each symbol's last spelling.
func (c *comparison) functions(symbols []xccl.Symbol) {
	for _, s := range symbols {
		if len(s.Names) == 0 {
			continue
		}
		name := s.Names[len(s.Names)-1]
		c.assert("__builtin_types_compatible_p(typeof(((struct xccl_api *)0)->%s), typeof(&%s))", s.Slot, name)
		c.assert("__builtin_strcmp(TEXT(%s), %q) == 0", name, name) // not a macro for a newer function
	}
}

func (c *comparison) collectives(t *testing.T, float8 [2]string) {
	t.Helper()
	types := map[hal.DType]string{
		hal.Int8: "ncclInt8", hal.Uint8: "ncclUint8", hal.Int32: "ncclInt32", hal.Uint32: "ncclUint32",
		hal.Int64: "ncclInt64", hal.Uint64: "ncclUint64", hal.Float16: "ncclFloat16", hal.BFloat16: "ncclBfloat16",
		hal.Float32: "ncclFloat32", hal.Float64: "ncclFloat64", hal.Float8E4M3: float8[0], hal.Float8E5M2: float8[1],
	}
	for _, dtype := range hal.DTypes() {
		number, known := xccl.TypeNumber(dtype)
		require.Equal(t, types[dtype] != "", known, dtype)
		if known {
			c.assert("%s == %d", types[dtype], number)
		}
	}
	for r, name := range map[hal.ReduceOp]string{hal.Sum: "Sum", hal.Prod: "Prod", hal.Max: "Max", hal.Min: "Min", hal.Avg: "Avg"} {
		number, _ := xccl.ReductionNumber(r)
		c.assert("nccl%s == %d", name, number)
	}
	c.assert("ncclSuccess == 0 && NCCL_CONFIG_UNDEF_INT == INT_MIN")
	c.assert("ncclInvalidUsage == XCCL_INVALID_USAGE && ncclRemoteError == XCCL_REMOTE_ERROR && ncclInProgress == XCCL_IN_PROGRESS")
	c.assert("NCCL_VERSION(2, 14, 0) == XCCL_OLDEST_CONFIG && NCCL_VERSION(2, 27, 0) == XCCL_NAMED_CONFIG")
	c.assert("sizeof(ncclUniqueId) == sizeof(struct xccl_id) && _Alignof(ncclUniqueId) == _Alignof(struct xccl_id)")
	for theirs, ours := range map[string]string{
		"size": "size", "magic": "magic", "version": "version", "blocking": "blocking", "cgaClusterSize": "cga_cluster_size",
		"minCTAs": "min_ctas", "maxCTAs": "max_ctas", "netName": "net_name", "splitShare": "split_share",
	} {
		c.assert("offsetof(ncclConfig_t, %s) == offsetof(struct xccl_config, %s)", theirs, ours)
	}
	c.WriteString("#if NCCL_VERSION_CODE >= 22700\n")
	c.assert("offsetof(ncclConfig_t, trafficClass) == offsetof(struct xccl_config, traffic_class)")
	c.assert("offsetof(ncclConfig_t, commName) == offsetof(struct xccl_config, name)")
	c.assert("offsetof(ncclConfig_t, collnetEnable) == sizeof(struct xccl_config)")
	c.WriteString("#endif\n")
	c.WriteString("static const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;\nvoid wrong(void) __attribute__((error(\"magic\")));\n")
	c.WriteString("void magic(void) { if (initial.magic != XCCL_CONFIG_MAGIC) wrong(); }\n")
}

func (c *comparison) compile(t *testing.T, flags string) (string, error) {
	t.Helper()
	args := append(strings.Fields(flags), "-I.", "-O1", "-w", "-c", "-o", os.DevNull, "-xc", "-")
	cmd := exec.CommandContext(t.Context(), "gcc", args...)
	cmd.Stdin = strings.NewReader(c.String())
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// check compiles the comparison, and shows that it would notice a function in the wrong slot.
func (c *comparison) check(t *testing.T, flags string, misplaced xccl.Symbol) {
	t.Helper()
	output, err := c.compile(t, flags)
	require.NoError(t, err, output)
	c.functions([]xccl.Symbol{misplaced})
	output, err = c.compile(t, flags)
	require.Error(t, err)
	assert.Contains(t, output, "static assertion failed")
}

func TestRealNVIDIAHeaders(t *testing.T) {
	b := backend(t, nccl.New)
	c := compare("#include <limits.h>\n#include <cuda.h>\n#include <nccl.h>", map[string]string{
		"result": "ncclResult_t", "dtype": "ncclDataType_t", "redop": "ncclRedOp_t", "comm": "ncclComm_t",
		"id": "ncclUniqueId", "config": "ncclConfig_t", "status": "CUresult", "copy_kind": "int",
		"attribute": "CUdevice_attribute", "stream": "CUstream", "event": "CUevent", "context": "CUcontext",
		"capture": "CUstreamCaptureStatus",
	})
	c.functions(b.CollectiveSymbols())
	c.functions(b.DeviceSymbols())
	c.collectives(t, [2]string{"ncclFloat8e4m3", "ncclFloat8e5m2"})
	c.assert("CUDA_SUCCESS == 0 && CUDA_ERROR_OUT_OF_MEMORY == XCCL_NO_MEMORY && CUDA_ERROR_NOT_READY == XCCL_NOT_READY")
	c.assert("CU_STREAM_NON_BLOCKING == XCCL_STREAM_NON_BLOCKING && CU_EVENT_DISABLE_TIMING == XCCL_EVENT_NO_TIMING")
	c.assert("CUDA_ERROR_INVALID_HANDLE == XCCL_INVALID_HANDLE && CUDA_ERROR_STREAM_CAPTURE_IMPLICIT == XCCL_CAPTURE_IMPLICIT")
	c.assert("(size_t)CU_STREAM_PER_THREAD == XCCL_STREAM_PER_THREAD && CU_STREAM_CAPTURE_STATUS_NONE == 0")
	c.assert("CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR == XCCL_CAPABILITY_MAJOR")
	c.check(t, variable(t, "CCL_REAL_NVIDIA_FLAGS"), xccl.Symbol{Slot: "DriverMalloc", Names: []string{"cuMemAlloc"}})
}

// float8Names gives an RCCL header's spelling of the 8-bit floats. Later releases have NCCL's.
func float8Names(t *testing.T, header string) [2]string {
	t.Helper()
	text, err := os.ReadFile(header)
	require.NoError(t, err)
	if bytes.Contains(text, []byte("ncclFp8E4M3")) {
		return [2]string{"ncclFp8E4M3", "ncclFp8E5M2"}
	}
	return [2]string{"ncclFloat8e4m3", "ncclFloat8e5m2"}
}

// No package that CI can install has RCCL. Where there is one, CCL_REAL_RCCL_HEADER names its header.
func TestRealAMDHeaders(t *testing.T) {
	b := backend(t, rccl.New)
	headers := "#include <limits.h>\n#include <hip/hip_runtime_api.h>\n"
	types := map[string]string{
		"result": "int", "dtype": "int", "redop": "int", "comm": "void *", "id": "struct xccl_id", "config": "struct xccl_config",
		"status": "hipError_t", "copy_kind": "hipMemcpyKind", "attribute": "int", "stream": "hipStream_t",
		"event": "hipEvent_t", "context": "void *", "capture": "hipStreamCaptureStatus",
	}
	rcclHeader := os.Getenv("CCL_REAL_RCCL_HEADER")
	if rcclHeader != "" {
		headers += fmt.Sprintf("#include %q", rcclHeader)
		types["result"], types["dtype"], types["redop"] = "ncclResult_t", "ncclDataType_t", "ncclRedOp_t"
		types["comm"], types["id"], types["config"] = "ncclComm_t", "ncclUniqueId", "ncclConfig_t"
	}
	c := compare(headers, types)
	if rcclHeader != "" {
		c.functions(b.CollectiveSymbols())
		c.collectives(t, float8Names(t, rcclHeader))
	}
	c.functions(b.DeviceSymbols())
	c.assert("hipSuccess == 0 && hipErrorOutOfMemory == XCCL_NO_MEMORY && hipErrorNotReady == XCCL_NOT_READY")
	c.assert("hipStreamNonBlocking == XCCL_STREAM_NON_BLOCKING && hipEventDisableTiming == XCCL_EVENT_NO_TIMING")
	c.assert("hipErrorInvalidHandle == XCCL_INVALID_HANDLE && hipErrorStreamCaptureImplicit == XCCL_CAPTURE_IMPLICIT")
	c.assert("(size_t)hipStreamPerThread == XCCL_STREAM_PER_THREAD && hipStreamCaptureStatusNone == 0")
	c.assert("hipMemcpyDefault == XCCL_COPY_INFERRED && hipHostMallocDefault == 0")
	c.check(t, "-D__HIP_PLATFORM_AMD__ -DRCCL_BFLOAT16=1", xccl.Symbol{Slot: "Memcpy", Names: []string{"hipMemcpy"}})
}

func backend(tb testing.TB, create func() hal.Backend) *xccl.Backend {
	tb.Helper()
	b, ok := create().(*xccl.Backend)
	require.True(tb, ok)
	return b
}

func requireAllBound(t *testing.T, b *xccl.Backend) {
	t.Helper()
	bound, err := b.Bound("")
	require.NoError(t, err)
	for _, s := range append(b.CollectiveSymbols(), b.DeviceSymbols()...) {
		if len(s.Names) > 0 {
			assert.Contains(t, s.Names, bound[s.Slot], s.Slot)
		}
	}
}

// The driver here is NVIDIA's stub, which has every symbol and no device.
func TestRealNCCL(t *testing.T) {
	t.Setenv("NCCL_SOCKET_IFNAME", "lo")
	t.Setenv("NCCL_RAS_ENABLE", "0")
	b := backend(t, nccl.New)
	requireAllBound(t, b)

	info, err := b.Probe(hal.Settings{})
	require.ErrorIs(t, err, hal.ErrUnavailable)
	assert.ErrorContains(t, err, "cuInit returned 34")
	assert.Equal(t, variable(t, "CCL_REAL_NCCL_VERSION"), info.Version)

	id, err := b.UniqueID(t.Context(), standin.Alone{})
	require.NoError(t, err)
	assert.True(t, bytes.Contains(id, []byte{127, 0, 0, 1}), "the id holds the address to meet at: %v", id)

	_, err = rccl.New().Probe(hal.Settings{Library: info.Library})
	assert.ErrorContains(t, err, "is not RCCL")
}

func TestRealHIP(t *testing.T) {
	amd := backend(t, rccl.New)
	b := backend(t, nccl.New).WithDeviceOf(amd, "libamdhip64.so.5")
	requireAllBound(t, b)
	if _, err := os.Stat("/dev/kfd"); err != nil {
		_, err := b.Probe(hal.Settings{})
		require.ErrorIs(t, err, hal.ErrUnavailable)
		assert.ErrorContains(t, err, "hipGetDeviceCount")
	}

	// The newer runtime is installed without what it needs in order to load.
	exported, err := exec.CommandContext(t.Context(), "nm", "-D", "--defined-only", variable(t, "CCL_REAL_HIP")).Output()
	require.NoError(t, err)
	for _, s := range amd.DeviceSymbols() {
		assert.True(t, bytes.Contains(exported, []byte(" T "+s.Names[0]+"@@")), s.Names[0])
	}
}
