//go:build gloo

package ccl

import "github.com/ccl/ccl/backends/gloo"

func init() { Register(gloo.New()) }
