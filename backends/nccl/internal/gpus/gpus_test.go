//go:build nccl && cgo && !nonvml

package gpus

import (
	"errors"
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

	"github.com/ccl/ccl/internal/topo"
)

// machine is a mock with four GPUs, which NVML lists in falling order of their buses 0x40 to 0x10.
// GPU g has bus 0x10*(g+1). 0 and 1 share two NVLinks; 2 and 3 have three and four to a switch.
type machine struct {
	*mock.Interface
	gpus   []*mock.Device
	set    *mock.EventSet
	events chan uint64
	asked  []string // the symbols looked up
}

func newMachine(t *testing.T, missing string) *machine {
	m := &machine{events: make(chan uint64, 16)}
	// A real call of a missing function would end the process.
	call := func(name string) nvml.Return {
		assert.NotEqual(t, missing, name, "called although the driver lacks it")
		assert.Contains(t, m.asked, name, "called without looking it up")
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
			call("nvmlEventSetWait")
			select {
			case code := <-m.events:
				return nvml.EventData{EventType: 8, EventData: code}, nvml.SUCCESS
			default:
				return nvml.EventData{}, nvml.ERROR_TIMEOUT
			}
		},
	}
	extensions := &mock.ExtendedInterface{LookupSymbolFunc: func(name string) error {
		m.asked = append(m.asked, name)
		if name == missing || name == missing+"_v2" || name == missing+"_v3" {
			return errors.New("undefined symbol")
		}
		return nil
	}}
	m.Interface = &mock.Interface{
		InitFunc:           func() nvml.Return { return nvml.SUCCESS },
		ExtensionsFunc:     func() nvml.ExtendedInterface { return extensions },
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

func (m *machine) manager() *Manager { return newManager(m, func() error { return nil }) }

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
	use := func(m *machine) error {
		manager := m.manager()
		defer manager.Watch(bus)()
		manager.Explain(bus)
		_, err := manager.Topology()
		return err
	}
	whole := newMachine(t, "")
	require.NoError(t, use(whole))
	functions := slices.Compact(slices.Sorted(slices.Values(whole.asked)))
	require.Len(t, functions, 16)
	for _, name := range functions {
		needed := name == "nvmlDeviceGetCount" || name == "nvmlDeviceGetHandleByIndex" || name == "nvmlDeviceGetPciInfo"
		assert.Equal(t, needed, use(newMachine(t, name)) != nil, name)
	}
}

func TestNothingIsCalledAfterAFailedInit(t *testing.T) {
	// Any other method of this mock panics.
	m := newManager(&mock.Interface{InitFunc: func() nvml.Return { return nvml.ERROR_DRIVER_NOT_LOADED }}, func() error { return nil })
	_, err := m.Topology()
	assert.EqualError(t, err, "nvmlInit returned 9: the driver is not loaded")
	defer m.Watch(bus)()
	assert.Empty(t, m.Explain(bus))
}

// These go through go-nvml's own loader, where a mistake ends the test binary.
func TestBrokenDriversDoNotKill(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct{ name, source, want string }{
		{"absent", "", "cannot load NVML"},
		{"empty", "int unrelated;", "nvmlInit_v2"},
		{"bare", "int nvmlInit_v2(void) { return 0; }", "cannot list devices"},
	} {
		path := filepath.Join(dir, c.name+".so")
		if c.source != "" {
			require.NoError(t, os.WriteFile(path+".c", []byte(c.source), 0o644))
			output, err := exec.Command("gcc", "-shared", "-fPIC", "-o", path, path+".c").CombinedOutput()
			require.NoError(t, err, "%s", output)
		}
		m := forLibrary(path)
		_, err := m.Topology()
		assert.ErrorContains(t, err, c.want)
		stop := m.Watch(bus)
		assert.Empty(t, m.Explain(bus))
		stop()
	}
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

func TestAGPUWithoutEvents(t *testing.T) {
	m := newMachine(t, "")
	m.gpus[1].RegisterEventsFunc = func(uint64, nvml.EventSet) nvml.Return { return nvml.ERROR_NOT_SUPPORTED }
	manager := m.manager()
	defer manager.Watch(bus)()
	assert.Empty(t, manager.Explain(bus))
	assert.Len(t, m.set.FreeCalls(), 1)
}
