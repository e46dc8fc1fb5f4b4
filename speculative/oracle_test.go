package speculative_test

import (
	"cmp"
	"math"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

// naiveProbabilities applies the settings one by one, in float64 and by sorting.
func naiveProbabilities(row []float32, s speculative.Sampling, prompt, output []int) []float64 {
	logits, order := make([]float64, len(row)), make([]int, len(row))
	for token := range row {
		logit := float64(row[token]) + float64(s.Bias[token])
		if penalty := cmp.Or(s.RepetitionPenalty, 1); slices.Contains(prompt, token) || slices.Contains(output, token) {
			logit = max(logit, 0)/penalty + min(logit, 0)*penalty
		}
		if slices.Contains(output, token) {
			logit -= s.PresencePenalty
		}
		for _, earlier := range output {
			if earlier == token {
				logit -= s.FrequencyPenalty
			}
		}
		logits[token], order[token] = logit, token
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })

	p := make([]float64, len(row))
	if s.Temperature == 0 {
		p[order[0]] = 1
		return p
	}
	// keep leaves the softmax of the first count tokens, and of those tied with the last.
	keep := func(count int) {
		total := 0.0
		for token, logit := range logits {
			if p[token] = 0; logit >= logits[order[count-1]] {
				p[token] = math.Exp((logit - logits[order[0]]) / s.Temperature)
			}
			total += p[token]
		}
		for token := range p {
			p[token] /= total
		}
	}
	keep(min(cmp.Or(s.TopK, len(row)), len(row)))
	if s.TopP > 0 && s.TopP < 1 {
		count := 0
		for share := 0.0; share < s.TopP; count++ {
			share += p[order[count]]
		}
		keep(count)
	}
	count := 0
	for count < len(row) && p[order[count]] > 0 && p[order[count]] >= s.MinP*p[order[0]] {
		count++
	}
	keep(count)
	return p
}

func naiveLogprob(logits []float32, token int) float64 {
	total := 0.0
	for _, logit := range logits {
		total += math.Exp(float64(logit))
	}
	return math.Log(math.Exp(float64(logits[token])) / total)
}
