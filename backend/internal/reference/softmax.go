package reference

import (
	"math"

	"github.com/eaglet/eaglet/quant"
)

// A Softmax is the arithmetic that Attend is held to. The zero value is plain float32.
type Softmax struct {
	// online takes exponentials in hardware, and rescales its sums as it goes.
	online bool
	// Where weights may be rounded to 16 bits, these are that type's unit
	// roundoff, and half of its least subnormal.
	weightRoundoff, weightUnderflow float64
}

// SoftmaxFor returns the arithmetic for a format of cache.
func SoftmaxFor(cache quant.Format, matrixUnits bool) Softmax {
	switch {
	case !matrixUnits:
		return Softmax{}
	case cache == quant.F32:
		return Softmax{online: true}
	case cache == quant.BF16:
		return Softmax{true, 0x1p-8, 0x1p-134}
	default:
		return Softmax{true, 0x1p-11, 0x1p-25}
	}
}

// OnMatrixUnits reports whether queries and weights may be rounded to 16 bits.
func (s Softmax) OnMatrixUnits() bool { return s.weightRoundoff > 0 }

// expError bounds the relative error of the weight of one among so many keys.
func (s Softmax) expError(exponent float64, keys int) float64 {
	if !s.online {
		return ExpError(exponent)
	}
	// Each tile and each split multiplies a weight by one more exponential. Their arguments add
	// up to the exponent, and are rounded five times: a difference, log₂e and three products.
	const tile, split, hardwareError = 32, 128, 0x1p-22
	rescales := float64((keys+tile-1)/tile + (keys+split-1)/split)
	return hardwareError + rescales*(hardwareError+Roundoff) + 5*Roundoff*math.Abs(exponent)
}

// Attend returns softmax(scale·query·keysᵀ)·values, and the tolerance of each result.
func (s Softmax) Attend(query []float64, keys, values [][]float64, scale float64) (results, tolerances []float64) {
	type estimate struct{ value, tolerance float64 }
	scores, largest, scoreError := make([]estimate, len(keys)), math.Inf(-1), 0.0
	for i, key := range keys {
		sum, magnitude := SumTerms(query, key, key)
		scores[i] = estimate{sum, ProductError(len(key), s.OnMatrixUnits()) * magnitude}
		largest, scoreError = max(largest, sum), max(scoreError, scores[i].tolerance)
	}
	var total, totalError float64
	sums, summing := make([]estimate, len(values[0])), ProductError(len(keys), s.OnMatrixUnits())
	for i, score := range scores {
		exponent := scale * (score.value - largest)
		weight := math.Exp(exponent)
		// An error in an exponent is a relative error in its weight.
		weightError := weight * (scale*score.tolerance + s.expError(exponent, len(keys)) + summing)
		if s.online {
			weightError += SmallestNormal // under which it may be flushed
		}
		total, totalError = total+weight, totalError+weightError

		// The divisor is spared this. And 1 is exact, so rounding moves no weight further than to it.
		fromOne := 2*scale*scoreError - exponent
		weightError += weight*min(s.weightRoundoff, fromOne) + s.weightUnderflow
		for j, value := range values[i] {
			sums[j].value += weight * value
			sums[j].tolerance += weightError * math.Abs(value)
		}
	}
	results, tolerances = make([]float64, len(sums)), make([]float64, len(sums))
	for j, sum := range sums {
		results[j] = sum.value / total
		tolerances[j] = (sum.tolerance + totalError*math.Abs(results[j])) / total
	}
	return results, tolerances
}
