//go:build (amd64 || arm64) && !purego

package cpu

import (
	"math"

	"github.com/eaglet/eaglet/quant"
)

// vectorLanes is the unit of length of the elementwise assembly, whatever the width of its vectors.
const vectorLanes = 8

// vectorKernels are those of a kernelSet, for whole units only. widenFP8 takes pairs of them.
type vectorKernels struct {
	widenF16, widenBF16, widenE8M0   func(dst []float32, src []byte)
	widenFP8                         func(dst []float32, src []byte, factor float32)
	narrowF16, narrowBF16            func(dst []byte, src []float32)
	zeroOffsets                      func(dst, scales []float32, zeros []byte, shift int32)
	clamp                            func(dst, src []float32, least, most, offset float32)
	rotateAdjacent                   func(x, turns []float32)
	addProducts, swiGLU, sigmoidGate func(dst, x, y []float32)
	scaleRows, addRows               func(dst, src []float32, rows, dstBytes, srcBytes int, factor float32)
	scaleEach, decays                func(dst, x, y []float32, factor float32)
	boundedDecays                    func(dst, x, bias []float32, rate, floor float32)
	sumOfProducts                    func(x, y []float32) float32
	rotate                           func(first, second, cos, sin []float32)
	exponentiate                     func(x []float32, scale float32) float32
	// These take whole groups, so they leave nothing for the portable kernels.
	correct              func(dst, src, decay, key, correction []float32)
	correctAndSum        func(dst, src, decay, key, correction, first, second, sums []float32)
	roundInt8, roundInt4 func(dst []int8Group, src []float32, step int, bias int32)
}

// setElementwise leaves the end of a row to the portable kernels. Which values those are depends on the row's length
// alone, so results stay independent of the batch.
func (k *kernelSet) setElementwise(v vectorKernels) {
	k.correct, k.correctAndSum, k.roundInt8, k.roundInt4 = v.correct, v.correctAndSum, v.roundInt8, v.roundInt4
	k.widen.f32 = func(dst []float32, src []byte) { copy(asBytes(dst), src[:4*len(dst)]) }
	k.narrow.f32 = func(dst []byte, src []float32) { copy(dst[:4*len(src)], asBytes(src)) }
	k.widen.f16, k.widen.bf16, k.widenE8M0 = widening(v.widenF16, quant.F16), widening(v.widenBF16, quant.BF16), widening(v.widenE8M0, quant.E8M0)
	k.narrow.f16, k.narrow.bf16 = narrowing(v.narrowF16, quant.F16), narrowing(v.narrowBF16, quant.BF16)
	k.widenFP8 = func(dst []float32, src []byte, factor float32) {
		n := len(dst) &^ (2*vectorLanes - 1)
		v.widenFP8(dst[:n], src[:n], factor)
		widenFP8Portable(dst[n:], src[n:], factor)
	}
	k.zeroOffsets = func(dst, scales []float32, zeros []byte, shift int) {
		n := wholeVectors(dst)
		v.zeroOffsets(dst[:n], scales[:n], zeros[:4*n], int32(shift))
		zeroOffsetsPortable(dst[n:], scales[n:], zeros[4*n:], shift)
	}
	k.scaleRows, k.addRows = rowsWithTail(v.scaleRows, scaleRowsPortable), rowsWithTail(v.addRows, addRowsPortable)
	k.addProducts = withTail(v.addProducts, addProductsPortable)
	k.swiGLU, k.sigmoidGate = withTail(v.swiGLU, swiGLUPortable), withTail(v.sigmoidGate, sigmoidGatePortable)
	k.decays, k.scaleEach = factorWithTail(v.decays, decaysPortable), factorWithTail(v.scaleEach, scaleEachPortable)
	k.boundedDecays = func(dst, x, bias []float32, rate, floor float32) {
		n := wholeVectors(dst)
		v.boundedDecays(dst[:n], x[:n], bias[:n], rate, floor)
		boundedDecaysPortable(dst[n:], x[n:], bias[n:], rate, floor)
	}
	k.clamp = func(dst, src []float32, least, most, offset float32) {
		n := wholeVectors(dst)
		v.clamp(dst[:n], src[:n], least, most, offset)
		clampPortable(dst[n:], src[n:], least, most, offset)
	}
	k.rotateAdjacent = func(x, turns []float32) {
		n := wholeVectors(x)
		v.rotateAdjacent(x[:n], turns[:n])
		rotateAdjacentPortable(x[n:], turns[n:])
	}
	k.sumOfProducts = func(x, y []float32) float32 {
		n := wholeVectors(x)
		return v.sumOfProducts(x[:n], y[:n]) + sumOfProductsPortable(x[n:], y[n:])
	}
	k.rotate = func(first, second, cos, sin []float32) {
		n := wholeVectors(first)
		v.rotate(first[:n], second[:n], cos[:n], sin[:n])
		rotatePortable(first[n:], second[n:], cos[n:], sin[n:])
	}
	k.exponentiate = func(x []float32, scale float32) float32 {
		padded := x[:roundUp(len(x), vectorLanes)]
		for i := len(x); i < len(padded); i++ {
			padded[i] = float32(math.Inf(-1))
		}
		return v.exponentiate(padded, scale)
	}
}

func widening(vectors func(dst []float32, src []byte), format quant.Format) func(dst []float32, src []byte) {
	size := format.FloatBytes()
	return func(dst []float32, src []byte) {
		n := wholeVectors(dst)
		if vectors(dst[:n], src[:size*n]); n < len(dst) {
			decode(dst[n:], src[size*n:], format)
		}
	}
}

func narrowing(vectors func(dst []byte, src []float32), format quant.Format) func(dst []byte, src []float32) {
	return func(dst []byte, src []float32) {
		n := wholeVectors(src)
		if vectors(dst[:2*n], src[:n]); n < len(src) {
			encode(dst[2*n:], src[n:], format)
		}
	}
}

func rowsWithTail(vectors func(dst, src []float32, rows, dstBytes, srcBytes int, factor float32), tail func(dst, src matrix, factor float32)) func(dst, src matrix, factor float32) {
	return func(dst, src matrix, factor float32) {
		n := dst.cols &^ (vectorLanes - 1)
		_, _ = dst.row(dst.rows - 1)[:n], src.row(dst.rows - 1)[:n] // the kernel checks no bounds
		if vectors(dst.values[:n], src.values, dst.rows, 4*dst.stride, 4*src.stride, factor); n < dst.cols {
			tail(dst.columns(n, dst.cols), src.columns(n, dst.cols), factor)
		}
	}
}

func factorWithTail(vectors, tail func(dst, x, y []float32, factor float32)) func(dst, x, y []float32, factor float32) {
	return func(dst, x, y []float32, factor float32) {
		n := wholeVectors(dst)
		vectors(dst[:n], x[:n], y[:n], factor)
		tail(dst[n:], x[n:], y[n:], factor)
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
