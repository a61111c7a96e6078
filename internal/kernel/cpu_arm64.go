//go:build !purego

package kernel

// Arm cores notice a stream of stores by themselves.
const canStream = false

func fence() {}

// Go requires NEON of every arm64 CPU.
func vectorImplementations() []implementation {
	return []implementation{{"neon", &neonKernels, new(table)}}
}
