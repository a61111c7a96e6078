//go:build nccl && cgo

package gpus

import (
	"fmt"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Manager is a process's use of NVML. Its methods may be called from any goroutine.
type Manager struct {
	lib nvml.Interface
	// start initializes NVML, once. It is never shut down.
	start func() error

	mu       sync.Mutex
	watchers map[string]*watcher // by bus id
}

// System returns a Manager for the driver's NVML, which is not loaded until it is needed.
func System() *Manager { return newManager(nvml.New()) }

func newManager(lib nvml.Interface) *Manager {
	return &Manager{lib: lib, watchers: map[string]*watcher{}, start: sync.OnceValue(func() error {
		return failure("nvmlInit", lib.Init())
	})}
}

var reasons = map[nvml.Return]string{
	nvml.ERROR_NO_PERMISSION:           "no permission",
	nvml.ERROR_DRIVER_NOT_LOADED:       "the driver is not loaded",
	nvml.ERROR_LIBRARY_NOT_FOUND:       "libnvidia-ml.so.1 is missing",
	nvml.ERROR_FUNCTION_NOT_FOUND:      "the driver lacks this function",
	nvml.ERROR_GPU_IS_LOST:             "a GPU has fallen off the bus",
	nvml.ERROR_LIB_RM_VERSION_MISMATCH: "the library and the loaded driver differ in version",
}

// failure does not format r itself, since NVML's stub library gives no text.
func failure(call string, r nvml.Return) error {
	if r == nvml.SUCCESS {
		return nil
	}
	if reason, ok := reasons[r]; ok {
		return fmt.Errorf("%s returned %d: %s", call, int(r), reason)
	}
	return fmt.Errorf("%s returned %d", call, int(r))
}
