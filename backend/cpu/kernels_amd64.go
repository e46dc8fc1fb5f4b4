//go:build !purego

package cpu

import (
	"math"

	"golang.org/x/sys/cpu"

	"github.com/eaglet/eaglet/quant"
)

// vectorLanes is the unit of length of the elementwise assembly.
const vectorLanes = 8

// availableKernels returns the sets that this machine can run, fastest first.
func availableKernels() []*kernelSet {
	var sets []*kernelSet
	// F16C is not reported by itself; every processor with these has it.
	if x := &cpu.X86; x.HasAVX2 && x.HasFMA && x.HasBMI2 {
		if x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL {
			sets = append(sets, avx512Kernels(x.HasAVX512VNNI))
		}
		sets = append(sets, avx2Kernels())
	}
	return append(sets, portableKernels())
}

// avx2Kernels leaves the end of a row to the portable twin. Which values those
// are depends on the row's length alone, so results stay independent of the batch.
func avx2Kernels() *kernelSet {
	k := portableKernels()
	k.instructions = AVX2
	setAVX2Tiles(k)
	setAVX2Strips(k)
	setAVX2Packed(k)
	k.roundInt8, k.roundInt4 = roundInt8AVX2, roundInt4AVX2
	k.widen.f16 = func(dst []float32, src []byte) {
		n := wholeVectors(dst)
		widenF16AVX2(dst[:n], src[:2*n])
		decode(dst[n:], src[2*n:], quant.F16)
	}
	k.widen.bf16 = func(dst []float32, src []byte) {
		n := wholeVectors(dst)
		widenBF16AVX2(dst[:n], src[:2*n])
		decode(dst[n:], src[2*n:], quant.BF16)
	}
	k.widenFP8 = func(dst []float32, src []byte, factor float32) {
		n := len(dst) &^ (2*vectorLanes - 1)
		widenFP8AVX2(dst[:n], src[:n], factor)
		widenFP8Portable(dst[n:], src[n:], factor)
	}
	k.widenE8M0 = func(dst []float32, src []byte) {
		n := wholeVectors(dst)
		widenE8M0AVX2(dst[:n], src[:n])
		decode(dst[n:], src[n:], quant.E8M0)
	}
	k.zeroOffsets = func(dst, scales []float32, zeros []byte, shift int) {
		n := wholeVectors(dst)
		zeroOffsetsAVX2(dst[:n], scales[:n], zeros[:4*n], shift)
		zeroOffsetsPortable(dst[n:], scales[n:], zeros[4*n:], shift)
	}
	k.narrow.f16 = func(dst []byte, src []float32) {
		n := wholeVectors(src)
		narrowF16AVX2(dst[:2*n], src[:n])
		encode(dst[2*n:], src[n:], quant.F16)
	}
	k.add = func(dst, src []float32) {
		n := wholeVectors(dst)
		addAVX2(dst[:n], src[:n])
		addPortable(dst[n:], src[n:])
	}
	k.addProducts, k.correct = withTail(addProductsAVX2, addProductsPortable), correctAVX2
	k.swiGLU, k.sigmoidGate = withTail(swiGLUAVX2, swiGLUPortable), withTail(sigmoidGateAVX2, sigmoidGatePortable)
	k.decays = func(dst, x, bias []float32, rate float32) {
		n := wholeVectors(dst)
		decaysAVX2(dst[:n], x[:n], bias[:n], rate)
		decaysPortable(dst[n:], x[n:], bias[n:], rate)
	}
	k.exponentiate = func(x []float32, scale float32) float32 {
		padded := x[:roundUp(len(x), vectorLanes)]
		for i := len(x); i < len(padded); i++ {
			padded[i] = float32(math.Inf(-1))
		}
		return exponentiateAVX2(padded, scale)
	}
	return k
}

// avx512Kernels widens the multiplying kernels; the others take too little time to gain.
func avx512Kernels(vnni bool) *kernelSet {
	k := avx2Kernels()
	k.instructions = AVX512
	setAVX512Tiles(k)
	setAVX512Packed(k)
	if vnni {
		setAVX512Strips(k)
	}
	return k
}

func withTail(vectors, tail func(dst, x, y []float32)) func(dst, x, y []float32) {
	return func(dst, x, y []float32) {
		n := wholeVectors(dst)
		vectors(dst[:n], x[:n], y[:n])
		tail(dst[n:], x[n:], y[n:])
	}
}

func wholeVectors(x []float32) int { return len(x) &^ (vectorLanes - 1) }
