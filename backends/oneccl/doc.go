// Package oneccl is the backend for Intel's oneCCL, on Intel GPUs and on CPUs. Build with the tag oneccl, and package
// ccl selects it.
//
// It needs cgo but no SDK: libccl.so.2 is loaded when the program runs. GPUs also need the small library that is built
// from the folder shim, because only C++ can make a SYCL queue. oneCCL cannot abort. See docs/oneccl.md.
package oneccl
