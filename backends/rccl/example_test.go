//go:build rccl && cgo

package rccl_test

import (
	"fmt"
	"log/slog"

	"github.com/ccl/ccl/backends/rccl"
	"github.com/ccl/ccl/hal"
)

// A program can look for RCCL and count its devices before it starts any rank.
func ExampleNew() {
	info, err := rccl.New().Probe(hal.Settings{Logger: slog.Default()})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(info.Product, len(info.Devices) > 0)
	// Output: amd true
}
