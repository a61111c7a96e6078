//go:build rccl && !cgo

package rccl

// The compiler's complaint about this line is the message.
const _ int = "the rccl tag needs cgo: set CGO_ENABLED=1 and install a C compiler"
