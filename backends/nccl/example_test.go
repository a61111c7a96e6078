//go:build nccl && cgo

package nccl_test

import (
	"fmt"
	"log/slog"

	"github.com/ccl/ccl/backends/nccl"
	"github.com/ccl/ccl/hal"
)

// A program can look for NCCL and count its devices before it starts any rank.
func ExampleNew() {
	info, err := nccl.New().Probe(hal.Settings{Logger: slog.Default()})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(info.Product, len(info.Devices) > 0)
	// Output: nvidia true
}
