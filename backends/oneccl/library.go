//go:build oneccl && cgo

package oneccl

/*
// Intel's libimf.so, which oneCCL and SYCL load, crashes a process that has not linked libm.
#cgo LDFLAGS: -Wl,--no-as-needed -lm
#include "binding.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

// useHost ends the advice of each error about the GPU plug-in.
const useHost = "set CCL_PLUGIN=ONECCL_LEGACY_CPU to use host memory"

// library is one libccl.so.2. It stays loaded.
type library struct {
	api  *C.one_api
	path string
}

// libraries are by the user's choice of path.
var libraries accel.Cache[string, *library]

func load(choice string) (*library, error) {
	// Under any launcher that sets PMI's variables, oneCCL would otherwise start Intel MPI.
	if os.Getenv("CCL_ATL_TRANSPORT") == "" {
		if err := os.Setenv("CCL_ATL_TRANSPORT", "ofi"); err != nil {
			return nil, err
		}
	}
	file, err := dl.Open(dl.Spec{
		What: "oneCCL's C interface", Path: choice, Names: []string{"libccl.so.2"},
		Dirs:    []string{"$CCL_ROOT/lib", "$ONEAPI_ROOT/ccl/latest/lib", "/opt/intel/oneapi/ccl/latest/lib"},
		Symbols: []string{"onecclCommInitRank"},
		Advice:  "install oneCCL 2021.17 or later, and source oneAPI's setvars.sh",
	})
	if err != nil {
		return nil, err
	}
	api, err := bind[C.one_api](file)
	return &library{api: api, path: file.Path}, err
}

// bind returns a table in C memory that has, in each field, the function of that name.
func bind[T any](file *dl.Library) (*T, error) {
	var names []string
	for field := range reflect.TypeFor[T]().Fields() {
		names = append(names, field.Name)
	}
	if err := file.Require(names...); err != nil {
		return nil, err
	}
	table := &dl.Make[T](1)[0]
	for _, name := range names {
		dl.Bind(table, name, file.Symbol(name))
	}
	return table, nil
}

// version is oneCCL's number for a release.
type version int

func (v version) String() string { return fmt.Sprintf("%d.%d.%d", v/10000, v/100%100, v%100) }

// version is the first call on any thread, and so the one that loads the plug-in there.
func (l *library) version() (version, error) {
	v, err := initialize(func() C.one_status { return C.one_version(l.api) })
	return version(v), err
}

// startPlugin has oneCCL choose its plug-in, and reports whether that is the one for CPUs.
func (l *library) startPlugin() (v version, onHost bool, err error) {
	choice := os.Getenv("CCL_PLUGIN")
	names := func(name, file string) bool { return choice == name || strings.HasPrefix(filepath.Base(choice), file) }
	if names("ONECCL_NULL", "libccl_null.so") {
		return 0, false, fmt.Errorf("%w: CCL_PLUGIN names oneCCL's null plug-in, which reports success and moves no data; unset it",
			hal.ErrUnavailable)
	}
	// The GPU plug-in does not check an index, and if it was named it may have no device 0.
	if v, err = l.version(); err == nil && !names("ONECCL_LEGACY", "libccl_legacy.so") {
		_, err = initialize(func() C.one_status { return C.one_set_device(l.api, 0) })
		if e, ok := errors.AsType[*hal.VendorError](err); ok && e.Code == C.ONE_NOT_IMPLEMENTED {
			onHost, err = true, nil
		}
	}
	switch {
	case err != nil && choice != "":
		err = fmt.Errorf("%w: oneCCL cannot run the plug-in that CCL_PLUGIN=%q names: %s; unset it to use GPUs, or %s",
			hal.ErrUnavailable, choice, err.Error(), useHost)
	case err != nil:
		err = fmt.Errorf("%w: oneCCL has no plug-in that can run: %s; check the GPUs with sycl-ls, or %s",
			hal.ErrUnavailable, err.Error(), useHost)
	case onHost && choice == "":
		err = fmt.Errorf("%w: oneCCL could not load its GPU plug-in, and took the one for CPUs; "+
			"source oneAPI's setvars.sh so that it finds the SYCL runtime, or %s", hal.ErrUnavailable, useHost)
	}
	return v, onHost, err
}
