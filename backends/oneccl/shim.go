//go:build oneccl && cgo

package oneccl

// #include "binding.h"
import "C"

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

const buildShim = "build the shim as docs/oneccl.md in ccl's source shows"

// shim is one libgoccl_sycl.so. It stays loaded.
type shim struct{ api *C.one_shim }

// shims are by the path of the oneCCL that they serve.
var shims accel.Cache[string, shim]

var shimName = "libgoccl_sycl.so" // tests change it

// loadShim comes after oneCCL has loaded its plug-in, and with it the SYCL runtime.
func loadShim(oneccl string) (shim, error) {
	dirs := []string{filepath.Dir(oneccl)}
	if program, err := os.Executable(); err == nil {
		dirs = slices.Insert(dirs, 0, filepath.Dir(program))
	}
	file, err := dl.Open(dl.Spec{
		What: "the SYCL shim, which GPUs need", Names: []string{shimName}, Dirs: dirs,
		Symbols: []string{"gocclSyclVersion"}, Advice: buildShim + ", or " + useHost,
	})
	if err != nil {
		return shim{}, err
	}
	api, err := bind[C.one_shim](file)
	if err != nil || C.one_shim_version(api) != C.GOCCL_SYCL_VERSION {
		dl.Free(api)
		return shim{}, fmt.Errorf("%w: %s is from another release of ccl; %s", hal.ErrUnavailable, file.Path, buildShim)
	}
	// If the system does not tell, there is nothing to check.
	mappings, _ := os.ReadFile("/proc/self/maps")
	if runtimes := syclRuntimes(string(mappings)); len(runtimes) > 1 { // one would misread the other's queues
		dl.Free(api)
		return shim{}, fmt.Errorf("%w: %s and oneCCL use different SYCL runtimes, %s; with oneCCL's own oneAPI, %s",
			hal.ErrUnavailable, file.Path, strings.Join(runtimes, " and "), buildShim)
	}
	return shim{api}, nil
}

// syclRuntimes lists those among a process's mappings.
func syclRuntimes(mappings string) []string {
	paths := regexp.MustCompile(`/.*/libsycl\.so\.[0-9.-]+`).FindAllString(mappings, -1)
	return slices.Compact(slices.Sorted(slices.Values(paths)))
}

type gpu struct {
	hal.DeviceInfo
	hasFloat64 bool
}

// gpus lists the devices in oneCCL's order. To find none is an error.
func (s shim) gpus() ([]gpu, error) {
	const advice = "check the driver with sycl-ls, access to /dev/dri, ZE_AFFINITY_MASK and ONEAPI_DEVICE_SELECTOR, or " + useHost
	count, err := initialize(func() C.one_status { return C.one_count_devices(s.api) })
	gpus := make([]gpu, count)
	for i := 0; i < len(gpus) && err == nil; i++ {
		var info C.goccl_sycl_info
		err = check(C.one_describe(s.api, C.int(i), &info))
		gpus[i] = gpu{hal.DeviceInfo{Name: C.GoString(&info.name[0]), BusID: strings.ToLower(C.GoString(&info.bus_id[0]))}, info.has_float64 != 0}
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: no Intel GPU: %s; %s", hal.ErrUnavailable, err.Error(), advice)
	case count == 0:
		return nil, fmt.Errorf("%w: no Intel GPU; %s", hal.ErrUnavailable, advice)
	}
	return gpus, nil
}
