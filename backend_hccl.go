//go:build hccl

package ccl

import "github.com/ccl/ccl/backends/hccl"

func init() { Register(hccl.New()) }
