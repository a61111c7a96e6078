//go:build oneccl && !cgo

package oneccl

// The compiler's complaint about this line is the message.
const _ int = "the oneccl tag needs cgo: set CGO_ENABLED=1 and install a C compiler"
