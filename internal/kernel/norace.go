//go:build !race

package kernel

func noteAccess([]byte, [][]byte) {}
