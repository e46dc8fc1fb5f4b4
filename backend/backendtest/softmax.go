package backendtest

import (
	"math"

	"github.com/eaglet/eaglet/quant"
)

// A softmax is the arithmetic that Attend is held to. The zero value is plain float32.
type softmax struct {
	// online takes exponentials in hardware, and rescales its sums as it goes.
	online bool
	// Where weights may be rounded to 16 bits, these are that type's unit
	// roundoff, and half of its least subnormal.
	weightRoundoff, weightUnderflow float64
}

func softmaxFor(cache quant.Format, matrixUnits bool) softmax {
	switch {
	case !matrixUnits:
		return softmax{}
	case cache == quant.F32:
		return softmax{online: true}
	case cache == quant.BF16:
		return softmax{true, 0x1p-8, 0x1p-134}
	default:
		return softmax{true, 0x1p-11, 0x1p-25}
	}
}

func (s softmax) onMatrixUnits() bool { return s.weightRoundoff > 0 }

// exactQueries returns nearby values that the backend's rounding leaves alone, so that they need no allowance.
func (s softmax) exactQueries(queries grid) grid {
	if s.onMatrixUnits() {
		return queries.rounded(quant.BF16).rounded(quant.F16)
	}
	return queries
}

// expError bounds the relative error of the weight of one among so many keys.
func (s softmax) expError(exponent float64, keys int) float64 {
	if !s.online {
		return expError(exponent)
	}
	// Each tile and each split multiplies a weight by one more exponential. Their arguments add
	// up to the exponent, and are rounded five times: a difference, log₂e and three products.
	const tile, split, hardwareError = 32, 128, 0x1p-22
	rescales := float64((keys+tile-1)/tile + (keys+split-1)/split)
	return hardwareError + rescales*(hardwareError+roundoff) + 5*roundoff*math.Abs(exponent)
}

// attended returns softmax(scale·query·keysᵀ)·values.
func (s softmax) attended(query []float64, keys, values table, scale float64) []estimate {
	scores, largest, scoreError := make([]estimate, len(keys)), math.Inf(-1), 0.0
	for i, key := range keys {
		sum, magnitude := sumTerms(query, key, key)
		scores[i] = estimate{sum, productError(len(key), s.onMatrixUnits()) * magnitude}
		largest, scoreError = max(largest, sum), max(scoreError, scores[i].tolerance)
	}
	var total, totalError float64
	sums, summing := make([]estimate, len(values[0])), productError(len(keys), s.onMatrixUnits())
	for i, score := range scores {
		exponent := scale * (score.value - largest)
		weight := math.Exp(exponent)
		// An error in an exponent is a relative error in its weight.
		weightError := weight * (scale*score.tolerance + s.expError(exponent, len(keys)) + summing)
		if s.online {
			weightError += smallestNormal // under which it may be flushed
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
	for j, sum := range sums {
		value := sum.value / total
		sums[j] = estimate{value, (sum.tolerance + totalError*math.Abs(value)) / total}
	}
	return sums
}
