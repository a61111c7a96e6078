//go:build (nccl || rccl || mccl) && cgo

package xccl

import (
	"context"
	"time"

	"github.com/ccl/ccl/hal"
)

func init() { joinTimeout = 500 * time.Millisecond } // several tests wait for it

// Release spells a version.
var Release = release

// CollectiveSymbols lists what b looks for in its collective library.
func (b *Backend) CollectiveSymbols() []Symbol { return b.vendor.collectiveSymbols() }

// DeviceSymbols lists what b looks for in its device library.
func (b *Backend) DeviceSymbols() []Symbol { return b.vendor.Device }

// TypeNumber returns the vendors' number for t.
func TypeNumber(t hal.DType) (int, bool) { return int(dtypes[t].number), dtypes[t].known }

// ReductionNumber returns the vendors' number for r.
func ReductionNumber(r hal.ReduceOp) (int, bool) {
	return int(reductions[r].number), reductions[r].known
}

// Bound loads b's libraries and returns the symbol in each slot that was filled.
func (b *Backend) Bound(path string) (map[string]string, error) {
	l, err := b.library(path)
	if err != nil {
		return nil, err
	}
	return l.symbols, nil
}

// UniqueID makes and shares an id as Open does, but with no device.
func (b *Backend) UniqueID(ctx context.Context, g hal.Group) ([]byte, error) {
	l, err := b.library("")
	if err != nil {
		return nil, err
	}
	return shareID(ctx, &device{lib: l}, g)
}

// WithDeviceOf returns a backend with b's collective library and the device library at path, as other binds it.
func (b *Backend) WithDeviceOf(other *Backend, path string) *Backend {
	v := b.vendor
	v.Device, v.Runtime.Path, v.Runtime.Symbols = other.vendor.Device, path, other.vendor.Device[0].Names
	return New(v)
}
