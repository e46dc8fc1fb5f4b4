package quant

import "math"

// Int8Group is the number of neighbours in a row that share a scale.
const Int8Group = 32

// RoundInt8 rounds a group so that each value is about its code times the scale.
// The largest magnitude gets code ±127, and ties go to even. A group that holds
// NaN or infinity gets a scale that is not finite either, so the fault shows.
//
// A backend keeps a weight's scale as F16. It rounds activations by the same
// rule, each token by itself, and keeps their scales as F32.
func RoundInt8(group *[Int8Group]float32) (codes [Int8Group]int8, scale float32) {
	// Keeps the reciprocal finite; smaller values round towards 0.
	const smallest = 1e-30
	var largest uint32
	for _, value := range group {
		largest = max(largest, math.Float32bits(value)&^(1<<31))
	}
	magnitude := max(math.Float32frombits(largest), smallest)
	inverse := 127 / magnitude
	for i, value := range group {
		codes[i] = int8(math.RoundToEven(float64(value * inverse)))
	}
	return codes, magnitude / 127
}
