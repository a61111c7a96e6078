//go:build nccl && cgo

package gpus

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const (
	// recent is the age up to which an Xid is taken to bear on a failure.
	recent = 5 * time.Minute
	// period is how often events are collected. They carry no time, so this is the error in their age.
	period = 5 * time.Second
	// lagMS allows for an event that arrives just after the failure that it caused.
	lagMS = 20
	// kept is how many Xids are reported. One fault often raises several, the cause first.
	kept = 4
)

// The commonest of NVIDIA's Xid catalogue.
var meanings = map[uint64]string{
	13: "a kernel raised an exception", 31: "a kernel used a bad address", 43: "a program's fault stopped its work",
	45: "work was cleaned up after an earlier fault", 48: "uncorrectable memory error", 63: "a memory row was remapped",
	64: "remapping a memory row failed", 74: "NVLink error", 79: "the GPU fell off the bus",
	94: "contained memory error", 95: "uncontained memory error", 119: "the GPU's firmware timed out",
	120: "the GPU's firmware failed", 140: "unrecovered memory error", 144: "NVLink error", 145: "NVLink error",
	146: "NVLink error", 147: "NVLink error", 148: "NVLink error", 149: "NVLink error", 150: "NVLink error",
}

type xid struct {
	code uint64
	seen time.Time
}

// watcher collects one GPU's Xid events.
type watcher struct {
	users int // guarded by Manager.mu
	quit  chan struct{}
	ended sync.WaitGroup

	mu   sync.Mutex
	set  nvml.EventSet // nil once freed
	xids []xid
}

// Watch collects the GPU's Xid events, for Explain, until stop is called. Without NVML it does nothing.
func (m *Manager) Watch(busID string) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := m.watchers[busID]
	if w == nil {
		set := m.subscribe(busID)
		if set == nil {
			return func() {}
		}
		w = &watcher{set: set, quit: make(chan struct{})}
		w.ended.Go(w.run)
		m.watchers[busID] = w
	}
	w.users++
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if w.users--; w.users == 0 {
			delete(m.watchers, busID)
			close(w.quit)
			w.ended.Wait()
		}
	})
}

// subscribe finds the GPU by its address, since NVML and CUDA number GPUs differently. It returns nil if it cannot.
func (m *Manager) subscribe(busID string) nvml.EventSet {
	if busID == "" || m.start() != nil {
		return nil
	}
	device, r := m.lib.DeviceGetHandleByPciBusId(busID)
	if r != nvml.SUCCESS {
		return nil
	}
	set, r := m.lib.EventSetCreate()
	if r != nvml.SUCCESS {
		return nil
	}
	if device.RegisterEvents(nvml.EventTypeXidCriticalError, set) != nvml.SUCCESS {
		_ = set.Free()
		return nil
	}
	return set
}

func (w *watcher) run() {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			w.collect(0)
		case <-w.quit:
			w.mu.Lock()
			defer w.mu.Unlock()
			_ = w.set.Free()
			w.set = nil
			return
		}
	}
}

// collect takes the waiting events, allowing ms for the first, and returns the recent Xids and whether NVML
// can no longer reach the GPU.
func (w *watcher) collect(ms uint32) (xids []xid, lost bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.xids = slices.DeleteFunc(w.xids, func(x xid) bool { return time.Since(x.seen) > recent })
	for n := 0; w.set != nil && n < 1000; n, ms = n+1, 0 { // a broken GPU can raise events without end
		event, r := w.set.Wait(ms)
		if lost = r == nvml.ERROR_GPU_IS_LOST; r != nvml.SUCCESS {
			break
		}
		if i := slices.IndexFunc(w.xids, func(x xid) bool { return x.code == event.EventData }); i >= 0 {
			w.xids[i].seen = time.Now()
		} else if len(w.xids) < kept {
			w.xids = append(w.xids, xid{event.EventData, time.Now()})
		}
	}
	return slices.Clone(w.xids), lost
}

// Explain describes the recent Xid events of a watched GPU, and its loss, or returns "".
func (m *Manager) Explain(busID string) string {
	m.mu.Lock()
	w := m.watchers[busID]
	m.mu.Unlock()
	if w == nil {
		return ""
	}
	var parts []string
	xids, lost := w.collect(lagMS)
	for _, x := range xids {
		details := time.Since(x.seen).Round(time.Second).String() + " ago"
		if meaning, ok := meanings[x.code]; ok {
			details = meaning + ", " + details
		}
		parts = append(parts, fmt.Sprintf("Xid %d (%s)", x.code, details))
	}
	if lost {
		parts = append(parts, "GPU_IS_LOST (it fell off the bus, or cannot be reached)")
	}
	if parts == nil {
		return ""
	}
	return "GPU " + busID + " reported " + strings.Join(parts, ", then ")
}
