package main

import (
	"fmt"

	"github.com/ccl/ccl/internal/config/bytesize"
	"github.com/ccl/ccl/internal/engine/cgroup"
	"github.com/ccl/ccl/internal/engine/shm"
)

// checkMemory refuses a run over these ascending sizes if its buffers cannot fit, since Go has no way to recover from
// that. onDevice says whether it also takes them from Alloc, and flag is the one that sets them.
func checkMemory(job selfJob, onDevice bool, flag string, sizes ...int) error {
	largest, local := sizes[len(sizes)-1], uint64(job.ranks)
	if job.launched {
		local = 1 // at least
	}
	tooLarge := func(what string) error {
		return fmt.Errorf("two buffers of %s for each rank do not fit in %s; lower %s", bytesize.Format(largest), what, flag)
	}
	need := 2 * uint64(largest)
	if ram, _ := shm.HostMemory(); ram > 0 && need > ram/local {
		return tooLarge("this host's memory")
	}
	if limit := uint64(cgroup.Current().Memory.Amount); limit > 0 && need > limit/local {
		return tooLarge("the memory of this container or job (" + bytesize.Format(int(limit)) + ")")
	}

	// Go keeps the addresses of the buffers that were outgrown, and uses them again only in part.
	var addresses uint64
	for _, size := range sizes {
		addresses = min(addresses+2*uint64(size), 4*need)
	}
	if onDevice {
		addresses += local * need // ranks map each other's
	}
	const working = 256 << 20 // for threads, scratch and shared memory
	if !canMap(addresses + addresses/8 + working) {
		return tooLarge("the memory that a process may have (see ulimit -v and -d)")
	}
	return nil
}
