// Package rccl is the backend for AMD GPUs, through RCCL.
//
// Building with the tag rccl adds it to package ccl, so programs need not import it. That takes cgo, but no SDK:
// the library is loaded at run time. Without the tag the package is empty.
package rccl
