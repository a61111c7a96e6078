// Package hccl is the backend for Huawei's HCCL on Ascend NPUs. Build with the tag hccl, and package ccl selects it.
//
// It needs cgo but no SDK: CANN's libraries are loaded when the program runs.
//
// HCCL cannot cancel a call. When a context ends, the caller is released at once, but the communicator's Close fails
// until the device has let go of the work. With a dead peer that takes up to HCCL_EXEC_TIMEOUT.
package hccl
