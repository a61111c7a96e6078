//go:build hccl && cgo

package hccl_test

import (
	"fmt"
	"log/slog"

	"github.com/ccl/ccl/backends/hccl"
	"github.com/ccl/ccl/hal"
)

// A program can look for HCCL and count its devices before it starts any rank.
func ExampleNew() {
	info, err := hccl.New().Probe(hal.Settings{Logger: slog.Default()})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(info.Product, len(info.Devices) > 0)
	// Output: atlas-a2 true
}
