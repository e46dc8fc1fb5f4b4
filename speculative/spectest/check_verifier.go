package spectest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

const (
	// Three tokens and five positions give 243 outputs, and room for three proposals.
	toyVocabulary, toyLength, toyBudget = 3, 5, 3
	toyOutputs                          = 243
	toyTemperature                      = 3
	toySamples                          = 5000
	// rejectionScore is how many standard deviations count as a fault.
	rejectionScore = 5
)

// CheckVerifier tests that a verifier emits the target's own distribution. It draws thousands of short outputs from a
// small [Target], and compares their counts with the exact probabilities. That detects an error of 0.05 in the chance
// of acceptance. It tries sampled and certain proposals, and trees if the verifier takes them. The seeds are fixed,
// so a verifier that gets its random numbers only from [speculative.Scores] always gets the same result.
func CheckVerifier(ctx context.Context, verifier speculative.Verifier) error {
	if verifier == nil {
		return errors.New("no verifier")
	}
	r := report{ctx: ctx}
	var trees bool
	if !r.run("info", func() error { trees = verifier.Info().Trees; return nil }) {
		return r.err()
	}
	check := func(name string, draft speculative.Draft, sampling speculative.Sampling) {
		r.run(name, func() error { return checkDistribution(ctx, verifier, draft, sampling) })
	}
	warm := speculative.Sampling{Temperature: toyTemperature}
	check("greedy", sampledDraft(false), speculative.Sampling{})
	check("sampled chains", sampledDraft(false), warm)
	check("sampled chains with top-k", sampledDraft(false), speculative.Sampling{Temperature: toyTemperature, TopK: 2})
	check("certain proposals", Random{Vocabulary: toyVocabulary, Branch: true}, warm)
	if trees {
		check("sampled trees", sampledDraft(true), warm)
	}
	return r.err()
}

func toyDraftModel() *Target { return &Target{Vocabulary: toyVocabulary, Blur: 6} }

// sampledDraft draws a chain from the toy draft model. With branch, the last token
// is instead a second child of the root.
func sampledDraft(branch bool) speculative.DraftFunc {
	model := toyDraftModel()
	return func(_ context.Context, query speculative.Query) speculative.Proposal {
		p := speculative.Proposal{Parents: speculative.Chain(speculative.Root, query.Budget)}
		for node := range query.Budget {
			path := p.Tokens
			if branch && node == query.Budget-1 {
				path, p.Parents[node] = nil, speculative.Root
			}
			token, q, err := query.Sampler.Draw(model.Logits(slices.Concat(query.Tokens, path)), nil, path)
			if err != nil {
				return speculative.Proposal{Err: err}
			}
			p.Tokens, p.Probabilities = append(p.Tokens, token), append(p.Probabilities, q)
		}
		return p
	}
}

func checkDistribution(ctx context.Context, verifier speculative.Verifier, draft speculative.Draft, sampling speculative.Sampling) error {
	target, prompt := &Target{Vocabulary: toyVocabulary}, []int{0}
	decoder, err := speculative.NewDecoder(target, speculative.Options{Draft: draft, Verifier: verifier, DraftTokens: toyBudget})
	if err != nil {
		return err
	}
	samples := toySamples
	if sampling.Temperature == 0 {
		samples = 20
	}
	// An output's index has its tokens as digits, the first one highest.
	expected, counts := expectedCounts(target, prompt, sampling, float64(samples), toyLength), make([]float64, toyOutputs)
	for seed := range samples {
		sampling.Seed = uint64(seed)
		g, err := decoder.Start(ctx, speculative.Request{Prompt: prompt, Sampling: sampling, MaxTokens: toyLength})
		if err != nil {
			return err
		}
		index := 0
		for token, err := range g.All(ctx) {
			if err != nil {
				return err
			}
			index = index*toyVocabulary + token.ID
		}
		if counts[index]++; expected[index] == 0 {
			return fmt.Errorf("seed %d gave an output that the target cannot", seed)
		}
	}
	drafted := expectedCounts(toyDraftModel(), prompt, speculative.Sampling{Temperature: toyTemperature}, float64(samples), toyLength)
	if score := leanScore(counts, expected, drafted); sampling.Temperature > 0 && math.Abs(score) > rejectionScore {
		return fmt.Errorf("outputs lean towards the draft's distribution by %.1f standard deviations", score)
	}
	// A bias in one position stands out more among the few counts of short prefixes.
	for length := toyLength; length > 0; length-- {
		if score := chiSquaredScore(counts, expected); score > rejectionScore {
			return fmt.Errorf("the first %d tokens are %.1f standard deviations from the target's distribution", length, score)
		}
		counts, expected = dropLastToken(counts), dropLastToken(expected)
	}
	return nil
}

// expectedCounts shares total out among the continuations of text that have the given length.
func expectedCounts(target *Target, text []int, sampling speculative.Sampling, total float64, length int) []float64 {
	if length == 0 {
		return []float64{total}
	}
	logits := target.Logits(text)
	weights, sum := make([]float64, len(logits)), 0.0
	for token, logit := range logits {
		switch {
		case sampling.Temperature == 0 && logit == slices.Max(logits):
			weights[token] = 1
		case sampling.Temperature > 0 && (sampling.TopK == 0 || logit >= slices.Sorted(slices.Values(logits))[len(logits)-sampling.TopK]):
			weights[token] = math.Exp(float64(logit) / sampling.Temperature)
		}
		sum += weights[token]
	}
	var counts []float64
	for token, weight := range weights {
		counts = append(counts, expectedCounts(target, append(slices.Clip(text), token), sampling, total*weight/sum, length-1)...)
	}
	return counts
}

func dropLastToken(counts []float64) []float64 {
	shorter := make([]float64, len(counts)/toyVocabulary)
	for i, count := range counts {
		shorter[i/toyVocabulary] += count
	}
	return shorter
}

// leanScore returns, as a standard normal score, how far counts lean from expected
// towards other. It sees a far smaller bias in that one direction than chi-squared.
func leanScore(counts, expected, other []float64) float64 {
	var total, excess, sum, squares float64
	for i, want := range expected {
		if want > 0 {
			lean := math.Log(other[i] / want)
			total, excess = total+want, excess+(counts[i]-want)*lean
			sum, squares = sum+want*lean, squares+want*lean*lean
		}
	}
	return excess / math.Sqrt(squares-sum*sum/total)
}

// chiSquaredScore returns Pearson's statistic as a standard normal score, by the
// Wilson–Hilferty transform. Neighbours are pooled until they expect 10.
func chiSquaredScore(counts, expected []float64) float64 {
	var statistic, count, want float64
	freedom := -1.0
	for i := range counts {
		if count, want = count+counts[i], want+expected[i]; want >= 10 {
			statistic += (count - want) * (count - want) / want
			freedom, count, want = freedom+1, 0, 0
		}
	}
	if freedom < 1 {
		return 0
	}
	variance := 2 / (9 * freedom)
	return (math.Cbrt(statistic/freedom) - 1 + variance) / math.Sqrt(variance)
}
