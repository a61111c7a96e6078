package simulator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"unsafe"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// An address is a serial number above an offset of this many bits.
const offsetBits = 36

type device struct {
	host    *Host
	ordinal int
	memory  map[uint64][]byte
	pinned  map[*byte][]byte
	streams map[hal.Stream]*task // each one's last task
}

// OpenDevice returns a new device.
func (a Accelerator) OpenDevice(_ hal.Settings, ordinal int) (hal.Device, error) {
	return &device{
		host: a.Host, ordinal: ordinal,
		memory: map[uint64][]byte{}, pinned: map[*byte][]byte{}, streams: map[hal.Stream]*task{0: nil},
	}, nil
}

// call runs do under the lock, unless the hook fails it.
func (d *device) call(name string, do func() error) error {
	d.host.mu.Lock()
	defer d.host.mu.Unlock()
	if err := d.host.hook(d.ordinal, name, nil); err != nil {
		return err
	}
	return do()
}

func (d *device) Alloc(size int) (uintptr, error) {
	var addr uintptr
	err := d.call("Alloc", func() error {
		if size <= 0 {
			return d.host.breach("Alloc of %d bytes", size)
		}
		serial := uint64(d.host.next())
		d.memory[serial], addr = make([]byte, size), uintptr(serial<<offsetBits)
		d.host.account(size, 0, 0)
		return nil
	})
	return addr, err
}

func (d *device) Free(addr uintptr) error {
	return d.call("Free", func() error {
		serial := uint64(addr) >> offsetBits
		if d.memory[serial] == nil || uint64(addr) != serial<<offsetBits {
			return d.host.breach("Free of %#x, which is no allocation", addr)
		}
		d.host.account(-len(d.memory[serial]), 0, 0)
		delete(d.memory, serial)
		return nil
	})
}

func (d *device) AllocPinned(size int) ([]byte, error) {
	b := bytes.Repeat([]byte{0xA5}, size)
	return b, d.call("AllocPinned", func() error {
		d.pinned[&b[0]] = b
		d.host.account(0, size, 0)
		return nil
	})
}

func (d *device) FreePinned(b []byte) error {
	return d.call("FreePinned", func() error {
		if len(b) == 0 || len(d.pinned[&b[0]]) != len(b) {
			return d.host.breach("FreePinned of other memory")
		}
		delete(d.pinned, &b[0])
		d.host.account(0, -len(b), 0)
		return nil
	})
}

func (d *device) NewStream() (hal.Stream, error) {
	var s hal.Stream
	err := d.call("NewStream", func() error {
		s = hal.Stream(d.host.next())
		d.streams[s] = nil
		d.host.account(0, 0, 1)
		return nil
	})
	return s, err
}

func (d *device) FreeStream(s hal.Stream) error {
	return d.call("FreeStream", func() error {
		if last, ok := d.streams[s]; !ok || s == 0 || last != nil && !last.done {
			return d.host.breach("FreeStream of a stream that is unknown or has work")
		}
		delete(d.streams, s)
		d.host.account(0, 0, -1)
		return nil
	})
}

// bytes resolves device memory.
func (d *device) bytes(m hal.Mem) ([]byte, error) {
	if m.Size == 0 {
		return nil, nil
	}
	all, offset := d.memory[uint64(m.Addr)>>offsetBits], int(uint64(m.Addr)&(1<<offsetBits-1))
	if m.Ptr != nil || offset+m.Size > len(all) {
		return nil, fmt.Errorf("%+v is not live memory of device %d", m, d.ordinal)
	}
	return all[offset : offset+m.Size], nil
}

// copyable resolves device or pinned memory.
func (d *device) copyable(m hal.Mem) ([]byte, error) {
	if m.Ptr == nil {
		return d.bytes(m)
	}
	for first, b := range d.pinned {
		if from := uintptr(unsafe.Pointer(first)); uintptr(m.Ptr) >= from && uintptr(m.Ptr)+uintptr(m.Size) <= from+uintptr(len(b)) {
			return m.Bytes(), nil
		}
	}
	return nil, errors.New("host memory that is not pinned")
}

func (d *device) Copy(s hal.Stream, dst, src hal.Mem) error {
	resolve := func() (to, from []byte, err error) {
		to, dstErr := d.copyable(dst)
		from, srcErr := d.copyable(src)
		if err := errors.Join(dstErr, srcErr); err != nil {
			return nil, nil, d.host.breach("Copy: %w", err)
		}
		return to, from, nil
	}
	return d.call("Copy", func() error {
		last, ok := d.streams[s]
		if !ok || dst.Size != src.Size || src.Size == 0 || call.Overlap(dst, src) || dst.Ptr != nil && src.Ptr != nil {
			return d.host.breach("Copy of %+v to %+v on stream %d", src, dst, s)
		}
		d.streams[s] = &task{after: []*task{last}, run: func() {
			if to, from, err := resolve(); err == nil {
				copy(to, from)
			}
		}}
		_, _, err := resolve()
		return err
	})
}

func (d *device) Sync(ctx context.Context, s hal.Stream) error {
	return d.call("Sync", func() error { return d.host.await(ctx, d.streams[s]) })
}

func (d *device) Close() error { return nil }
