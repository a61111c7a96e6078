//go:build nccl && cgo

package gpus

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/launch/topo"
)

// machine is a mock with four GPUs, which NVML lists in falling order of their buses 0x40 to 0x10.
// GPU g has bus 0x10*(g+1). 0 and 1 share two NVLinks; 2 and 3 have three and four to a switch.
type machine struct {
	*mock.Interface
	gpus   []*mock.Device
	set    *mock.EventSet
	events chan uint64
	called []string
}

func newMachine(t *testing.T, missing string) *machine {
	m := &machine{events: make(chan uint64, 16)}
	call := func(name string) nvml.Return {
		if m.called = append(m.called, name); name == missing {
			return nvml.ERROR_FUNCTION_NOT_FOUND
		}
		return nvml.SUCCESS
	}
	pci := func(g int) nvml.PciInfo { return nvml.PciInfo{Bus: uint32(0x10 * (g + 1))} }
	for g := range 4 {
		m.gpus = append(m.gpus, &mock.Device{
			GetNameFunc:    func() (string, nvml.Return) { return fmt.Sprint("H100-", g), call("nvmlDeviceGetName") },
			GetPciInfoFunc: func() (nvml.PciInfo, nvml.Return) { return pci(g), call("nvmlDeviceGetPciInfo") },
			GetCpuAffinityFunc: func(int) ([]uint, nvml.Return) {
				return []uint{0xf << (g / 2 * 60), 0x5}, call("nvmlDeviceGetCpuAffinity")
			},
			GetMemoryAffinityFunc: func(int, nvml.AffinityScope) ([]uint, nvml.Return) {
				return []uint{1 << (g / 2)}, call("nvmlDeviceGetMemoryAffinity")
			},
			GetNvLinkStateFunc: func(link int) (nvml.EnableState, nvml.Return) {
				switch {
				case link > 4:
					return nvml.FEATURE_ENABLED, nvml.ERROR_INVALID_ARGUMENT
				case link < max(2, g+1):
					return nvml.FEATURE_ENABLED, call("nvmlDeviceGetNvLinkState")
				}
				return nvml.FEATURE_DISABLED, nvml.SUCCESS
			},
			GetNvLinkRemoteDeviceTypeFunc: func(int) (nvml.IntNvLinkDeviceType, nvml.Return) {
				return nvml.IntNvLinkDeviceType(g / 2 * 2), call("nvmlDeviceGetNvLinkRemoteDeviceType")
			},
			GetNvLinkRemotePciInfoFunc: func(int) (nvml.PciInfo, nvml.Return) {
				return pci([]int{1, 0, 9, 9}[g]), call("nvmlDeviceGetNvLinkRemotePciInfo")
			},
			GetP2PStatusFunc: func(nvml.Device, nvml.GpuP2PCapsIndex) (nvml.GpuP2PStatus, nvml.Return) {
				return nvml.P2P_STATUS_OK, call("nvmlDeviceGetP2PStatus")
			},
			GetTopologyCommonAncestorFunc: func(other nvml.Device) (nvml.GpuTopologyLevel, nvml.Return) {
				levels := [][]nvml.GpuTopologyLevel{{0, 10, 50, 40}, {10, 0, 30, 20}, {50, 30, 0, 10}, {40, 20, 10, 0}}
				return levels[g][slices.Index(m.gpus, other.(*mock.Device))], call("nvmlDeviceGetTopologyCommonAncestor")
			},
			RegisterEventsFunc: func(types uint64, _ nvml.EventSet) nvml.Return {
				assert.EqualValues(t, 8, types)
				return call("nvmlDeviceRegisterEvents")
			},
		})
	}
	m.set = &mock.EventSet{
		FreeFunc: func() nvml.Return { return call("nvmlEventSetFree") },
		WaitFunc: func(uint32) (nvml.EventData, nvml.Return) {
			if r := call("nvmlEventSetWait"); r != nvml.SUCCESS {
				return nvml.EventData{}, r
			}
			select {
			case code := <-m.events:
				return nvml.EventData{EventType: 8, EventData: code}, nvml.SUCCESS
			default:
				return nvml.EventData{}, nvml.ERROR_TIMEOUT
			}
		},
	}
	m.Interface = &mock.Interface{
		InitFunc:           func() nvml.Return { return nvml.SUCCESS },
		DeviceGetCountFunc: func() (int, nvml.Return) { return 4, call("nvmlDeviceGetCount") },
		DeviceGetHandleByIndexFunc: func(i int) (nvml.Device, nvml.Return) {
			return m.gpus[3-i], call("nvmlDeviceGetHandleByIndex")
		},
		DeviceGetHandleByPciBusIdFunc: func(id string) (nvml.Device, nvml.Return) {
			if id != bus {
				return nil, nvml.ERROR_NOT_FOUND
			}
			return m.gpus[1], call("nvmlDeviceGetHandleByPciBusId")
		},
		EventSetCreateFunc: func() (nvml.EventSet, nvml.Return) { return m.set, call("nvmlEventSetCreate") },
	}
	return m
}

