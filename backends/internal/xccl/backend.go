//go:build cgo && linux

package xccl

import (
	"cmp"

	"github.com/ccl/ccl/backends/internal/accel"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// Backend is the hal.Accelerator for one Vendor.
type Backend struct {
	vendor    Vendor
	libraries accel.Cache[string, *library] // by Settings.Library
}

// New returns the backend for v. It loads nothing until it is used.
func New(v Vendor) *Backend { return &Backend{vendor: v} }

// Name implements hal.Backend.
func (b *Backend) Name() string { return b.vendor.Name }

func (b *Backend) library(path string) (*library, error) {
	return b.libraries.Get(path, func(path string) (*library, error) { return load(&b.vendor, path) })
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
