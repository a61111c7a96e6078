//go:build gloo && !cgo

package gloo

// The compiler's complaint about this line is the message.
const _ int = "the gloo tag needs cgo: set CGO_ENABLED=1 and install g++ and libgloo-dev"
