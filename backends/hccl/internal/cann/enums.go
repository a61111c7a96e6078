package cann

import (
	"fmt"

	"github.com/ccl/ccl/hal"
)

// DataType returns the HcclDataType of t. HCCL's 0 is int8, so ok must not be ignored.
func DataType(t hal.DType) (value int32, ok bool) {
	switch t {
	case hal.Int8:
		return 0, true
	case hal.Int16:
		return 1, true
	case hal.Int32:
		return 2, true
	case hal.Float16:
		return 3, true
	case hal.Float32:
		return 4, true
	case hal.Int64:
		return 5, true
	case hal.Uint64:
		return 6, true
	case hal.Uint8:
		return 7, true
	case hal.Uint16:
		return 8, true
	case hal.Uint32:
		return 9, true
	case hal.Float64:
		return 10, true
	case hal.BFloat16:
		return 11, true
	case hal.Float8E4M3:
		return 15, true
	case hal.Float8E5M2:
		return 16, true
	}
	return 0, false
}

// ReduceOp returns the HcclReduceOp of r. HCCL has no average, and its 0 is the sum.
func ReduceOp(r hal.ReduceOp) (value int32, ok bool) {
	switch r {
	case hal.Sum:
		return 0, true
	case hal.Prod:
		return 1, true
	case hal.Max:
		return 2, true
	case hal.Min:
		return 3, true
	}
	return 0, false
}

// Function returns the HCCL function that does k, or "" if there is none.
func Function(k hal.Kind) string {
	if int(k) < len(functions) {
		return functions[k]
	}
	return ""
}

var functions = [...]string{
	hal.AllReduce:      "HcclAllReduce",
	hal.Reduce:         "HcclReduce",
	hal.Broadcast:      "HcclBroadcast",
	hal.AllGather:      "HcclAllGather",
	hal.AllGatherV:     "HcclAllGatherV",
	hal.ReduceScatter:  "HcclReduceScatter",
	hal.ReduceScatterV: "HcclReduceScatterV",
	hal.Scatter:        "HcclScatter",
	hal.AllToAll:       "HcclAlltoAll",
	hal.AllToAllV:      "HcclAlltoAllV",
	hal.AllToAllVC:     "HcclAlltoAllVC",
	// A batched message never matches a plain HcclSend or HcclRecv, so single ones are batched too.
	hal.Send:    "HcclBatchSendRecv",
	hal.Recv:    "HcclBatchSendRecv",
	hal.Barrier: "HcclAllReduce",
}

// Takes reports whether HCCL's function for k accepts that type and reduction on any product. The rules of a known
// product narrow this further, above the backend. With no product there are none, so only the basics pass.
func Takes(product string, k hal.Kind, t hal.DType, r hal.ReduceOp) bool {
	if k == hal.Barrier {
		return true
	}
	if _, ok := DataType(t); !ok {
		return false
	}
	if _, ok := ReduceOp(r); k.Reduces() && !ok {
		return false
	}
	if product == "" && (k == hal.AllGatherV || k == hal.ReduceScatterV || k == hal.AllToAllVC) {
		return false
	}
	switch t {
	case hal.Uint8, hal.Uint16, hal.Uint32:
		return !k.Reduces()
	case hal.Float8E4M3, hal.Float8E5M2:
		return !k.Reduces() && product != ""
	case hal.BFloat16:
		return product != ""
	case hal.Int16, hal.Int64, hal.Uint64, hal.Float64:
		return !k.Reduces() || product != ""
	}
	return true
}

// Ignores reports whether the product's function for k returns success without doing anything.
func Ignores(product string, k hal.Kind) bool {
	return product == Duo && (k == hal.Broadcast || k == hal.Reduce)
}

// Explain describes an HcclResult. HcclGetErrorString is missing from old releases and unsupported on the 950.
func Explain(result int) string {
	if text, ok := results[result]; ok {
		return text
	}
	return fmt.Sprintf("HCCL error %d", result)
}

var results = map[int]string{
	1: "bad parameter", 2: "null pointer", 3: "memory error", 4: "internal error", 5: "not supported",
	6: "not found", 7: "resource unavailable", 8: "system call failed", 9: "timed out", 10: "cannot open a file",
	11: "TCP connection failed", 12: "RoCE connection failed", 13: "TCP transfer failed", 14: "RoCE transfer failed",
	15: "device runtime error", 16: "driver error", 17: "profiling error", 18: "CCE error", 19: "network error",
	20: "in use; try again", 21: "remote rank or link failed", 22: "communicator suspended",
	23: "retry failed", 24: "out of memory",
}
