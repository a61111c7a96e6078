//go:build nccl && !cgo

package nccl

// The compiler's complaint about this line is the message.
const _ int = "the nccl tag needs cgo: set CGO_ENABLED=1 and install a C compiler"
