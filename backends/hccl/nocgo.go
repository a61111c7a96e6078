//go:build hccl && !cgo

package hccl

// The compiler's complaint about this line is the message.
const _ int = "the hccl tag needs cgo: set CGO_ENABLED=1 and install a C compiler"
