package lower

import "github.com/ccl/ccl/hal"

// area names a use of scratch memory. Uses that nest have different areas.
type area int

const (
	stageEven area = iota
	stageOdd
	windowAll
	windowOne
	spreadAll
	spreadOne
	slicedArea
	apartArea
	barrierArea
	areas
)

// temp returns size bytes of an area, with any contents, that the Conn can address. If there are none to be had it
// fails the call, and what it returns may be sliced but not used.
func (r *Runner) temp(a area, size int) hal.Mem {
	var m hal.Mem
	switch {
	case r.err != nil:
	case r.device == nil:
		m = hal.HostMem(r.hostAreas[a].Take(size))
	default:
		m, r.err = r.deviceAreas[a].Take(r.device, size)
	}
	m.Size = size
	return m
}
