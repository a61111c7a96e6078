//go:build nccl && cgo

package nccl

import (
	"github.com/ccl/ccl/backends/nccl/internal/gpus"
	"github.com/ccl/ccl/internal/launch/topo"
)

func init() {
	m := gpus.System()
	watch, explain, topo.NVML = m.Watch, m.Explain, m.Topology
}
