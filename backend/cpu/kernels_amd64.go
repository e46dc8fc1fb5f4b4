//go:build !purego

package cpu

import "golang.org/x/sys/cpu"

// availableKernels returns the sets that this machine can run, fastest first.
func availableKernels() []*kernelSet {
	var sets []*kernelSet
	// F16C is not reported by itself; every processor with these has it.
	if x := &cpu.X86; x.HasAVX2 && x.HasFMA && x.HasBMI2 {
		if x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL {
			if x.HasAVX512VNNI && x.HasAVX512BF16 {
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
	setAVX2Tiles(k)
	if vnni {
		setAVXVNNIStrips(k)
	} else {
		setAVX2Strips(k)
	}
	setAVX2Packed(k)
	k.roundInt8, k.roundInt4, k.correct = roundInt8AVX2, roundInt4AVX2, correctAVX2
	k.setElementwise(vectorKernels{
		widenF16: widenF16AVX2, widenBF16: widenBF16AVX2, widenFP8: widenFP8AVX2, widenE8M0: widenE8M0AVX2,
		narrowF16: narrowF16AVX2, zeroOffsets: zeroOffsetsAVX2, add: addAVX2, addProducts: addProductsAVX2,
		swiGLU: swiGLUAVX2, sigmoidGate: sigmoidGateAVX2, decays: decaysAVX2, exponentiate: exponentiateAVX2,
	})
	return k
}

// avx512Kernels widens the multiplying kernels; the others take too little time to gain.
func avx512Kernels(vnni bool) *kernelSet {
	k := avx2Kernels(false)
	k.instructions = AVX512
	setAVX512Tiles(k)
	setAVX512Packed(k)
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
