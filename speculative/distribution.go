package speculative

import (
	"fmt"
	"math"
	"slices"
)

// lowestLogit is the smallest logit that does not ban its token.
const lowestLogit = -math.MaxFloat32

// A distribution is the softmax, at a temperature, of the logits that reach a cutoff.
type distribution struct {
	logits      []float32
	ids         []int // each logit's token; nil if that is its index
	best        int
	temperature float64
	cutoff      float32
}

func newDistribution(logits []float32, ids []int, s Sampling) (distribution, error) {
	best, err := argmax(logits)
	d := distribution{logits: logits, ids: ids, best: best, temperature: s.Temperature, cutoff: lowestLogit}
	if err != nil || s.Temperature == 0 {
		return d, err
	}
	if s.TopK > 0 && s.TopK < len(logits) {
		d.cutoff = d.cutoffAt(func(float32) float64 { return 1 }, func(float64) float64 { return float64(s.TopK) })
	}
	if s.TopP > 0 && s.TopP < 1 {
		d.cutoff = d.cutoffAt(d.weight, func(total float64) float64 { return s.TopP * total })
	}
	if s.MinP > 0 {
		d.cutoff = max(d.cutoff, logits[best]+float32(s.Temperature*math.Log(s.MinP)))
	}
	return d, nil
}

// argmax returns the first largest logit. Minus infinity is a ban; NaN and plus infinity are faults.
func argmax(logits []float32) (int, error) {
	best, top := -1, float32(math.Inf(-1))
	for i, logit := range logits {
		if logit <= top {
			continue
		}
		if !(logit <= math.MaxFloat32) {
			return 0, fmt.Errorf("the %w (logit %d is %v)", ErrNotFinite, i, logit)
		}
		best, top = i, logit
	}
	if best < 0 {
		return 0, fmt.Errorf("the %w (every logit is minus infinity)", ErrNotFinite)
	}
	return best, nil
}

func (d *distribution) token(i int) int {
	if d.ids == nil {
		return i
	}
	return d.ids[i]
}

// logWeight is 0 for the best logit and negative for the others.
func (d *distribution) logWeight(logit float32) float64 {
	return (float64(logit) - float64(d.logits[d.best])) / d.temperature
}

func (d *distribution) weight(logit float32) float64 { return expNonPositive(d.logWeight(logit)) }

// cutoffAt returns the logit at which the sum of amount, taken from the best
// logit down, reaches goal(the sum over all). A histogram narrows the search,
// because sorting a whole vocabulary costs as much as a draft's pass.
func (d *distribution) cutoffAt(amount func(logit float32) float64, goal func(total float64) float64) float32 {
	const buckets, bucketsPerUnit = 1024, 16
	top := d.logits[d.best]
	bucketOf := func(logit float32) int {
		if scaled := (top - logit) * bucketsPerUnit; scaled < buckets-1 {
			return int(scaled)
		}
		return buckets - 1
	}
	var sums [buckets]float64
	for _, logit := range d.logits {
		if logit >= d.cutoff {
			sums[bucketOf(logit)] += amount(logit)
		}
	}
	total := 0.0
	for _, sum := range sums {
		total += sum
	}
	missing, edge := goal(total), 0
	for ; edge < buckets-1 && sums[edge] < missing; edge++ {
		missing -= sums[edge]
	}
	var candidates []float32
	for _, logit := range d.logits {
		if logit >= d.cutoff && bucketOf(logit) == edge {
			candidates = append(candidates, logit)
		}
	}
	slices.Sort(candidates)
	cutoff := d.cutoff
	for _, cutoff = range slices.Backward(candidates) {
		if missing -= amount(cutoff); missing <= 0 {
			break
		}
	}
	return cutoff
}

// pick draws by the Gumbel-max rule, with noise keyed by key and token.
func (d *distribution) pick(key uint64) int {
	winner := d.token(d.best)
	if d.temperature == 0 {
		return winner
	}
	top := gumbel(tokenHash(key, winner))
	for i, logit := range d.logits {
		if logit < d.cutoff {
			continue
		}
		token := d.token(i)
		hash, logWeight := tokenHash(key, token), d.logWeight(logit)
		if logWeight+gumbelBound(hash) <= top {
			continue
		}
		if score := logWeight + gumbel(hash); score > top {
			winner, top = token, score
		}
	}
	return winner
}

// probabilities returns a new slice indexed by token.
func (d *distribution) probabilities(vocabulary int) []float64 {
	p := make([]float64, vocabulary)
	if d.temperature == 0 {
		p[d.token(d.best)] = 1
		return p
	}
	for i, logit := range d.logits {
		if logit >= d.cutoff {
			p[d.token(i)] += d.weight(logit)
		}
	}
	normalize(p)
	return p
}

// normalize scales weights to sum to 1, unless they sum to 0, and returns their former sum.
func normalize(weights []float64) float64 {
	total := 0.0
	for _, w := range weights {
		total += w
	}
	if total > 0 {
		for i := range weights {
			weights[i] /= total
		}
	}
	return total
}
