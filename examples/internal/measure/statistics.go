package measure

import "slices"

// Median returns the median of at least one value.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Percentile returns a percentile, from 1 to 100, by the nearest-rank method. It needs at least one value.
func Percentile(values []float64, percent int) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}
