//go:build cgo && linux

package xccl

import "github.com/ccl/ccl/backends/internal/dl"

// Vendor describes one library with NCCL's interface.
type Vendor struct {
	Name    string // the backend's
	Product string // of package caps
	Prefix  string // of the collective library's symbols

	Library dl.Spec // the collective library
	Runtime dl.Spec // the device library; looked for only if the collective library does not bring its Symbols

	AllToAll, AllToAllV []string // the symbols to try, since spellings differ
	Device              []Symbol // CUDADriver, or the result of Runtime

	// The first versions with these, as GetVersion counts; 0 for all and Never for none.
	BFloat16, Avg, Float8, Split int
	// GroupedAbort is the first version whose CommAbort, inside a group, frees nothing before GroupEnd.
	GroupedAbort int
	// OrderedLaunch, if not 0, is the first version in which LAUNCH_ORDER_IMPLICIT=1 lets communicators overlap safely.
	OrderedLaunch int
	// Float8Capability is the compute capability from which the devices reduce OCP 8-bit floats, or Never.
	Float8Capability int

	// Environment holds the variables that turn off what is unsafe with our calls. The user's own values stand.
	Environment map[string]string

	NoDevice string // what to do when there is no device

	// Watch, if set, is called when a device is opened, and its result when that is closed.
	Watch func(busID string) (stop func())
	// Explain, if set, returns what else is known about a device on which a call has just failed, or "".
	Explain func(busID string) string
}

// Never is a version or capability that nothing reaches.
const Never = 1 << 30

// Symbol says how to fill one slot of the function table in abi.h.
type Symbol struct {
	Slot     string
	Names    []string // the first that the library exports is used
	Optional bool
}

func need(slot, name string) Symbol { return Symbol{Slot: slot, Names: []string{name}} }

func want(slot string, names ...string) Symbol {
	return Symbol{Slot: slot, Names: names, Optional: true}
}

// collectiveSymbols requires only what NCCL 2.4 has.
func (v *Vendor) collectiveSymbols() []Symbol {
	symbols := []Symbol{want("AllToAll", v.AllToAll...), want("AllToAllv", v.AllToAllV...)}
	for _, slot := range []string{
		"GetVersion", "GetUniqueId", "CommInitRank", "CommDestroy", "CommAbort", "CommCount", "CommGetAsyncError",
		"GetErrorString", "GroupStart", "GroupEnd", "AllReduce", "Reduce", "Broadcast", "AllGather", "ReduceScatter",
	} {
		symbols = append(symbols, need(slot, v.Prefix+slot))
	}
	for _, slot := range []string{"CommInitRankConfig", "CommSplit", "CommFinalize", "GetLastError", "Send", "Recv", "Gather", "Scatter"} {
		symbols = append(symbols, want(slot, v.Prefix+slot))
	}
	return symbols
}

// CUDADriver lists the functions of the CUDA driver. It also exports the _v2 names without that suffix, but with
// an older ABI.
func CUDADriver() []Symbol {
	return []Symbol{
		need("DriverInit", "cuInit"),
		need("DriverDevice", "cuDeviceGet"),
		need("DriverAttribute", "cuDeviceGetAttribute"),
		need("DriverRetain", "cuDevicePrimaryCtxRetain"),
		need("DriverSetContext", "cuCtxSetCurrent"),
		need("DriverMalloc", "cuMemAlloc_v2"),
		need("DriverFree", "cuMemFree_v2"),
		need("DriverMemcpy", "cuMemcpyAsync"),
		need("DriverMemset", "cuMemsetD8Async"),
		need("DriverStatusText", "cuGetErrorString"),
		need("DeviceCount", "cuDeviceGetCount"),
		need("DeviceName", "cuDeviceGetName"),
		need("DeviceBusId", "cuDeviceGetPCIBusId"),
		need("HostAlloc", "cuMemHostAlloc"),
		need("HostFree", "cuMemFreeHost"),
		need("StreamCreate", "cuStreamCreate"),
		need("StreamQuery", "cuStreamQuery"),
		want("StreamIsCapturing", "cuStreamIsCapturing"),
		need("StreamWaitEvent", "cuStreamWaitEvent"),
		need("StreamDestroy", "cuStreamDestroy_v2"),
		need("EventCreateWithFlags", "cuEventCreate"),
		need("EventRecord", "cuEventRecord"),
		need("EventQuery", "cuEventQuery"),
		need("EventDestroy", "cuEventDestroy_v2"),
	}
}

// Runtime lists the functions of a copy of the CUDA runtime. The copies differ in their prefix, in the names for
// pinned memory, and in whether their event flags are known to be CUDA's.
func Runtime(prefix, hostAlloc, hostFree string, eventFlags bool) []Symbol {
	event := "EventCreate"
	if eventFlags {
		event = "EventCreateWithFlags"
	}
	return []Symbol{
		need("SetDevice", prefix+"SetDevice"),
		need("Malloc", prefix+"Malloc"),
		need("Free", prefix+"Free"),
		need("Memcpy", prefix+"MemcpyAsync"),
		need("Memset", prefix+"MemsetAsync"),
		need("StatusText", prefix+"GetErrorString"),
		want("ClearStatus", prefix+"GetLastError"),
		need("DeviceCount", prefix+"GetDeviceCount"),
		want("DeviceName", prefix+"DeviceGetName"),
		want("DeviceBusId", prefix+"DeviceGetPCIBusId"),
		need("HostAlloc", hostAlloc),
		need("HostFree", hostFree),
		need("StreamCreate", prefix+"StreamCreateWithFlags"),
		need("StreamQuery", prefix+"StreamQuery"),
		want("StreamIsCapturing", prefix+"StreamIsCapturing"),
		need("StreamWaitEvent", prefix+"StreamWaitEvent"),
		need("StreamDestroy", prefix+"StreamDestroy"),
		need(event, prefix+event),
		need("EventRecord", prefix+"EventRecord"),
		need("EventQuery", prefix+"EventQuery"),
		need("EventDestroy", prefix+"EventDestroy"),
	}
}