const bus = "0000:20:00.0"

func (m *machine) manager() *Manager { return newManager(m) }

func TestTopology(t *testing.T) {
	got, err := newMachine(t, "").manager().Topology()
	require.NoError(t, err)
	assert.Equal(t, [][]topo.Link{
		{"X", "NV2", "SYS", "NODE"},
		{"NV2", "X", "PHB", "PXB"},
		{"SYS", "PHB", "X", "NV3"},
		{"NODE", "PXB", "NV3", "X"},
	}, got.Links)
	assert.Equal(t, topo.Device{Name: "H100-0", Backend: "nccl", BusID: "0000:10:00.0", CPUs: "0-3,64,66"}, got.Devices[0])
	assert.Equal(t, topo.Device{Name: "H100-3", Backend: "nccl", BusID: "0000:40:00.0", NUMA: 1, CPUs: "60-64,66"}, got.Devices[3])
}

func TestPartitionedSwitchAndLostGPU(t *testing.T) {
	m := newMachine(t, "")
	m.gpus[2].GetP2PStatusFunc = func(nvml.Device, nvml.GpuP2PCapsIndex) (nvml.GpuP2PStatus, nvml.Return) {
		return nvml.P2P_STATUS_NOT_SUPPORTED, nvml.SUCCESS
	}
	m.gpus[0].GetPciInfoFunc = func() (nvml.PciInfo, nvml.Return) { return nvml.PciInfo{}, nvml.ERROR_GPU_IS_LOST }
	got, err := m.manager().Topology()
	require.NoError(t, err)
	assert.Equal(t, []topo.Link{"PHB", "X", "PIX"}, got.Links[1])
	assert.Contains(t, got.Note, "GPU 3 is left out")
	assert.Contains(t, got.Note, "fallen off the bus")
}

func TestEachFunctionMissingInTurn(t *testing.T) {
	use := func(m *machine) int {
		manager := m.manager()
		defer manager.Watch(bus)()
		assert.Empty(t, manager.Explain(bus))
		if got, err := manager.Topology(); err == nil {
			return len(got.Devices)
		}
		return 0
	}
	whole := newMachine(t, "")
	require.Equal(t, 4, use(whole))
	functions := slices.Compact(slices.Sorted(slices.Values(whole.called)))
	require.Len(t, functions, 16)
	for _, name := range functions {
		needed := name == "nvmlDeviceGetCount" || name == "nvmlDeviceGetHandleByIndex" || name == "nvmlDeviceGetPciInfo"
		assert.Equal(t, !needed, use(newMachine(t, name)) == 4, name)
	}
}

func TestNothingIsCalledAfterAFailedInit(t *testing.T) {
	// Any other method of this mock panics.
	m := newManager(&mock.Interface{InitFunc: func() nvml.Return { return nvml.ERROR_DRIVER_NOT_LOADED }})
	_, err := m.Topology()
	assert.EqualError(t, err, "nvmlInit returned 9: the driver is not loaded")
	defer m.Watch(bus)()
	assert.Empty(t, m.Explain(bus))
}

