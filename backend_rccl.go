//go:build rccl

package ccl

import "github.com/ccl/ccl/backends/rccl"

func init() { Register(rccl.New()) }
