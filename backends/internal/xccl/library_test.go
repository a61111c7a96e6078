//go:build nccl && rccl && mccl && cgo

package xccl_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/backends/internal/xccl"
	"github.com/ccl/ccl/backends/mccl"
	"github.com/ccl/ccl/backends/nccl"
	"github.com/ccl/ccl/backends/rccl"
	"github.com/ccl/ccl/hal"
)

var (
	nvidia  = standin.Vendor{New: nccl.New}
	amd     = standin.Vendor{New: rccl.New}
	metax   = standin.Vendor{New: mccl.New}
	vendors = map[string]standin.Vendor{"nccl": nvidia, "rccl": amd, "mccl": metax}

	nccl27   = standin.Vendor{New: nccl.New, Library: standin.Path("nccl", "compatible/libaccl.so")}
	nccl24   = standin.Vendor{New: nccl.New, Library: standin.Path("nccl", "compatible/libtccl.so")}
	nccl222  = standin.Vendor{New: nccl.New, Library: standin.Path("nccl", "other/libnccl-2.22.so")}
	nccl226  = standin.Vendor{New: nccl.New, Library: standin.Path("nccl", "other/libnccl-2.26.so")}
	nccl232  = standin.Vendor{New: nccl.New, Library: standin.Path("nccl", "other/libnccl-2.32.so")}
	rcclNext = standin.Vendor{New: rccl.New, Library: standin.Path("rccl", "next/librccl-next.so")}
)

func eachVendor(t *testing.T, test func(t *testing.T, v standin.Vendor, m *standin.Model)) {
	t.Helper()
	for name, v := range vendors {
		t.Run(name, func(t *testing.T) { test(t, v, standin.Open(t, name)) })
	}
}

// eachMode covers the ways in which a communicator can wait.
func eachMode(t *testing.T, test func(t *testing.T, v standin.Vendor, m *standin.Model)) {
	t.Helper()
	for name, mode := range map[string]struct {
		v        standin.Vendor
		blocking string
	}{
		"blocking":                         {nccl232, ""},
		"non-blocking":                     {amd, ""},
		"non-blocking before 2.19":         {metax, ""},
		"non-blocking by variable":         {nccl232, "0"},
		"non-blocking by variable in 2.26": {nccl226, "0"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("NCCL_COMM_BLOCKING", mode.blocking)
			test(t, mode.v, standin.Open(t, mode.v.New().Name()))
		})
	}
}

func TestRelease(t *testing.T) {
	for version, want := range map[int]string{2408: "2.4.8", 2804: "2.8.4", 20906: "2.9.6", 22809: "2.28.9", 21212: "2.12.12"} {
		assert.Equal(t, want, xccl.Release(version))
	}
}

func TestProbe(t *testing.T) {
	t.Setenv("STANDIN_DEVICES", "2")
	devices := []hal.DeviceInfo{{Name: "Stand-in GPU", BusID: "0000:1a:00.0"}, {Name: "Stand-in GPU", BusID: "0000:1b:00.0"}}
	for name, want := range map[string]hal.Info{
		"nccl": {Library: "libnccl.so.2", Version: "2.28.9", Product: "nvidia"},
		"rccl": {Library: "librccl.so.1", Version: "2.22.3", Product: "amd"},
		"mccl": {Library: "libmccl.so", Version: "2.16.5", Product: "metax"},
	} {
		want.Library, want.Release, want.Devices = standin.Path(name, want.Library), want.Version, devices
		info, err := vendors[name].New().Probe(hal.Settings{})
		require.NoError(t, err)
		assert.Equal(t, want, info)
	}
}

func TestNoDeviceStillGivesTheVersion(t *testing.T) {
	t.Setenv("STANDIN_DEVICES", "0")
	eachVendor(t, func(t *testing.T, v standin.Vendor, _ *standin.Model) {
		info, err := v.New().Probe(hal.Settings{})
		require.ErrorIs(t, err, hal.ErrUnavailable)
		assert.NotErrorIs(t, err, hal.ErrBackend)
		assert.ErrorContains(t, err, "no device is detected")
		assert.ErrorContains(t, err, "VISIBLE_DEVICES")
		assert.NotEmpty(t, info.Version)
	})
}

func TestMoreRanksThanDevices(t *testing.T) {
	t.Setenv("STANDIN_DEVICES", "1")
	eachVendor(t, func(t *testing.T, v standin.Vendor, _ *standin.Model) {
		err := ccl.Run(t.Context(), 2, sum, v.Options()...)
		require.ErrorIs(t, err, ccl.ErrUnavailable)
		assert.ErrorContains(t, err, "there is no device 1")
	})
}

func TestLibrariesAreIdentifiedBySymbol(t *testing.T) {
	for _, tc := range []struct {
		backend    func() hal.Backend
		path, want string
	}{
		{mccl.New, standin.Path("mccl", "musa/libmccl.so"), "is not MetaX's MCCL: it lacks mcclCommMcDevice"},
		{nccl.New, standin.Path("rccl", "librccl.so.1"), "is not NCCL: it comes with hipSetDevice"},
		{rccl.New, standin.Path("nccl", "libnccl.so.2"), "is not RCCL: it lacks hipSetDevice"},
		{nccl.New, standin.Path("mccl", "libmccl.so"), "is not NCCL: it lacks ncclGetVersion"},
		{nccl.New, filepath.Join(t.TempDir(), "libnccl.so.2"), "no such file; install NCCL"},
	} {
		_, err := tc.backend().Probe(hal.Settings{Library: tc.path})
		require.ErrorIs(t, err, hal.ErrUnavailable)
		assert.ErrorContains(t, err, tc.path)
		assert.ErrorContains(t, err, tc.want)
	}
}

