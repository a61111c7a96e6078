//go:build rccl && cgo

package rccl

import (
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/backends/internal/xccl"
	"github.com/ccl/ccl/hal"
)

// New returns the backend named "rccl", which is a hal.Accelerator. It loads nothing until it is used.
func New() hal.Backend {
	return xccl.New(xccl.Vendor{
		Name:    "rccl",
		Product: "amd",
		Prefix:  "nccl",
		Library: dl.Spec{
			What:    "RCCL",
			Names:   []string{"librccl.so.1", "librccl.so"},
			Dirs:    []string{"$ROCM_PATH/lib", "/opt/rocm/lib", "/opt/rocm-*/lib", "$VIRTUAL_ENV/lib/python3*/site-packages/torch/lib"},
			Symbols: []string{"ncclGetVersion", "hipSetDevice"}, // unlike NCCL, it links HIP
			Advice:  "install ROCm with its rccl package and set ROCM_PATH, or set GOCCL_LIBRARY to RCCL's path",
		},
		AllToAll:  []string{"ncclAlltoAll", "ncclAllToAll"},
		AllToAllV: []string{"ncclAlltoAllv", "ncclAllToAllv"},
		Device:    xccl.Runtime("hip", "hipHostMalloc", "hipHostFree", true),
		Avg:       21003,
		Float8:    22005,
		// The same type numbers mean OCP's formats on gfx950 but the FNUZ ones on gfx942.
		Float8Capability: xccl.Never,
		GroupedAbort:     22606,
		Environment: map[string]string{
			// MSCCL picks its program by whether a rank works in place, and shares its state between communicators.
			"RCCL_MSCCL_ENABLE": "0",
			// These kernels wait for peers without reading the abort flag.
			"RCCL_DDA_ENABLE": "0",
			// On a non-blocking communicator it fails when it has to connect.
			"RCCL_DIRECT_REDUCE_SCATTER_DISABLE": "1",
		},
		NoDevice: "check rocm-smi, access to /dev/kfd and /dev/dri, HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES",
	})
}
