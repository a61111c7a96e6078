// Package hccl is the backend for Huawei's HCCL on Ascend NPUs. Build with the tag hccl, and package ccl selects it.
//
// It needs cgo but no SDK: CANN's libraries are loaded when the program runs.
//
// CANN can abort only a whole device. To stop a broken communicator's work, this backend therefore breaks the
// process's other communicators too, and by default only once they are idle. See docs/hccl.md.
package hccl