func TestOtherReleasesConform(t *testing.T) {
	if testing.Short() {
		nccl27.ConformInProcesses(t)
		return
	}
	t.Run("NCCL 2.7", nccl27.Conformance)
	t.Run("NCCL 2.32", nccl232.Processes)
	t.Run("NCCL 2.32 fails", standin.Vendor{New: nccl.New, Library: nccl232.Library,
		Quiet: []string{"ncclCommFinalize", "ncclCommDestroy", "cuEventDestroy_v2"}}.FailEachCall)
	t.Run("RCCL 2.28", rcclNext.ConformInProcesses)
}

func TestHas(t *testing.T) {
	type call struct {
		kind  hal.Kind
		dtype hal.DType
		op    hal.ReduceOp
	}
	calls := []call{
		{hal.AllReduce, hal.Float32, hal.Sum}, {hal.Send, hal.Int8, 0},
		{hal.AllReduce, hal.Int32, hal.Avg}, {hal.Broadcast, hal.BFloat16, 0},
		{hal.Gather, hal.Int8, 0}, {hal.AllToAll, hal.Int8, 0}, {hal.AllToAllV, hal.Int8, 0},
		{hal.AllGather, hal.Float8E5M2, 0}, {hal.Reduce, hal.Float8E4M3, hal.Max},
		{hal.AllGather, hal.Int16, 0}, {hal.AllGatherV, hal.Int8, 0}, {hal.Barrier, 0, 0}, {hal.AllReduce, hal.Int8, 0}, {200, 200, 200},
	}
	for name, tc := range map[string]struct {
		v                standin.Vendor
		capability, want string // one mark for each of calls
	}{
		"NCCL on sm90": {nvidia, "9", "++++++-++-----"},
		"NCCL on sm80": {nvidia, "8", "++++++-+------"},
		"NCCL 2.7":     {nccl27, "9", "++------------"},
		"NCCL 2.4":     {nccl24, "9", "+-------------"},
		"RCCL":         {amd, "9", "++++++++------"},
		"RCCL 2.28":    {rcclNext, "9", "++++++++------"},
		"MCCL":         {metax, "9", "+++++++-------"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("STANDIN_CAPABILITY", tc.capability)
			_, conn := openAlone(t, tc.v)
			got := ""
			for _, c := range calls {
				got += map[bool]string{true: "+", false: "-"}[conn.Has(c.kind, c.dtype, c.op)]
			}
			assert.Equal(t, tc.want, got)
		})
	}
}

func TestLibraryWithoutSendStillReduces(t *testing.T) {
	standin.Open(t, "nccl")
	require.NoError(t, ccl.Run(t.Context(), 3, sum, nccl24.Options()...))
}

// sum is a job of one all-reduce.
func sum(ctx context.Context, c *ccl.Comm) error {
	values := []int32{int32(c.Rank()) + 1}
	if err := c.AllReduce(ctx, ccl.Slice(values), ccl.Slice(values), ccl.Sum); err != nil {
		return err
	}
	if want := c.Size() * (c.Size() + 1) / 2; int(values[0]) != want {
		return fmt.Errorf("the sum is %d, want %d", values[0], want)
	}
	return nil
}

func TestTwoRanksOnOneDeviceGetTheLibrarysReason(t *testing.T) {
	standin.Open(t, "nccl")
	err := ccl.Run(t.Context(), 2, sum, nvidia.Options(ccl.WithDevice(0))...)
	require.Error(t, err)
	assert.ErrorContains(t, err, "Duplicate GPU")
}

// withPeer is a group in which this rank is 1 of 2, and rank 0 answers each exchange as answer says.
type withPeer struct {
	hal.Group
	answer func(mine []byte) []byte
}

func (withPeer) Rank() int { return 1 }
func (withPeer) Size() int { return 2 }

func (g withPeer) Exchange(_ context.Context, mine []byte) ([][]byte, error) {
	return [][]byte{g.answer(mine), mine}, nil
}

func TestOpenNamesThePeerAtFault(t *testing.T) {
	standin.Open(t, "nccl")
	d := nvidia.OpenDevice(t, 0)
	for want, tc := range map[string]struct {
		kind   error
		answer func(mine []byte) []byte
	}{
		"2.28.8 on rank 0":              {hal.ErrMismatch, func(mine []byte) []byte { return append([]byte{mine[0], mine[1] - 1}, mine[2:]...) }},
		"rank 0 is opening another":     {hal.ErrMismatch, func([]byte) []byte { return nil }},
		"rank 0 cannot join: no socket": {hal.ErrPeer, func(mine []byte) []byte { return map[int][]byte{5: mine, 1: []byte("\x00no socket")}[len(mine)] }},
	} {
		_, err := nccl.New().Open(t.Context(), hal.Config{Group: withPeer{answer: tc.answer}, Device: d})
		require.ErrorIs(t, err, tc.kind)
		assert.ErrorContains(t, err, want)
		peer, _ := errors.AsType[*hal.PeerError](err)
		assert.Equal(t, []int{0}, peer.Peers)
	}
}