// A driver with one GPU, and only some of the functions.
const oldDriver = `
int nvmlInit(void) { return 0; }
int nvmlDeviceGetCount(unsigned *n) { return *n = 1, 0; }
int nvmlDeviceGetHandleByIndex(unsigned i, void **d) { static int gpu; return *d = &gpu, i; }
int nvmlDeviceGetPciInfo(void *d, unsigned *pci) { return pci[5] = 0x3b, 0; }
int nvmlDeviceGetMemoryAffinity(void *d, unsigned n, unsigned long *mask, unsigned scope) { return *mask = 4, scope; }
`

// These go through go-nvml's own loader, where an undefined function would end the test binary.
func TestBrokenDriversDoNotKill(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct{ name, source, want string }{
		{"absent", "", "nvmlInit returned 12"},
		{"empty", "int unrelated;", "nvmlInit returned 13"},
		{"old", oldDriver, "{NVIDIA GPU nccl 0000:3b:00.0 2 }"},
	} {
		path := filepath.Join(dir, c.name+".so")
		if c.source != "" {
			require.NoError(t, os.WriteFile(path+".c", []byte(c.source), 0o644))
			output, err := exec.Command("gcc", "-shared", "-fPIC", "-o", path, path+".c").CombinedOutput()
			require.NoError(t, err, "%s", output)
		}
		m := newManager(nvml.New(nvml.WithLibraryPath(path)))
		assert.Contains(t, fmt.Sprint(m.Topology()), c.want)
		stop := m.Watch(bus)
		assert.Empty(t, m.Explain(bus))
		stop()
	}
}

// This fails if go-nvml has gained a function since symbols.h was generated.
func TestStartsWithImmediateBinding(t *testing.T) {
	cmd := exec.Command(os.Args[0], "-test.run=^$")
	cmd.Env = append(os.Environ(), "LD_BIND_NOW=1")
	output, err := cmd.CombinedOutput()
	assert.NoError(t, err, "%s", output)
}

func TestExplainGivesRecentXids(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t, "")
		manager := m.manager()
		defer manager.Watch("0000:99:00.0")()
		first, second := manager.Watch(bus), manager.Watch(bus)
		assert.Empty(t, manager.Explain(bus))

		m.events <- 79
		time.Sleep(period + time.Minute)
		m.events <- 154
		m.events <- 154
		first()
		assert.Equal(t, "GPU 0000:20:00.0 reported Xid 79 (the GPU fell off the bus, 1m0s ago), then Xid 154 (0s ago)",
			manager.Explain(bus))
		assert.Empty(t, manager.Explain("0000:99:00.0"))

		time.Sleep(recent + time.Second)
		assert.Empty(t, manager.Explain(bus))
		assert.Empty(t, m.set.FreeCalls())
		second()
		assert.Len(t, m.set.FreeCalls(), 1)
	})
}

func TestExplainReportsALostGPU(t *testing.T) {
	for want, codes := range map[string][]uint64{
		`reported GPU_IS_LOST \(it fell off the bus`:                          nil,
		`firmware failed.*memory error.*Xid 149 \(NVLink.*, then GPU_IS_LOST`: {120, 140, 149},
	} {
		m := newMachine(t, "")
		m.set.WaitFunc = func(uint32) (event nvml.EventData, r nvml.Return) {
			if len(codes) == 0 {
				return event, nvml.ERROR_GPU_IS_LOST
			}
			event.EventData, codes = codes[0], codes[1:]
			return event, nvml.SUCCESS
		}
		manager := m.manager()
		stop := manager.Watch(bus)
		assert.Regexp(t, want, manager.Explain(bus))
		stop()
	}
}

func TestAllLinksAreCounted(t *testing.T) {
	gpu := newMachine(t, "").gpus[2]
	gpu.GetNvLinkStateFunc = func(int) (nvml.EnableState, nvml.Return) { return nvml.FEATURE_ENABLED, nvml.SUCCESS }
	_, switched := nvlinks(gpu)
	assert.Equal(t, 36, switched)
}

func TestAGPUWithoutEvents(t *testing.T) {
	m := newMachine(t, "")
	m.gpus[1].RegisterEventsFunc = func(uint64, nvml.EventSet) nvml.Return { return nvml.ERROR_NOT_SUPPORTED }
	manager := m.manager()
	defer manager.Watch(bus)()
	assert.Empty(t, manager.Explain(bus))
	assert.Len(t, m.set.FreeCalls(), 1)
}
