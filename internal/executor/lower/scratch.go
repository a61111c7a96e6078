package lower

import (
	"errors"
	"math/bits"

	"github.com/ccl/ccl/hal"
)

// area names a use of scratch memory. Uses that nest have different areas.
type area int

const (
	stageEven area = iota
	stageOdd
	windowAll
	windowOne
	spreadAll
	spreadOne
	surplusArea
	aliasArea
	tokenArea
	areas
)

// scratch is memory that the Conn can address: on the device if there is one.
type scratch struct {
	device  hal.Device
	areas   [areas]hal.Mem
	retired []uintptr // outgrown, and perhaps still in use by queued work
}

// temp returns size bytes of an area, with any contents. If there are none to be had it fails the call,
// and what it returns may be sliced but not used.
func (r *Runner) temp(a area, size int) hal.Mem {
	s := &r.scratch
	if s.areas[a].Size < size && r.err == nil {
		s.retire(a)
		grown := roundUp(size)
		if s.device == nil {
			s.areas[a] = hal.HostMem(make([]byte, grown))
		} else if addr, err := s.device.Alloc(grown); err == nil {
			s.areas[a] = hal.Mem{Addr: addr, Size: grown}
		} else {
			r.fail(err)
		}
	}
	if r.err != nil {
		return hal.Mem{Size: size}
	}
	return s.areas[a].Slice(0, size)
}

func (s *scratch) retire(a area) {
	if addr := s.areas[a].Addr; addr != 0 {
		s.retired = append(s.retired, addr)
	}
	s.areas[a] = hal.Mem{}
}

// trim frees what was outgrown, and each area larger than keep. No work may be in flight.
func (s *scratch) trim(keep int) error {
	for a := range areas {
		if s.areas[a].Size > keep {
			s.retire(a)
		}
	}
	var err error
	for _, addr := range s.retired {
		err = errors.Join(err, s.device.Free(addr))
	}
	s.retired = s.retired[:0]
	return err
}

// roundUp adds at most a quarter to a large size, which is enough to make growth rare.
func roundUp(size int) int {
	step := max(4096, 1<<bits.Len(uint(size))/8)
	return (size + step - 1) / step * step
}
