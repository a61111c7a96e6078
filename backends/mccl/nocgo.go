//go:build mccl && !cgo

package mccl

// The compiler's complaint about this line is the message.
const _ int = "the mccl tag needs cgo: set CGO_ENABLED=1 and install a C compiler"
