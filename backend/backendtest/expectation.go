package backendtest

import (
	"math"

	"github.com/eaglet/eaglet/backend/internal/reference"
)

// An estimate is a float64 result, and how far float32 arithmetic may stray from it.
type estimate struct{ value, tolerance float64 }

func estimates(values, tolerances []float64) []estimate {
	row := make([]estimate, len(values))
	for i, value := range values {
		row[i] = estimate{value, tolerances[i]}
	}
	return row
}

func dot(a, b []float64) estimate {
	sum, magnitude := reference.SumTerms(a, b, b)
	return estimate{sum, reference.SumError(len(a)) * magnitude}
}

// times allows for the errors of both factors, and for rounding their product.
func (e estimate) times(other estimate) estimate {
	value := e.value * other.value
	return estimate{value, e.tolerance*(math.Abs(other.value)+other.tolerance) + other.tolerance*math.Abs(e.value) + reference.Roundoff*math.Abs(value)}
}

// plus allows for the term being added first, last or anywhere between.
func (e estimate) plus(term float64, terms int) estimate {
	return estimate{e.value + term, e.tolerance + reference.SumError(terms)*math.Abs(term)}
}

// rounded returns where the value may lie after a monotonic rounding. Unless it is
// near a step of that, there is no doubt left.
func (e estimate) rounded(round func([]float32)) estimate {
	ends := []float32{float32(e.value - e.tolerance), float32(e.value + e.tolerance)}
	round(ends)
	low, high := float64(ends[0]), float64(ends[1])
	return estimate{(low + high) / 2, (high - low) / 2}
}

// An expectation has an estimate for each value of a result. NaN demands NaN.
type expectation [][]estimate

func expect(rows, cols int, at func(row, col int) estimate) expectation {
	want := make(expectation, rows)
	for i := range want {
		want[i] = make([]estimate, cols)
		for j := range cols {
			want[i][j] = at(i, j)
		}
	}
	return want
}

func (want expectation) check(got grid) {
	for i, row := range want {
		for j, e := range row {
			value := float64(got.row(i)[j])
			if math.IsNaN(value) != math.IsNaN(e.value) || math.Abs(value-e.value) > e.tolerance {
				failf("row %d, column %d is %.9g; the reference has %.9g ± %.2g", i, j, value, e.value, e.tolerance)
			}
		}
	}
}

// checkBits fails unless got has the bits of want, whose origin is given by where.
func checkBits(got, want grid, where string) {
	if i := firstDifference(got, want); i >= 0 {
		failf("row %d, column %d is %v, but %v %s", i/got.cols, i%got.cols, got.values[i], want.values[i], where)
	}
}

// firstDifference returns -1 if there is none. All NaNs count as the same.
func firstDifference(a, b grid) int {
	for i, x := range a.values {
		y := b.values[i]
		if math.Float32bits(x) != math.Float32bits(y) && (!math.IsNaN(float64(x)) || !math.IsNaN(float64(y))) {
			return i
		}
	}
	return -1
}
