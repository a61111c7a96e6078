//go:build oneccl && cgo

package oneccl

import (
	"context"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/hal"
)

// hostConn is a conn of the CPU plug-in, whose calls return when they are complete.
type hostConn struct{ *conn }

func (c hostConn) Submit(ctx context.Context, _ hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	t, err := c.conn.Submit(ctx, 0, ops)
	if err == nil {
		c.staging.deliver(ops)
	}
	return t, err
}

// staging is the memory on which oneCCL works in place of the caller's. A call cannot be ended, so after a timeout
// it may still write to whatever it was given.
type staging struct {
	memory []byte // C's
	used   int
}

// keptStaging is the most bytes that are kept from one batch to the next.
const keptStaging = 128 << 20

// reserve makes room for place to be called on each of ops. None of them reads what another writes.
func (s *staging) reserve(ops []hal.Op) {
	size := 0
	for i := range ops {
		if size += padded(ops[i].Src.Size); !inPlace(&ops[i]) {
			size += padded(ops[i].Dst.Size)
		}
	}
	if size > len(s.memory) {
		s.free()
		s.memory = dl.Make[byte](size)
	}
	s.used = 0
}

func (s *staging) place(op *hal.Op) (dst, src hal.Mem) {
	if src = s.take(op.Src.Size); inPlace(op) {
		return src, src
	}
	return s.take(op.Dst.Size), src
}

func (s *staging) take(size int) hal.Mem {
	at := s.used
	s.used += padded(size)
	return hal.HostMem(s.memory[at : at+size])
}

// deliver copies out the results of ops, which were placed in this order.
func (s *staging) deliver(ops []hal.Op) {
	s.used = 0
	for i := range ops {
		dst, _ := s.place(&ops[i])
		copy(ops[i].Dst.Bytes(), dst.Bytes())
	}
	if len(s.memory) > keptStaging {
		s.free()
	}
}

func (s *staging) free() {
	dl.Free(unsafe.SliceData(s.memory))
	s.memory = nil
}

func inPlace(op *hal.Op) bool { return op.Kind == hal.AllReduce || op.Kind == hal.Broadcast }

func padded(size int) int { return (size + 63) &^ 63 }
