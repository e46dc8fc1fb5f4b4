package backend

import (
	"github.com/eaglet/eaglet/internal/fault"
)

// An Arithmetic says whether a backend may round what it multiplies, so that it can
// use the device's dot products. The zero value means [ArithmeticF32].
//
// Under either choice, a token gets the same bits in any batch. What is rounded depends on
// the weight's format and the device, and never on timing or on free memory.
type Arithmetic string

const (
	// ArithmeticF32 rounds no more than the package's documentation says.
	ArithmeticF32 Arithmetic = "f32"
	// ArithmeticAuto lets MatMul and MixExperts round activations: to BF16 for a BF16 or
	// FP8 weight, and by [quant.RoundInt8] for a 4-bit one. No weight is rounded.
	// In a cache that is not F32, it lets Attend round queries, keys, values and
	// softmax weights to BF16. Subnormal numbers may then count as 0.
	ArithmeticAuto Arithmetic = "auto"
)

// Check returns an error if the arithmetic is unknown.
func (a Arithmetic) Check() error {
	if a != "" && a != ArithmeticF32 && a != ArithmeticAuto {
		return fault.Unsupported("arithmetic %q; the choices are auto and f32", a)
	}
	return nil
}
