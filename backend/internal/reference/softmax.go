package reference

import (
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// A Softmax is the arithmetic that Attend is held to. The zero value is plain float32.
type Softmax struct {
	// online takes exponentials in hardware, and rescales its sums as it goes.
	online bool
	// Where weights may be rounded to 16 bits, these are that type's unit
	// roundoff, and half of its least subnormal.
	weightRoundoff, weightUnderflow float64
	// auto may round queries and weights to BF16, and with narrows, keys and values too.
	auto, narrows bool
}

// BF16Roundoff is the largest relative error of rounding to BF16.
const BF16Roundoff = 0x1p-8

// SoftmaxFor returns the arithmetic for a cache.
func SoftmaxFor(layout backend.CacheLayout, matrixUnits bool) Softmax {
	switch cache := layout.Format; {
	case !matrixUnits && layout.Arithmetic == backend.ArithmeticAuto && cache != quant.F32:
		return Softmax{online: true, auto: true, narrows: cache != quant.BF16}
	case !matrixUnits:
		return Softmax{}
	case cache == quant.F32:
		return Softmax{online: true}
	case cache == quant.BF16:
		return Softmax{online: true, weightRoundoff: BF16Roundoff, weightUnderflow: 0x1p-134}
	default:
		return Softmax{online: true, weightRoundoff: 0x1p-11, weightUnderflow: 0x1p-25}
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
//
//go:norace
//go:nocheckptr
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

		// The divisor is not rounded. And 1 is exact, so a weight's error is at most its distance from 1.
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
	if s.auto {
		s.allowRounding(query, keys, values, scale, largest, results, tolerances)
	}
	return results, tolerances
}

// allowRounding adds to tolerances what rounding to BF16 may do. An error in a score acts on the
// divisor too, so it moves a result only by that value's distance from it.
//
//go:norace
//go:nocheckptr
func (s Softmax) allowRounding(query []float64, keys, values [][]float64, scale, largest float64, results, tolerances []float64) {
	product := BF16Roundoff // of a query and a key, or of a weight and a value
	if s.narrows {
		product = (1+BF16Roundoff)*(1+BF16Roundoff) - 1
	}
	moved, leastTotal := make([]float64, len(results)), 0.0
	for i, key := range keys {
		sum, magnitude := SumTerms(query, key, key)
		exponent, doubt := scale*(sum-largest), scale*product*magnitude
		weight, most := math.Exp(exponent), math.Exp(exponent+doubt)
		leastTotal += math.Exp(exponent-doubt) * (1 - BF16Roundoff)
		for j, value := range values[i] {
			moved[j] += (most-weight)*math.Abs(value-results[j]) + most*(product*math.Abs(value)+BF16Roundoff*math.Abs(results[j]))
		}
	}
	for j := range tolerances {
		tolerances[j] += moved[j] / leastTotal
	}
}
