package quant

import (
	"math"
	"math/bits"
)

// Int8Group is the number of neighbours in a row that share a scale.
const Int8Group = 32

// smallestMagnitude keeps a scale's reciprocal finite; smaller values round towards 0.
const smallestMagnitude = 1e-30

// RoundInt8 rounds a group so that each value is about its code times the scale.
// The largest magnitude gets code ±127, and ties go to even. A group that holds
// NaN or infinity gets a scale that is not finite either, so the fault shows.
//
// A backend keeps a weight's scale as F16. It rounds activations by the same
// rule, each token by itself, and keeps their scales as F32.
func RoundInt8(group *[Int8Group]float32) (codes [Int8Group]int8, scale float32) {
	magnitude := max(largestMagnitude(group[:]), smallestMagnitude)
	inverse := 127 / magnitude
	for i, value := range group {
		codes[i] = int8(math.RoundToEven(float64(value * inverse)))
	}
	return codes, magnitude / 127
}

// RoundInt4 is [RoundInt8] with codes from −8 to 7, for weights that are packed at
// load. The value of largest magnitude gets −8, so the scale may be negative. The
// scale is then fitted to the codes by least squares.
func RoundInt4(group *[Int8Group]float32) (codes [Int8Group]int8, scale float32) {
	extreme := math.Float32bits(smallestMagnitude) << 1 // with its sign in the lowest bit
	for _, value := range group {
		extreme = max(extreme, bits.RotateLeft32(math.Float32bits(value), 1))
	}
	inverse := -8 / math.Float32frombits(bits.RotateLeft32(extreme, -1))
	var p [8]float32 // summed as vector code would, so that it can give the same bits
	var squares int32
	for i, value := range group {
		code := min(nearestInteger(value*inverse), 7)
		codes[i], p[i%8], squares = int8(code), p[i%8]+float32(value*float32(code)), squares+code*code
	}
	return codes, (((p[0] + p[4]) + (p[2] + p[6])) + ((p[1] + p[5]) + (p[3] + p[7]))) / float32(max(squares, 1))
}

// nearestInteger rounds ties to even. The magnitude must be under 2²².
func nearestInteger(value float32) int32 {
	const lastBitIsOne = 3 << 22
	return int32(math.Float32bits(float32(value)+lastBitIsOne) - math.Float32bits(lastBitIsOne))
}
