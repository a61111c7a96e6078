// Package nccl is the backend for NVIDIA GPUs, through NCCL or a library that keeps its interface.
//
// Building with the tag nccl adds it to package ccl, so programs need not import it. That takes cgo, but no SDK:
// the library is loaded at run time. Without the tag the package is empty.
package nccl
