//go:build mccl && cgo

package mccl

import (
	"github.com/ccl/ccl/backends/internal/dl"
	"github.com/ccl/ccl/backends/internal/xccl"
	"github.com/ccl/ccl/hal"
)

var dirs = []string{"$MACA_PATH/lib", "$MACA_PATH/lib64", "/opt/maca/lib", "/opt/maca/lib64"}

const advice = "install the MACA SDK and put $MACA_PATH/lib and /opt/mxdriver/lib on LD_LIBRARY_PATH, " +
	"or set GOCCL_LIBRARY to MCCL's path"

// New returns the backend named "mccl", which is a hal.Accelerator. It loads nothing until it is used.
func New() hal.Backend {
	return xccl.New(xccl.Vendor{
		Name:    "mccl",
		Product: "metax",
		Prefix:  "mccl",
		Library: dl.Spec{
			What:    "MetaX's MCCL",
			Names:   []string{"libmccl.so"},
			Dirs:    dirs,
			Symbols: []string{"mcclGetVersion", "mcclCommMcDevice"}, // Moore Threads' libmccl.so has only the first
			Advice:  advice,
		},
		Runtime: dl.Spec{
			What:    "the MACA runtime",
			Names:   []string{"libmcruntime.so"},
			Dirs:    dirs,
			Symbols: []string{"mcSetDevice"},
			Advice:  advice,
		},
		AllToAll:         []string{"mcclAllToAll"},
		AllToAllV:        []string{"mcclAllToAllv"},
		Device:           xccl.Runtime("mc", "mcMallocHost", "mcFreeHost", false),
		Float8:           xccl.Never,
		Float8Capability: xccl.Never,
		Split:            xccl.Never, // some releases export it, but no header of theirs is known
		GroupedAbort:     xccl.Never,
		NoDevice:         "check mx-smi and MACA_VISIBLE_DEVICES",
	})
}
