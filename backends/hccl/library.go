//go:build hccl && cgo

package hccl

/*
#include <stdlib.h>
#include "binding.h"
*/
import "C"

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unsafe"

	"github.com/ccl/ccl/backends/hccl/internal/cann"
	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

const installAdvice = "install CANN and the NPU driver, and source CANN's set_env.sh"

// library is one installation of CANN. It stays loaded, and does not change.
type library struct {
	api                    *C.cann_api
	has                    map[string]bool // by the functions' names
	path, version, release string
}

// libraries are by the user's choice of path.
var libraries accel.Cache[string, *library]

func hcclSpec(choice string) dl.Spec {
	return dl.Spec{
		What: "Huawei's HCCL", Path: choice, Names: []string{"libhccl.so"}, Dirs: cann.Folders,
		Symbols: []string{"HcclAllReduce"}, // Intel's and MetaX's libhccl.so spell it hcclAllReduce
		Advice:  installAdvice,
	}
}

func load(choice string) (*library, error) {
	// CANN takes Go's signals when it loads. Package dl gives them back, but meanwhile one would end the process.
	if os.Getenv("ASCEND_COREDUMP_SIGNAL") == "" {
		if err := os.Setenv("ASCEND_COREDUMP_SIGNAL", "none"); err != nil {
			return nil, err
		}
	}
	hccl, err := dl.Open(hcclSpec(choice))
	if err != nil {
		return nil, err
	}
	find := finder(hccl)
	l := &library{api: &dl.Make[C.cann_api](1)[0], has: map[string]bool{}, path: hccl.Path}
	if err := l.bind(find); err != nil {
		dl.Free(l.api)
		return nil, err
	}
	// The library reads its version from $ASCEND_HOME_PATH, which may be unset or name another installation.
	l.version = cmp.Or(cann.InstalledVersion(l.path), l.reportedVersion())
	l.release = cmp.Or(cann.Release(l.version), cann.ReleaseBySymbols(func(name string) bool {
		function, _ := find(name)
		return function != nil
	}))
	return l, nil
}

// finder returns a function that looks for a symbol in libhccl.so, then in the libraries that go with it: from
// CANN 8.5 communicators are in libhcomm.so, and libacl_rt.so succeeds libascendcl.so. Its error is the first from
// loading one of those.
func finder(hccl *dl.Library) func(name string) (unsafe.Pointer, error) {
	open := func(what, symbol string, names ...string) func() (*dl.Library, error) {
		return sync.OnceValues(func() (*dl.Library, error) {
			spec := dl.Spec{What: what, Path: filepath.Dir(hccl.Path), Names: names, Symbols: []string{symbol}}
			if beside, err := dl.Open(spec); err == nil {
				return beside, nil
			}
			spec.Path, spec.Dirs, spec.Advice = "", cann.Folders, installAdvice
			return dl.Open(spec)
		})
	}
	hcomm := open("HCCL's communicator library", "HcclGetRootInfo", "libhcomm.so")
	acl := open("the ACL runtime", "aclrtSetDevice", "libacl_rt.so", "libascendcl.so")
	return func(name string) (unsafe.Pointer, error) {
		if function := hccl.Symbol(name); function != nil {
			return function, nil
		}
		other, mark := hcomm, "HcclGetRootInfo"
		if strings.HasPrefix(name, "acl") {
			other, mark = acl, "aclInit"
		}
		if hccl.Symbol(mark) != nil {
			return nil, nil // it brought its own, and another could be of a different release
		}
		lib, err := other()
		if err != nil {
			return nil, err
		}
		return lib.Symbol(name), nil
	}
}

func (l *library) bind(find func(string) (unsafe.Pointer, error)) error {
	var missing []string
	for i := C.int(0); C.cann_symbol_at(i).name != nil; i++ {
		symbol := C.cann_symbol_at(i)
		name := C.GoString(symbol.name)
		function, err := find(name)
		if err != nil {
			return err
		}
		if function == nil && symbol.required != 0 {
			missing = append(missing, name)
		}
		l.has[name] = dl.Bind(l.api, name, function)
	}
	if missing != nil {
		return fmt.Errorf("%w: the CANN of %s lacks %s; install CANN 8.1 or later",
			hal.ErrUnavailable, l.path, strings.Join(missing, ", "))
	}
	return nil
}

// unloaded describes an installation whose library is there but does not load, as happens without the driver.
func unloaded(choice string) hal.Info {
	paths, _ := hcclSpec(choice).Candidates()
	for _, path := range paths {
		if file, err := os.Stat(path); err == nil && !file.IsDir() && strings.Contains(path, "/") { // the loader looks for a bare name
			if version := cann.InstalledVersion(path); version != "" {
				return hal.Info{Library: path, Version: version, Release: cann.Release(version)}
			}
		}
	}
	return hal.Info{}
}

func (l *library) reportedVersion() string {
	var version [128]C.char
	C.cann_version(l.api, &version[0])
	return C.GoString(&version[0])
}

// chip names the machine's NPUs. It may be empty until a device has been opened.
func (l *library) chip() string { return C.GoString(C.cann_chip(l.api)) }

func (l *library) busID(ordinal int) string {
	var id [64]C.char
	C.cann_bus_id(l.api, C.int32_t(ordinal), &id[0])
	return strings.ToLower(C.GoString(&id[0]))
}

// result unpacks what a function of binding.h returned. The error is a *hal.VendorError.
func result(s C.cann_status) (uintptr, error) {
	if s.call == nil {
		return uintptr(s.value), nil
	}
	defer C.free(unsafe.Pointer(s.text))
	e := &hal.VendorError{
		Call: C.GoString(s.call), Code: int(s.code), Text: strings.Join(strings.Fields(C.GoString(s.text)), " "),
	}
	if strings.HasPrefix(e.Call, "Hccl") {
		e.Text = strings.TrimSuffix(cann.Explain(e.Code)+": "+e.Text, ": ")
	}
	e.Text = cmp.Or(e.Text, "CANN's log in ~/ascend/log may say why")
	return uintptr(s.value), e
}

// initialize is result for a call that starts part of CANN, which may install signal handlers.
func initialize(call func() C.cann_status) (value uintptr, err error) {
	dl.KeepSignals(func() { value, err = result(call()) })
	return value, err
}

func check(s C.cann_status) error {
	_, err := result(s)
	return err
}
