// Package xccl is the binding shared by the libraries that have NCCL's interface. A backend describes its library
// with a Vendor. The package is empty without cgo on Linux.
//
// These libraries keep the current device, the open group and more per thread, and goroutines move between threads.
// So each C function here sets the device itself, and leaves no group open when it returns.
package xccl
