//go:build nccl

package ccl

import "github.com/ccl/ccl/backends/nccl"

func init() { Register(nccl.New()) }
