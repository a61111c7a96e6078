//go:build oneccl && cgo

package oneccl

/*
#include <stdlib.h>
#include "binding.h"
*/
import "C"

import (
	"cmp"
	"strings"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

// meanings are those of oneCCL's results. From 6 up they are not NCCL's, and the library has no text for 11.
var meanings = map[int]string{
	1: "error", 2: "system error", 3: "internal error", 4: "invalid argument", 5: "invalid usage",
	6: "still in progress, with no way to learn how it ends", 7: "GPU failure", 8: "CPU failure",
	9: "out of host memory", 10: "out of GPU memory", 11: "exception in the plug-in", 12: "not implemented by the plug-in",
}

// result unpacks what a function of binding.h returned. The error is a *hal.VendorError.
func result(s C.one_status) (uintptr, error) {
	if s.call == nil {
		return uintptr(s.value), nil
	}
	defer C.free(unsafe.Pointer(s.text))
	e := &hal.VendorError{Call: C.GoString(s.call), Code: int(s.code), Text: strings.Join(strings.Fields(C.GoString(s.text)), " ")}
	if strings.HasPrefix(e.Call, "oneccl") {
		e.Text = strings.TrimSuffix(cmp.Or(meanings[e.Code], "unknown result")+": "+e.Text, ": ")
	}
	return uintptr(s.value), e
}

// initialize is result for a call that may load a plug-in, a driver or libfabric, which install signal handlers.
func initialize(call func() C.one_status) (value uintptr, err error) {
	dl.KeepSignals(func() { value, err = result(call()) })
	return value, err
}

func check(s C.one_status) error {
	_, err := result(s)
	return err
}
