//go:build nccl && cgo

package nccl

import (
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/backends/internal/xccl"
	"github.com/ccl/ccl/hal"
)

// Set by this package's NVML support; see xccl.Vendor.
var (
	watch   func(busID string) (stop func())
	explain func(busID string) string
)

// New returns the backend named "nccl", which is a hal.Accelerator. It loads nothing until it is used.
func New() hal.Backend {
	return xccl.New(xccl.Vendor{
		Name:    "nccl",
		Product: "nvidia",
		Prefix:  "nccl",
		Library: dl.Spec{
			What:  "NCCL",
			Names: []string{"libnccl.so.2"},
			Dirs: []string{
				"$NCCL_HOME/lib", "$CUDA_HOME/lib64", "/usr/local/cuda/lib64", "$CONDA_PREFIX/lib",
				"$VIRTUAL_ENV/lib/python3*/site-packages/nvidia/nccl/lib",
				"$CONDA_PREFIX/lib/python3*/site-packages/nvidia/nccl/lib",
				"/usr/local/lib/python3*/*-packages/nvidia/nccl/lib",
			},
			Symbols: []string{"ncclGetVersion", "ncclCommCuDevice"},
			Foreign: []string{"hipSetDevice"}, // RCCL has NCCL's names
			Advice:  "install NCCL (package libnccl2, or nccl from conda-forge), or set GOCCL_LIBRARY to its path",
		},
		// NCCL has the CUDA runtime built in, so the driver is all that it needs, and all that we do.
		Runtime: dl.Spec{
			What:    "the CUDA driver",
			Names:   []string{"libcuda.so.1"},
			Dirs:    []string{"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib", "/run/opengl-driver/lib"},
			Symbols: []string{"cuInit"},
			Advice:  "install the NVIDIA driver; a container needs to be started with GPUs (--gpus all)",
		},
		AllToAll:         []string{"ncclAlltoAll"},
		Device:           xccl.CUDADriver(),
		BFloat16:         21003,
		Avg:              21003,
		Float8:           22403,
		Float8Capability: 9,
		GroupedAbort:     22203,
		OrderedLaunch:    22600,
		NoDevice:         "check nvidia-smi and CUDA_VISIBLE_DEVICES",
		Watch:            watch,
		Explain:          explain,
	})
}
