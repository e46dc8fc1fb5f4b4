package depth

// A filter is a Kalman filter. It estimates some unknowns, and how uncertain each is, from noisy
// measurements of their weighted sums.
type filter struct {
	mean vector
	// prior is the covariance before any measurement. The unknowns drift in proportion to it.
	covariance, prior matrix
	// residual is the latest measurement minus the estimate after it.
	residual float64
}

// A vector has a value for each of the knots.
type vector [Max + 5]float64

type matrix [len(vector{})]vector

func (v *vector) dot(other *vector) (sum float64) {
	for i := range v {
		sum += v[i] * other[i]
	}
	return sum
}

// times multiplies a symmetric matrix by weights, of which few are not zero.
func times(m *matrix, weights *vector) (product vector) {
	for i, weight := range weights {
		for j := 0; weight != 0 && j < len(product); j++ {
			product[j] += weight * m[i][j]
		}
	}
	return product
}

func variance(covariance *matrix, weights *vector) float64 {
	product := times(covariance, weights)
	return product.dot(weights)
}

// observe takes a measurement with the given standard deviation. An interruption can only add time, so an
// unexpectedly slow measurement counts as noise until the next one repeats it. Any other large error shows that the
// unknowns have changed, and raises their uncertainty to match.
func (f *filter) observe(weights vector, value, deviation float64) {
	miss := value - f.mean.dot(&weights)
	delay := max(miss-max(f.residual, 0), 0)
	change, forgotten := miss-delay, noise*noise
	if expected := variance(&f.covariance, &weights) + deviation*deviation; change*change > outlier*outlier*expected {
		forgotten += (change*change - expected) / variance(&f.prior, &weights)
	}
	for i := range f.covariance {
		for j := range f.covariance {
			f.covariance[i][j] += forgotten * f.prior[i][j]
		}
	}
	shared := times(&f.covariance, &weights)
	total := shared.dot(&weights) + deviation*deviation + delay*delay/(outlier*outlier)
	for i := range shared {
		gain := shared[i] / total
		f.mean[i] += gain * miss
		for j := range shared {
			f.covariance[i][j] -= gain * shared[j]
		}
	}
	f.residual = value - f.mean.dot(&weights)
}
