//go:build nccl && cgo

package gpus

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/ccl/ccl/internal/launch/topo"
)

// The most that Linux allows.
const maxCPUs, maxNodes = 8192, 1024

// maxLinks is NVML_NVLINK_MAX_LINKS of the newest drivers. Older ones refuse the links that they do not know.
const maxLinks = 36

type gpu struct {
	topo.Device
	handle   nvml.Device
	direct   map[string]int // NVLinks, by the bus id at their other end
	switched int            // NVLinks to switches
}

// Topology describes the GPUs that NVML can reach. What an old driver cannot tell is left unknown.
func (m *Manager) Topology() (*topo.Topology, error) {
	if err := m.start(); err != nil {
		return nil, err
	}
	count, r := m.lib.DeviceGetCount()
	if err := failure("nvmlDeviceGetCount", r); err != nil {
		return nil, err
	}
	var all []gpu
	var unreachable []string
	for index := range count {
		if g, err := m.describe(index); err != nil {
			unreachable = append(unreachable, fmt.Sprintf("NVML's GPU %d is left out (%v)", index, err))
		} else {
			all = append(all, g)
		}
	}
	slices.SortStableFunc(all, func(a, b gpu) int { return cmp.Compare(a.BusID, b.BusID) })

	t := &topo.Topology{Source: "nvml", Note: strings.Join(unreachable, "; ")}
	for i, a := range all {
		row := make([]topo.Link, len(all))
		for j, b := range all {
			if row[j] = topo.Self; i != j {
				row[j] = between(a, b)
			}
		}
		t.Devices, t.Links = append(t.Devices, a.Device), append(t.Links, row)
	}
	return t, nil
}

func (m *Manager) describe(index int) (gpu, error) {
	d, r := m.lib.DeviceGetHandleByIndex(index)
	if err := failure("nvmlDeviceGetHandleByIndex", r); err != nil {
		return gpu{}, err
	}
	pci, r := d.GetPciInfo()
	if err := failure("nvmlDeviceGetPciInfo", r); err != nil {
		return gpu{}, err
	}
	g := gpu{Device: topo.Device{Name: "NVIDIA GPU", Backend: "nccl", BusID: busID(pci), NUMA: -1}, handle: d}
	if name, r := d.GetName(); r == nvml.SUCCESS {
		g.Name = name
	}
	if mask, r := d.GetCpuAffinity(maxCPUs); r == nvml.SUCCESS {
		g.CPUs = ranges(members(mask))
	}
	if mask, r := d.GetMemoryAffinity(maxNodes, nvml.AFFINITY_SCOPE_NODE); r == nvml.SUCCESS {
		g.NUMA = append(members(mask), -1)[0]
	}
	g.direct, g.switched = nvlinks(d)
	return g, nil
}

func nvlinks(d nvml.Device) (direct map[string]int, switched int) {
	direct = map[string]int{}
	for link := range maxLinks {
		if state, r := d.GetNvLinkState(link); r != nvml.SUCCESS || state != nvml.FEATURE_ENABLED {
			continue
		}
		if remote, r := d.GetNvLinkRemoteDeviceType(link); r == nvml.SUCCESS && remote == nvml.NVLINK_DEVICE_TYPE_SWITCH {
			switched++
		} else if pci, r := d.GetNvLinkRemotePciInfo(link); r == nvml.SUCCESS {
			direct[busID(pci)]++
		}
	}
	return direct, switched
}

var ancestors = map[nvml.GpuTopologyLevel]topo.Link{
	nvml.TOPOLOGY_INTERNAL: topo.Switch, nvml.TOPOLOGY_SINGLE: topo.Switch, nvml.TOPOLOGY_MULTIPLE: topo.Switches,
	nvml.TOPOLOGY_HOSTBRIDGE: topo.HostBridge, nvml.TOPOLOGY_NODE: topo.Node, nvml.TOPOLOGY_SYSTEM: topo.System,
}

func between(a, b gpu) topo.Link {
	switched := min(a.switched, b.switched)
	if switched > 0 {
		// The switches may be partitioned.
		if s, r := a.handle.GetP2PStatus(b.handle, nvml.P2P_CAPS_INDEX_NVLINK); r == nvml.SUCCESS && s != nvml.P2P_STATUS_OK {
			switched = 0
		}
	}
	if n := a.direct[b.BusID] + switched; n > 0 {
		return topo.NVLink(n)
	}
	if level, r := a.handle.GetTopologyCommonAncestor(b.handle); r == nvml.SUCCESS {
		return cmp.Or(ancestors[level], topo.Unknown)
	}
	return topo.Unknown
}

// busID spells an address as Linux and CUDA do. NVML's own text has a longer domain.
func busID(pci nvml.PciInfo) string {
	return fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
}

// members lists the bits that are set.
func members(mask []uint) (set []int) {
	for i, word := range mask {
		for ; word != 0; word &= word - 1 {
			set = append(set, i*bits.UintSize+bits.TrailingZeros(word))
		}
	}
	return set
}

// ranges writes ascending numbers as "0-3,8".
func ranges(set []int) string {
	var parts []string
	for len(set) > 0 {
		n := 1
		for n < len(set) && set[n] == set[0]+n {
			n++
		}
		part := strconv.Itoa(set[0])
		if n > 1 {
			part += "-" + strconv.Itoa(set[n-1])
		}
		parts, set = append(parts, part), set[n:]
	}
	return strings.Join(parts, ",")
}
