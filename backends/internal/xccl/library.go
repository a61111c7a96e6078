//go:build cgo && linux

package xccl

// #include "xccl.h"
import "C"

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

// library is a collective library with its device library. It lasts as long as the process.
type library struct {
	vendor  *Vendor
	path    string
	version int
	api     *C.struct_xccl_api
	symbols map[string]string // by slot

	// oldWarning was the library's latest warning when a call last succeeded, so it explains no later failure.
	oldWarning atomic.Pointer[string]

	devices accel.Cache[int, *C.struct_xccl_device]
}

// load opens the vendor's libraries. If only the device library fails, the result still has its path and version.
func load(v *Vendor, path string) (*library, error) {
	spec := v.Library
	spec.Path = path
	collective, err := dl.Open(spec)
	if err != nil {
		return nil, err
	}
	C.xccl_buffer_stdout_by_line()
	l := &library{
		vendor: v, path: collective.Path, api: &dl.Make[C.struct_xccl_api](1)[0],
		symbols: map[string]string{},
	}
	if err := l.bindAll(collective); err != nil {
		dl.Free(l.api)
		return l, err
	}
	return l, nil
}

func (l *library) bindAll(collective *dl.Library) error {
	if err := l.bind(collective, l.vendor.collectiveSymbols()); err != nil {
		return err
	}
	var version C.int
	var f failure
	if C.xccl_version(l.api, &version, &f) != done {
		return fmt.Errorf("%w: %s: %s", hal.ErrUnavailable, l.path, l.vendorError(&f).Error())
	}
	l.version = int(version)

	// Streams are only good in the copy of the runtime that made them, so take the one that the library uses.
	runtime := collective
	if collective.Require(l.vendor.Runtime.Symbols...) != nil {
		var err error
		if runtime, err = dl.Open(l.vendor.Runtime); err != nil {
			return err
		}
	}
	return l.bind(runtime, l.vendor.Device)
}

func (l *library) bind(from *dl.Library, symbols []Symbol) error {
	var missing []string
	for _, symbol := range symbols {
		for _, name := range symbol.Names {
			if !l.has(symbol.Slot) && dl.Bind(l.api, symbol.Slot, from.Symbol(name)) {
				l.symbols[symbol.Slot] = name
			}
		}
		if !l.has(symbol.Slot) && !symbol.Optional {
			missing = append(missing, symbol.Names...)
		}
	}
	return from.Require(missing...)
}

func (l *library) has(slot string) bool { return l.symbols[slot] != "" }

// release spells a version. Up to 2.8 the major number counted in thousands.
func release(version int) string {
	major := 10000
	if version < major {
		major = 1000
	}
	return fmt.Sprintf("%d.%d.%d", version/major, version%major/100, version%100)
}

type deviceInfo struct {
	hal.DeviceInfo
	capability int
}

func (l *library) deviceCount() (int, error) {
	var count C.int
	var f failure
	if C.xccl_device_count(l.api, &count, &f) != done {
		return 0, l.noDevice(l.vendorError(&f).Error())
	}
	if count == 0 {
		return 0, l.noDevice(l.symbols["DeviceCount"] + " gives 0")
	}
	return int(count), nil
}

func (l *library) noDevice(why string) error {
	return fmt.Errorf("%w: %s is loaded, but there is no usable device: %s; %s", hal.ErrUnavailable, l.path, why, l.vendor.NoDevice)
}

func (l *library) describe(ordinal int) (deviceInfo, error) {
	var info C.struct_xccl_device_info
	var f failure
	if C.xccl_device_describe(l.api, C.int(ordinal), &info, &f) != done {
		return deviceInfo{}, l.noDevice(l.vendorError(&f).Error())
	}
	return deviceInfo{
		DeviceInfo: hal.DeviceInfo{Name: C.GoString(&info.name[0]), BusID: strings.ToLower(C.GoString(&info.bus_id[0]))},
		capability: int(info.capability),
	}, nil
}

// retain returns the handle of a device. CUDA's primary context is retained once and for good, as the CUDA runtime
// does: NCCL frees what a rank has there only when the last rank of the process closes.
func (l *library) retain(ordinal int) (*C.struct_xccl_device, error) {
	d := &dl.Make[C.struct_xccl_device](1)[0]
	d.api, d.ordinal = l.api, C.int(ordinal)
	var f failure
	if C.xccl_device_retain(d, &f) != done {
		dl.Free(d)
		return nil, l.noDevice(l.vendorError(&f).Error())
	}
	return d, nil
}

type failure = C.struct_xccl_failure

// The outcomes of the C functions.
const (
	done    = C.XCCL_DONE
	pending = C.XCCL_PENDING
	failed  = C.XCCL_FAILED
)

// dismissWarning follows a call that succeeded. The library keeps one warning for the whole process, and never clears it.
func (l *library) dismissWarning() {
	text := C.GoString(C.xccl_latest_warning(l.api))
	l.oldWarning.Store(&text)
}

func (l *library) vendorError(f *failure) *hal.VendorError {
	texts := *f // a copy, so that f can stay on its caller's stack
	text := C.GoString(&texts.text[0])
	if hint, old := C.GoString(&texts.hint[0]), l.oldWarning.Load(); hint != "" && (old == nil || !strings.HasPrefix(*old, hint)) {
		text += "; the library's latest warning: " + strings.TrimSpace(hint)
	}
	return &hal.VendorError{Call: l.symbols[C.GoString(f.slot)], Code: int(f.code), Text: text}
}
