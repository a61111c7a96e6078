//go:build mccl && cgo

package mccl_test

import (
	"fmt"
	"log/slog"

	"github.com/ccl/ccl/backends/mccl"
	"github.com/ccl/ccl/hal"
)

// A program can look for MCCL and count its devices before it starts any rank.
func ExampleNew() {
	info, err := mccl.New().Probe(hal.Settings{Logger: slog.Default()})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(info.Product, len(info.Devices) > 0)
	// Output: metax true
}
