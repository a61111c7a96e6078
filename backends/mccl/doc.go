// Package mccl is the backend for MetaX GPUs, through MetaX's MCCL.
//
// Building with the tag mccl adds it to package ccl, so programs need not import it. That takes cgo, but no SDK:
// the library is loaded at run time. Without the tag the package is empty.
package mccl
