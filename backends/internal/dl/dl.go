//go:build cgo && linux

package dl

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

// dlerror belongs to the thread, so it is read in the call that failed.
static void *ccl_dlopen(const char *file, char *why, size_t size) {
	void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	if (!handle) snprintf(why, size, "%s", dlerror());
	return handle;
}

static const char *ccl_dlpath(void *handle) {
	struct link_map *map;
	return dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}
*/
import "C"

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unsafe"

	"github.com/ccl/ccl/hal"
)

// Library is a loaded library. It is never unloaded, since vendors start threads and register exit hooks.
type Library struct {
	Path   string // the file that was loaded
	handle unsafe.Pointer
}

// load opens file with its symbols kept private, because several vendors export the same names. Binding is
// immediate: a symbol missing from a dependency is then an error here, and not the end of the process later.
func load(file string) (*Library, error) {
	if strings.ContainsRune(file, 0) {
		return nil, fmt.Errorf("%q is no file name", file)
	}
	name := C.CString(file)
	defer C.free(unsafe.Pointer(name))
	var why [1024]C.char
	var handle unsafe.Pointer
	KeepSignals(func() { handle = C.ccl_dlopen(name, &why[0], C.size_t(len(why))) })
	if handle == nil {
		return nil, errors.New(C.GoString(&why[0]))
	}
	return &Library{Path: C.GoString(C.ccl_dlpath(handle)), handle: handle}, nil
}

// Symbol returns the address of the first of names that the library or its dependencies export, or nil.
func (l *Library) Symbol(names ...string) unsafe.Pointer {
	for _, name := range names {
		text := C.CString(name)
		address := C.dlsym(l.handle, text)
		C.free(unsafe.Pointer(text))
		if address != nil {
			return address
		}
	}
	return nil
}

// Bind puts function into the named field of a C struct of function pointers, and reports whether both exist.
func Bind[T any](table *T, field string, function unsafe.Pointer) bool {
	f, ok := reflect.TypeFor[T]().FieldByName(field)
	if ok {
		*(*unsafe.Pointer)(unsafe.Add(unsafe.Pointer(table), f.Offset)) = function
	}
	return ok && function != nil
}

// Require returns an error that wraps hal.ErrUnavailable and lists those of names that the library lacks, if any.
func (l *Library) Require(names ...string) error {
	if missing := l.missing(names); missing != "" {
		return fmt.Errorf("%w: %s lacks %s; install a newer release", hal.ErrUnavailable, l.Path, missing)
	}
	return nil
}

func (l *Library) missing(names []string) string {
	var missing []string
	for _, name := range names {
		if l.Symbol(name) == nil {
			missing = append(missing, name)
		}
	}
	return strings.Join(missing, ", ")
}
