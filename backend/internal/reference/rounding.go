// Package reference has the float64 arithmetic that backends are checked against, with bounds on
// how far float32 may stray from it.
//
// The inner loops opt out of the race detector. They see only the checker's own float64 copies, and
// it would spend most of a conformance check on them.
package reference

import "math"

// Roundoff is the largest relative error of one float32 operation.
const Roundoff = 0x1p-24

const SmallestNormal = 0x1p-126

// SumError bounds the error of a float32 sum of products in any order, relative
// to the sum of their magnitudes. Rounding errors on random data grow with the
// square root of the number of terms. The worst case, which grows linearly, would
// let a long sum lose a term.
func SumError(terms int) float64 { return (2*math.Sqrt(float64(terms)) + 4) * Roundoff }

// ProductError is SumError for a sum that matrix units may take. They truncate, which doubles the roundoff.
func ProductError(terms int, matrixUnits bool) float64 {
	if matrixUnits {
		return 2 * SumError(terms)
	}
	return SumError(terms)
}

// SumTerms returns a·b, and |a|·|spans|.
//
//go:norace
//go:nocheckptr
func SumTerms(a, b, spans []float64) (sum, magnitude float64) {
	for i, value := range a {
		sum, magnitude = sum+value*b[i], magnitude+math.Abs(value*spans[i])
	}
	return sum, magnitude
}

// ExpError bounds the relative error of a float32 exponential: two units in the
// last place, and the effect of rounding the argument twice.
func ExpError(argument float64) float64 { return (4 + 2*math.Abs(argument)) * Roundoff }
