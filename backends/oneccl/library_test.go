//go:build oneccl && cgo

package oneccl

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/hal"
)

func TestProbe(t *testing.T) {
	t.Setenv("STANDIN_DEVICES", "1")
	t.Setenv("STANDIN_VERSION", "20211702")
	info, err := New().Probe(hal.Settings{})
	require.NoError(t, err)
	want := hal.Info{
		Library: filepath.Join(os.Getenv("CCL_STANDIN"), "oneccl", "libccl.so.2"), Version: "2021.17.2", Product: "intel", Release: "2021.17.2",
		Devices: []hal.DeviceInfo{{Name: "Intel(R) stand-in GPU", BusID: "0000:3a:00.0"}},
		NoAbort: true, OneRankPerProcess: true,
	}
	assert.Equal(t, want, info)
	assert.Equal(t, "ofi", os.Getenv("CCL_ATL_TRANSPORT"))

	t.Setenv("CCL_PLUGIN", "ONECCL_LEGACY_CPU")
	info, err = New().Probe(hal.Settings{})
	require.NoError(t, err)
	want.Product, want.Devices, want.NoAbort = "intel-cpu", nil, false
	assert.Equal(t, want, info)
}

func TestGPUsWithoutAFittingShimAreNotTakenForTheHost(t *testing.T) {
	defer func(name string) { shimName = name }(shimName)
	for name, reason := range map[string]string{
		"libabsent.so": "cannot load the SYCL shim",
		"libstale.so":  "is from another release of ccl",
	} {
		shimName, shims = name, accel.Cache[string, shim]{}
		info, err := New().Probe(hal.Settings{})
		require.ErrorIs(t, err, hal.ErrUnavailable)
		assert.ErrorContains(t, err, reason)
		assert.ErrorContains(t, err, "docs/oneccl.md")
		assert.Equal(t, "2022.0.0", info.Version)
	}
}

func TestSYCLRuntimes(t *testing.T) {
	assert.Equal(t, []string{"/a b/libsycl.so.8.0.0-0", "/b/libsycl.so.9"}, syclRuntimes(`
7f00-7f01 r--p 00000000 fe:00 11   /a b/libsycl.so.8.0.0-0
7f01-7f02 r-xp 00001000 fe:00 11   /a b/libsycl.so.8.0.0-0
7f02-7f03 r-xp 00000000 fe:00 12   /b/libgoccl_sycl.so
7f03-7f04 r-xp 00000000 fe:00 13   /b/libsycl.so.9
`))
}

func TestAgree(t *testing.T) {
	for name, tc := range map[string]struct {
		all     []member
		threads bool
		err     error
	}{
		"one rank":            {all: []member{{1, 20220000, false}}},
		"processes":           {all: []member{{1, 20220000, true}, {2, 20220000, true}}},
		"threads":             {all: []member{{1, 20220000, false}, {1, 20220000, false}}, threads: true},
		"some share":          {all: []member{{1, 20220000, false}, {2, 20220000, false}, {2, 20220000, false}}, err: hal.ErrUnsupported},
		"two releases":        {all: []member{{1, 20220000, false}, {2, 20211700, false}}, err: hal.ErrMismatch},
		"one fell to the CPU": {all: []member{{1, 20220000, false}, {2, 20220000, true}}, err: hal.ErrMismatch},
	} {
		for rank := range tc.all {
			threads, err := agree(tc.all, rank)
			require.ErrorIs(t, err, tc.err, name)
			assert.Equal(t, tc.threads, threads, name)
		}
	}
}
