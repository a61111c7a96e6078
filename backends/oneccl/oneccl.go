//go:build oneccl && cgo

package oneccl

// #include "binding.h"
import "C"

import (
	"cmp"
	"fmt"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/hal"
)

// New returns the backend named "oneccl", which is a hal.Accelerator. It loads nothing until it is used.
func New() hal.Backend { return backend{} }

type backend struct{}

var _ hal.Accelerator = backend{}

// The products of package caps.
const (
	gpuProduct = "intel"
	cpuProduct = "intel-cpu"
)

func (backend) Name() string { return "oneccl" }

// Probe takes the host only if CCL_PLUGIN names the CPU plug-in. What is amiss with the GPU plug-in is an error.
func (backend) Probe(s hal.Settings) (hal.Info, error) {
	lib, err := libraries.Get(s.Library, load)
	if err != nil {
		return hal.Info{}, err
	}
	info := hal.Info{Library: lib.path}
	version, onHost, err := lib.startPlugin()
	if version != 0 {
		info.Version, info.Release = version.String(), cmp.Or(s.Release, version.String())
	}
	if err != nil {
		return info, err
	}
	info.NoAbort, info.OneRankPerProcess = !onHost, !hasThreads(version, onHost)
	if onHost {
		info.Product = cmp.Or(s.Product, cpuProduct)
		return info, nil
	}
	info.Product = cmp.Or(s.Product, gpuProduct)
	sycl, err := shims.Get(lib.path, loadShim)
	if err != nil {
		return info, err
	}
	gpus, err := sycl.gpus()
	for _, g := range gpus {
		info.Devices = append(info.Devices, g.DeviceInfo)
	}
	return info, err
}

// OpenDevice gives no device on the host.
func (backend) OpenDevice(s hal.Settings, ordinal int) (hal.Device, error) {
	lib, err := libraries.Get(s.Library, load)
	if err != nil {
		return nil, err
	}
	if _, onHost, err := lib.startPlugin(); onHost || err != nil {
		return nil, err
	}
	sycl, err := shims.Get(lib.path, loadShim)
	if err != nil {
		return nil, err
	}
	gpus, err := sycl.gpus()
	if err != nil {
		return nil, err
	}
	// onecclSetDevice would read past the end of its list.
	if err := accel.CheckOrdinal(ordinal, len(gpus), "GPU", "check GOCCL_DEVICE and ZE_AFFINITY_MASK"); err != nil {
		return nil, err
	}
	d := &device{shim: sycl.api, ordinal: C.int(ordinal), hasFloat64: gpus[ordinal].hasFloat64}
	if d.zero, err = d.NewStream(); err != nil {
		return nil, fmt.Errorf("opening GPU %d: %w", ordinal, err)
	}
	return d, nil
}
