//go:build mccl

package ccl

import "github.com/ccl/ccl/backends/mccl"

func init() { Register(mccl.New()) }
