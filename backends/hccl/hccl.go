//go:build hccl && cgo

package hccl

/*
#include "binding.h"
*/
import "C"

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/hal"
)

// New returns the backend named "hccl", which is a hal.Accelerator. It loads nothing until it is used.
func New() hal.Backend { return backend{} }

type backend struct{}

var (
	_ hal.Accelerator   = backend{}
	_ hal.DeviceLocator = backend{}
)

func (backend) Name() string { return "hccl" }

func (backend) Probe(s hal.Settings) (hal.Info, error) {
	lib, err := libraries.Get(s.Library, load)
	if err != nil {
		return unloaded(s.Library), err
	}
	info := hal.Info{Library: lib.path, Version: lib.version, Product: s.Product, Release: cmp.Or(s.Release, lib.release)}
	count, err := lib.countDevices()
	if err != nil {
		return info, err
	}
	chip := lib.chip()
	info.Product = cmp.Or(s.Product, cann.Product(chip))
	info.Release = cmp.Or(s.Release, cann.Rules(info.Product, lib.release))
	info.NoAbort = count > 0 && !lib.canAbort(cann.Product(chip))
	for ordinal := range count {
		info.Devices = append(info.Devices, hal.DeviceInfo{Name: cmp.Or(chip, "Ascend"), BusID: lib.busID(ordinal)})
	}
	return info, nil
}

func (backend) OpenDevice(s hal.Settings, ordinal int) (hal.Device, error) {
	lib, err := libraries.Get(s.Library, load)
	if err != nil {
		return nil, err
	}
	count, err := lib.countDevices()
	if err != nil {
		return nil, err
	}
	if err := accel.CheckOrdinal(ordinal, count, "NPU", "check GOCCL_DEVICE and ASCEND_RT_VISIBLE_DEVICES"); err != nil {
		return nil, err
	}
	d, err := openDevice(lib, ordinal)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (backend) Ordinal(s hal.Settings, physical int) (int, error) {
	lib, err := libraries.Get(s.Library, load)
	if err != nil {
		return 0, err
	}
	if !lib.has[findsOrdinals] {
		return physical, nil // right wherever the process sees all of the host's NPUs
	}
	return lib.ordinal(physical)
}

// findsOrdinals is the function that translates a physical id. CANN 8.1 lacks it.
const findsOrdinals = "aclrtGetLogicDevIdByPhyDevId"

func (l *library) ordinal(physical int) (int, error) {
	ordinal, err := result(C.cann_ordinal(l.api, C.int32_t(min(physical, math.MaxInt32))))
	if err != nil {
		return 0, fmt.Errorf("%w: the rank table gives this rank /dev/davinci%d, which this process does not see; "+
			"check the container's devices and ASCEND_RT_VISIBLE_DEVICES (%s)", hal.ErrUnavailable, physical, err.Error())
	}
	return int(ordinal), nil
}

func (l *library) countDevices() (int, error) {
	const advice = "check the driver with npu-smi info, access to /dev/davinci*, and ASCEND_RT_VISIBLE_DEVICES"
	count, err := initialize(func() C.cann_status { return C.cann_count_devices(l.api) })
	if err != nil {
		return 0, fmt.Errorf("%w: no Ascend NPU: %s; %s", hal.ErrUnavailable, err.Error(), advice)
	}
	if count == 0 {
		return 0, fmt.Errorf("%w: no Ascend NPU; %s", hal.ErrUnavailable, advice)
	}
	return int(count), nil
}
