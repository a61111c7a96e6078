//go:build oneccl && cgo

package oneccl_test

import (
	"fmt"
	"log/slog"

	"github.com/ccl/ccl/backends/oneccl"
	"github.com/ccl/ccl/hal"
)

// A program can ask where oneCCL would run before it starts any rank.
func ExampleNew() {
	info, err := oneccl.New().Probe(hal.Settings{Logger: slog.Default()})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(info.Product, len(info.Devices) > 0)
	// Output: intel true
}
