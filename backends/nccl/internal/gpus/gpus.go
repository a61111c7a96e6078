//go:build nccl && cgo && !nonvml

// Package gpus asks NVML about NVIDIA GPUs: their links, their affinity and their faults.
//
// go-nvml leaves its symbols to be bound at the first call, so calling a function that the driver lacks, or any after
// a failed Init, ends the process. Every call here is made only once start has succeeded and the symbol was found.
package gpus

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Manager is a process's use of NVML. Its methods may be called from any goroutine.
type Manager struct {
	lib nvml.Interface
	// start initializes NVML, once. It is never shut down: that would unload functions that are already bound.
	start func() error

	mu       sync.Mutex
	watchers map[string]*watcher // by bus id
}

// System returns a Manager for the driver's NVML, which is not loaded until it is needed.
func System() *Manager { return forLibrary("libnvidia-ml.so.1") }

func forLibrary(path string) *Manager {
	return newManager(nvml.New(nvml.WithLibraryPath(path)), func() error {
		// Init calls its own function unguarded.
		lib := dl.New(path, dl.RTLD_LAZY|dl.RTLD_LOCAL)
		err := lib.Open()
		if err == nil {
			err = lib.Lookup("nvmlInit_v2")
		}
		if err != nil {
			return fmt.Errorf("cannot load NVML: %w", err)
		}
		return nil
	})
}

func newManager(lib nvml.Interface, load func() error) *Manager {
	return &Manager{lib: lib, watchers: map[string]*watcher{}, start: sync.OnceValue(func() error {
		if err := load(); err != nil {
			return err
		}
		return failure("nvmlInit", lib.Init())
	})}
}

// has reports whether the driver has all these functions, in some version.
func (m *Manager) has(functions ...string) bool {
	for _, name := range functions {
		if !slices.ContainsFunc([]string{"", "_v2", "_v3"}, func(version string) bool {
			// go-nvml calls only these in a newer version; another's _v2 would not stand in for it.
			return (version == "" || slices.Contains(versioned, name+version)) &&
				m.lib.Extensions().LookupSymbol(name+version) == nil
		}) {
			return false
		}
	}
	return true
}

var versioned = []string{
	"nvmlDeviceGetCount_v2", "nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetHandleByPciBusId_v2",
	"nvmlDeviceGetPciInfo_v2", "nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetNvLinkRemotePciInfo_v2", "nvmlEventSetWait_v2",
}

var errTooOld = errors.New("the driver's NVML cannot list devices")

var reasons = map[nvml.Return]string{
	nvml.ERROR_NO_PERMISSION:           "no permission",
	nvml.ERROR_DRIVER_NOT_LOADED:       "the driver is not loaded",
	nvml.ERROR_LIBRARY_NOT_FOUND:       "the library is missing",
	nvml.ERROR_GPU_IS_LOST:             "a GPU has fallen off the bus",
	nvml.ERROR_LIB_RM_VERSION_MISMATCH: "the library and the loaded driver differ in version",
}

// failure does not format r itself, since that is one more call into NVML.
func failure(call string, r nvml.Return) error {
	if r == nvml.SUCCESS {
		return nil
	}
	if reason, ok := reasons[r]; ok {
		return fmt.Errorf("%s returned %d: %s", call, int(r), reason)
	}
	return fmt.Errorf("%s returned %d", call, int(r))
}
