package shm

import (
	"errors"
	"fmt"
)

// maxViews is how many of other ranks' allocations stay mapped between calls.
const maxViews = 2048

// Views maps other ranks' allocations when they are first read. It is for one goroutine at a time.
type Views struct {
	file   *File
	mapped map[int64][]byte
}

// NewViews returns views into file.
func NewViews(file *File) *Views { return &Views{file, map[int64][]byte{}} }

// Get returns the bytes at ref. They stay mapped until Trim or Close.
func (v *Views) Get(ref Ref) ([]byte, error) {
	data, ok := v.mapped[ref.Block]
	if !ok {
		var err error
		if data, err = v.file.Map(ref.Block, int(ref.BlockSize)); err != nil {
			return nil, err
		}
		v.mapped[ref.Block] = data
	}
	if ref.Start < 0 || ref.Size < 0 || ref.Size > int64(len(data))-ref.Start {
		return nil, fmt.Errorf("%d bytes at %d are outside an allocation of %d", ref.Size, ref.Start, len(data))
	}
	return data[ref.Start : ref.Start+ref.Size], nil
}

// Trim unmaps everything if too much is mapped, as happens when ranks keep allocating and freeing.
func (v *Views) Trim() error {
	if len(v.mapped) <= maxViews {
		return nil
	}
	return v.Close()
}

// Close unmaps everything.
func (v *Views) Close() error {
	var err error
	for _, data := range v.mapped {
		err = errors.Join(err, Unmap(data))
	}
	clear(v.mapped)
	return err
}
