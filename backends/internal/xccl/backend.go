//go:build (nccl || rccl || mccl) && cgo

package xccl

import (
	"cmp"
	"sync"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// Backend is the hal.Accelerator for one Vendor.
type Backend struct {
	vendor Vendor

	mu        sync.Mutex
	libraries map[string]*library // by Settings.Library
}

// New returns the backend for v. It loads nothing until it is used.
func New(v Vendor) *Backend { return &Backend{vendor: v, libraries: map[string]*library{}} }

// Name implements hal.Backend.
func (b *Backend) Name() string { return b.vendor.Name }

// library is load, remembering what succeeded.
func (b *Backend) library(path string) (*library, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l := b.libraries[path]; l != nil {
		return l, nil
	}
	l, err := load(&b.vendor, path)
	if err == nil {
		b.libraries[path] = l
	}
	return l, err
}

// Probe implements hal.Backend. It makes no context on any device.
func (b *Backend) Probe(s hal.Settings) (hal.Info, error) {
	var info hal.Info
	l, err := b.library(s.Library)
	if l != nil {
		info.Library = l.path
		if l.version != 0 {
			info.Version = release(l.version)
			info.Product, info.Release = l.rules(s)
		}
	}
	if err != nil {
		return info, err
	}
	count, err := l.deviceCount()
	for ordinal := range count {
		device, err := l.describe(ordinal)
		if err != nil {
			return info, err
		}
		info.Devices = append(info.Devices, device.DeviceInfo)
	}
	return info, err
}

// rules returns the product and release whose rules apply. The library's version means nothing for another product.
func (l *library) rules(s hal.Settings) (product, version string) {
	if s.Product != "" && s.Product != l.vendor.Product {
		return s.Product, s.Release
	}
	version = release(l.version)
	if _, err := matrix.Resolve(matrix.Target{Product: l.vendor.Product, Release: version}); err != nil {
		version = "" // older than any rules: the oldest apply, and Has narrows them
	}
	return l.vendor.Product, cmp.Or(s.Release, version)
}
