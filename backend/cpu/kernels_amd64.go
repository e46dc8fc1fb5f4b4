//go:build !purego

package cpu

import "golang.org/x/sys/cpu"

// availableKernels returns the sets that this machine can run, fastest first.
func availableKernels() []*kernelSet {
	var sets []*kernelSet
	// F16C is not reported by itself; every processor with these has it.
	if x := &cpu.X86; x.HasAVX2 && x.HasFMA && x.HasBMI2 {
		if x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL {
			if x.HasAVX512VNNI && x.HasAVX512VBMI && x.HasAVX512BF16 {
				sets = append(sets, avx512BF16Kernels())
			}
			sets = append(sets, avx512Kernels(x.HasAVX512VNNI))
		}
		sets = append(sets, avx2Kernels(x.HasAVXVNNI))
	}
	return append(sets, portableKernels())
}

func avx2Kernels(vnni bool) *kernelSet {
	k := portableKernels()
	k.instructions = AVX2
	setAVX2Floats(k)
	if vnni {
		setAVXVNNIStrips(k)
	} else {
		setAVX2Strips(k)
	}
	return k
}

// avx512Kernels keeps the strips of AVX2 if there is no VNNI.
func avx512Kernels(vnni bool) *kernelSet {
	k := avx2Kernels(false)
	k.instructions = AVX512
	setAVX512Floats(k)
	if vnni {
		setAVX512Strips(k)
	}
	return k
}

func avx512BF16Kernels() *kernelSet {
	k := avx512Kernels(true)
	k.instructions = AVX512BF16
	setAVX512Pairs(k)
	return k
}
