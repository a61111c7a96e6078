package verify

import (
	"context"
	"unsafe"

	"github.com/ccl/ccl"
)

// Workspace is the memory in which one rank runs cases. It grows to the largest that it has held.
type Workspace struct {
	comm   *ccl.Comm
	host   []byte
	device ccl.Buffer
}

// NewWorkspace returns an empty Workspace for c.
func NewWorkspace(c *ccl.Comm) *Workspace { return &Workspace{comm: c} }

// Close frees the device memory.
func (w *Workspace) Close() error {
	old := w.device
	if old.Len() == 0 {
		return nil
	}
	w.device = ccl.Buffer{}
	return w.comm.Free(old)
}

// Load gives the cases buffers that do not overlap, and fills them. It is local. Earlier trials become invalid.
func (w *Workspace) Load(ctx context.Context, cases ...Case) ([]*Trial, error) {
	trials := make([]*Trial, len(cases))
	size, onDevice := 0, false
	for i, cs := range cases {
		trials[i] = newTrial(w.comm, cs)
		for _, r := range trials[i].regions {
			size += r.bytes()
			onDevice = onDevice || r.onDevice
		}
	}
	if err := w.reserve(size, onDevice); err != nil {
		return nil, err
	}
	at := 0
	for _, t := range trials {
		for _, r := range t.regions {
			r.image = w.host[at : at+r.bytes()]
			r.memory = ccl.SliceAs(r.image, r.dtype)
			if r.onDevice {
				r.memory = ccl.DevicePtr(w.device.Addr()+uintptr(at), r.memory.Len(), r.dtype)
			}
			at += r.bytes()
		}
		t.bind()
		if err := t.Refill(ctx); err != nil {
			return nil, err
		}
	}
	return trials, nil
}

func (w *Workspace) reserve(size int, onDevice bool) (err error) {
	room := max(size+size/16, 64<<10) // the slack saves growing again for a case of nearly the same size
	if len(w.host) < size {
		w.host = make([]byte, room+guardBytes)
		w.host = w.host[-uintptr(unsafe.Pointer(&w.host[0]))%guardBytes:]
	}
	if onDevice && w.device.Len() < size {
		if err := w.Close(); err != nil {
			return err
		}
		w.device, err = w.comm.Alloc(room, ccl.Uint8)
	}
	return err
}
