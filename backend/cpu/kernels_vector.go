//go:build (amd64 || arm64) && !purego

package cpu

import (
	"math"

	"github.com/eaglet/eaglet/quant"
)

// vectorLanes is the unit of length of the elementwise assembly.
const vectorLanes = 8

// vectorKernels are those of a kernelSet, for whole units only. widenFP8 takes pairs of them.
type vectorKernels struct {
	widenF16, widenBF16, widenE8M0   func(dst []float32, src []byte)
	widenFP8                         func(dst []float32, src []byte, factor float32)
	narrowF16                        func(dst []byte, src []float32)
	zeroOffsets                      func(dst, scales []float32, zeros []byte, shift int)
	add                              func(dst, src []float32)
	addProducts, swiGLU, sigmoidGate func(dst, x, y []float32)
	decays                           func(dst, x, bias []float32, rate float32)
	exponentiate                     func(x []float32, scale float32) float32
}

// setElementwise leaves the end of a row to the portable twin. Which values those
// are depends on the row's length alone, so results stay independent of the batch.
func (k *kernelSet) setElementwise(v vectorKernels) {
	k.widen.f16 = func(dst []float32, src []byte) {
		n := wholeVectors(dst)
		v.widenF16(dst[:n], src[:2*n])
		decode(dst[n:], src[2*n:], quant.F16)
	}
	k.widen.bf16 = func(dst []float32, src []byte) {
		n := wholeVectors(dst)
		v.widenBF16(dst[:n], src[:2*n])
		decode(dst[n:], src[2*n:], quant.BF16)
	}
	k.widenFP8 = func(dst []float32, src []byte, factor float32) {
		n := len(dst) &^ (2*vectorLanes - 1)
		v.widenFP8(dst[:n], src[:n], factor)
		widenFP8Portable(dst[n:], src[n:], factor)
	}
	k.widenE8M0 = func(dst []float32, src []byte) {
		n := wholeVectors(dst)
		v.widenE8M0(dst[:n], src[:n])
		decode(dst[n:], src[n:], quant.E8M0)
	}
	k.zeroOffsets = func(dst, scales []float32, zeros []byte, shift int) {
		n := wholeVectors(dst)
		v.zeroOffsets(dst[:n], scales[:n], zeros[:4*n], shift)
		zeroOffsetsPortable(dst[n:], scales[n:], zeros[4*n:], shift)
	}
	k.narrow.f16 = func(dst []byte, src []float32) {
		n := wholeVectors(src)
		v.narrowF16(dst[:2*n], src[:n])
		encode(dst[2*n:], src[n:], quant.F16)
	}
	k.add = func(dst, src []float32) {
		n := wholeVectors(dst)
		v.add(dst[:n], src[:n])
		addPortable(dst[n:], src[n:])
	}
	k.addProducts = withTail(v.addProducts, addProductsPortable)
	k.swiGLU, k.sigmoidGate = withTail(v.swiGLU, swiGLUPortable), withTail(v.sigmoidGate, sigmoidGatePortable)
	k.decays = func(dst, x, bias []float32, rate float32) {
		n := wholeVectors(dst)
		v.decays(dst[:n], x[:n], bias[:n], rate)
		decaysPortable(dst[n:], x[n:], bias[n:], rate)
	}
	k.exponentiate = func(x []float32, scale float32) float32 {
		padded := x[:roundUp(len(x), vectorLanes)]
		for i := len(x); i < len(padded); i++ {
			padded[i] = float32(math.Inf(-1))
		}
		return v.exponentiate(padded, scale)
	}
}

func withTail(vectors, tail func(dst, x, y []float32)) func(dst, x, y []float32) {
	return func(dst, x, y []float32) {
		n := wholeVectors(dst)
		vectors(dst[:n], x[:n], y[:n])
		tail(dst[n:], x[n:], y[n:])
	}
}

func wholeVectors(x []float32) int { return len(x) &^ (vectorLanes - 1) }
