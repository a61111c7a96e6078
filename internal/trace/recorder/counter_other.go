//go:build !linux || !amd64 || purego

package recorder

func counter() uint64     { return 0 }
func steadyCounter() bool { return false }
