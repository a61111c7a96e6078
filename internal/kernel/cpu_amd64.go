//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

const canStream = true

// fence orders the stores that bypassed the cache before all later ones.
func fence()

// cpuidFeatures returns ECX of CPUID leaf 1, since package cpu does not report F16C.
func cpuidFeatures() uint32

func vectorImplementations() []implementation {
	const f16c = 1 << 29
	x := &cpu.X86
	if !x.HasAVX2 || cpuidFeatures()&f16c == 0 {
		return nil
	}
	avx2 := implementation{"avx2", &avx2Kernels, &avx2CopyKernels}
	if x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL {
		return []implementation{{"avx512", &avx512Kernels, &avx512CopyKernels}, avx2}
	}
	return []implementation{avx2}
}
