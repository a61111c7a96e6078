// Package gloo is the backend for Gloo, Meta's collective library, on host memory over TCP.
//
// Building with the tag gloo adds it to package ccl, so programs need not import it. That takes Linux, cgo, a C++
// compiler and Debian's libgloo-dev: Gloo is linked, not loaded at run time. Without the tag the package is empty.
package gloo
