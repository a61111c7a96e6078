package perf

import "golang.org/x/sys/unix"

// HostMemory returns the bytes of physical memory, or 0 if that is not known.
func HostMemory() int {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 0
	}
	return int(info.Totalram) * int(info.Unit)
}
