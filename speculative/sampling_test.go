package speculative_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// probabilitiesAfter returns the distribution that a verifier sees after prompt and output.
// All of the output but its first token is still a proposal.
func probabilitiesAfter(t *testing.T, logits []float32, s speculative.Sampling, prompt, output []int) (p []float64) {
	opts := drafting(spectest.Script{Texts: [][]int{slices.Concat(prompt, output)}}, len(output))
	round := 0
	opts.Verifier = verifierFunc(func(ctx context.Context, proposal speculative.Proposal, target *speculative.Scores) (_ speculative.Verdict, err error) {
		if round++; round == 2 {
			p, err = target.Probabilities(ctx, len(proposal.Tokens)-1)
		}
		return speculative.Verdict{Path: speculative.Chain(0, len(proposal.Tokens)), Next: output[0]}, err
	})
	run(t, constantTarget(logits), opts, speculative.Request{Prompt: prompt, Sampling: s, MaxTokens: len(output) + 1})
	return p
}

func TestEachSettingHasItsEffect(t *testing.T) {
	// Token 0 is in the prompt, token 1 is in the output twice, and token 4 once.
	const ln2 = math.Ln2
	logits, prompt, output := []float32{2 * ln2, 3 * ln2, ln2, ln2, -ln2}, []int{0}, []int{1, 4, 1}
	for name, test := range map[string]struct {
		settings speculative.Sampling
		weights  []float64
	}{
		"greedy":             {speculative.Sampling{}, []float64{0, 1, 0, 0, 0}},
		"greedy in a tie":    {speculative.Sampling{Bias: map[int]float32{0: banned, 1: banned}}, []float64{0, 0, 1, 0, 0}},
		"none":               {speculative.Sampling{Temperature: 1, TopP: 1, TopK: 9, RepetitionPenalty: 1}, []float64{4, 8, 2, 2, 0.5}},
		"temperature":        {speculative.Sampling{Temperature: 0.5}, []float64{16, 64, 4, 4, 0.25}},
		"a tiny temperature": {speculative.Sampling{Temperature: 1e-310, TopP: 0.9, MinP: 0.1}, []float64{0, 1, 0, 0, 0}},
		"bias":               {speculative.Sampling{Temperature: 1, Bias: map[int]float32{1: banned, 4: ln2}}, []float64{4, 0, 2, 2, 1}},
		"repetition":         {speculative.Sampling{Temperature: 1, RepetitionPenalty: 2}, []float64{2, math.Sqrt(8), 2, 2, 0.25}},
		"presence":           {speculative.Sampling{Temperature: 1, PresencePenalty: ln2}, []float64{4, 4, 2, 2, 0.25}},
		"frequency":          {speculative.Sampling{Temperature: 1, FrequencyPenalty: ln2}, []float64{4, 2, 2, 2, 0.25}},
		"top-k":              {speculative.Sampling{Temperature: 1, TopK: 2}, []float64{4, 8, 0, 0, 0}},
		"top-k in a tie":     {speculative.Sampling{Temperature: 1, TopK: 3}, []float64{4, 8, 2, 2, 0}},
		"top-k past bans":    {speculative.Sampling{Temperature: 1, TopK: 4, Bias: map[int]float32{0: banned, 1: banned}}, []float64{0, 0, 2, 2, 0.5}},
		"top-p":              {speculative.Sampling{Temperature: 1, TopP: 0.6}, []float64{4, 8, 0, 0, 0}},
		"top-p after top-k":  {speculative.Sampling{Temperature: 1, TopK: 2, TopP: 0.6}, []float64{0, 1, 0, 0, 0}},
		"min-p":              {speculative.Sampling{Temperature: 1, MinP: 0.2}, []float64{4, 8, 2, 2, 0}},
		"min-p when cool":    {speculative.Sampling{Temperature: 0.5, MinP: 0.2}, []float64{16, 64, 0, 0, 0}},
	} {
		total := sum(test.weights)
		for i := range test.weights {
			test.weights[i] /= total
		}
		assert.InDeltaSlice(t, test.weights, probabilitiesAfter(t, logits, test.settings, prompt, output), 1e-6, name)
	}
}

func normalLogits(random *rand.Rand, width int, spread float64) []float32 {
	logits := make([]float32, width)
	for i := range logits {
		logits[i] = float32(spread * random.NormFloat64())
	}
	return logits
}

func TestSettingsAgreeWithASortingSampler(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	oneOf := func(values ...float64) float64 { return values[random.IntN(len(values))] }
	for range 300 {
		logits := normalLogits(random, 400, oneOf(0.01, 1, 4, 60))
		for range int(oneOf(0, 300)) {
			logits[random.IntN(400)] = logits[random.IntN(400)] // ties
		}
		s := speculative.Sampling{
			Temperature: oneOf(0, 0.3, 1, 50), TopK: int(oneOf(0, 0, 1, 20, 399)), TopP: oneOf(0, 0, 0.01, 0.5, 0.99), MinP: oneOf(0, 0, 0.001, 0.3, 1),
			RepetitionPenalty: oneOf(0, 0.8, 1.5), PresencePenalty: oneOf(0, -1, 2), FrequencyPenalty: oneOf(0, 0.5), Bias: map[int]float32{5: 1.5, 6: banned},
		}
		prompt, output := random.Perm(400)[:50], slices.Concat(random.Perm(400)[:20], []int{5, 5, 5})
		want, got := naiveProbabilities(logits, s, prompt, output), probabilitiesAfter(t, logits, s, prompt, output)
		for token := range want {
			// The sampler adjusts logits in float32, and a low temperature magnifies that rounding.
			if math.Abs(got[token]-want[token]) > 1e-4*want[token]+1e-300 {
				require.Failf(t, "probabilities differ", "token %d has %v, want %v, with %+v", token, got[token], want[token], s)
			}
		}
	}
}

func TestPicksFollowTheDistribution(t *testing.T) {
	const draws = 30_000
	logits := normalLogits(rand.New(rand.NewPCG(3, 4)), 40, 1.5)
	for _, s := range []speculative.Sampling{{Temperature: 1}, {Temperature: 2, TopP: 0.8, Seed: 9}} {
		counts := make([]float64, len(logits))
		for _, token := range ids(run(t, constantTarget(logits), speculative.Options{}, speculative.Request{Prompt: []int{0}, Sampling: s, MaxTokens: draws})) {
			counts[token]++
		}
		for token, p := range naiveProbabilities(logits, s, nil, nil) {
			assert.InDelta(t, draws*p, counts[token], 4*math.Sqrt(draws*p*(1-p)), "token %d", token)
		}
	}
}

func TestSeedKeysTheOutput(t *testing.T) {
	output := func(seed uint64) []int {
		return ids(run(t, &spectest.Target{}, speculative.Options{},
			speculative.Request{Prompt: []int{1}, MaxTokens: 10, Sampling: speculative.Sampling{Temperature: 1, Seed: seed}}))
	}
	assert.Equal(t, output(1), output(1))
	assert.NotEqual(t, output(1), output(2))
}

func TestLogprobsIgnoreTheSettings(t *testing.T) {
	target := constantTarget([]float32{0, float32(math.Log(4)), 0, float32(math.Log(2))})
	request := speculative.Request{Prompt: []int{0}, MaxTokens: 1, Sampling: speculative.Sampling{Temperature: 0.1, Bias: map[int]float32{2: 50}}}
	first := func() speculative.Token { return run(t, target, speculative.Options{}, request).Tokens()[0] }
	assert.Equal(t, speculative.Token{ID: 2}, first())

	request.Logprobs = true
	assert.InDelta(t, math.Log(1.0/8), first().Logprob, 1e-6)
	assert.Empty(t, first().Top)

	for _, count := range []int{1, 3, 64} {
		request.TopLogprobs = count
		top := first().Top
		require.Len(t, top, min(count, 4))
		for i, candidate := range top {
			assert.Equal(t, []int{1, 3, 0, 2}[i], candidate.ID)
			assert.InDelta(t, math.Log([]float64{4, 2, 1, 1}[i]/8), candidate.Logprob, 1e-6)
		}
	}
}

func TestDrawKeysNoiseAndSettingsByTargetID(t *testing.T) {
	// The draft knows only the tokens that the target can choose, in another order.
	logits, known := []float32{banned, 1, banned, 0.5, 0, banned}, []int{4, 1, 3}
	draft := speculative.DraftFunc(func(_ context.Context, query speculative.Query) (p speculative.Proposal) {
		for range query.Budget {
			token, q, err := query.Sampler.Draw([]float32{0, 1, 0.5}, known, p.Tokens)
			p = speculative.Proposal{Tokens: append(p.Tokens, token), Probabilities: append(p.Probabilities, q), Err: err}
		}
		return p
	})
	request := speculative.Request{Prompt: []int{1}, MaxTokens: 101, Sampling: speculative.Sampling{Temperature: 1, FrequencyPenalty: 0.5, Bias: map[int]float32{4: 2}}}
	for _, verifier := range []speculative.Verifier{speculative.Gumbel{}, speculative.Rejection{}} {
		g := run(t, constantTarget(logits), speculative.Options{Draft: draft, DraftTokens: 3, Verifier: verifier}, request)
		assert.Equal(t, []int{25, 25, 25}, g.Stats().AcceptedAt, "%T", verifier)
	}
}

func TestDrawRefusesBadInput(t *testing.T) {
	var sampler *speculative.Sampler
	draft := speculative.DraftFunc(func(_ context.Context, query speculative.Query) speculative.Proposal {
		sampler = query.Sampler
		return speculative.Proposal{}
	})
	settings := speculative.Sampling{Bias: map[int]float32{2: banned}}
	run(t, constantTarget([]float32{0, 1, 2}), drafting(draft, 1), speculative.Request{Prompt: []int{0}, MaxTokens: 3, Sampling: settings})
	assert.Equal(t, settings, sampler.Settings())
	for name, test := range map[string]struct {
		logits []float32
		ids    []int
		want   error
	}{
		"too few ids":       {[]float32{0, 1}, []int{0}, speculative.ErrInvalid},
		"an unknown id":     {[]float32{0}, []int{3}, speculative.ErrInvalid},
		"NaN":               {[]float32{0, float32(math.NaN())}, nil, speculative.ErrNotFinite},
		"no logits":         {nil, nil, speculative.ErrNotFinite},
		"only banned ids":   {[]float32{0}, []int{2}, nil},
		"NaN in the excess": {[]float32{0, 0, 0, float32(math.NaN())}, nil, nil},
	} {
		_, _, err := sampler.Draw(test.logits, test.ids, nil)
		assert.ErrorIs(t, err, test.want, name)
	}
}

// BenchmarkSampling times a round on a target that costs nothing, with Kimi's vocabulary.
func BenchmarkSampling(b *testing.B) {
	target := constantTarget(normalLogits(rand.New(rand.NewPCG(1, 2)), 163_840, 3))
	for _, test := range []struct {
		name    string
		request speculative.Request
	}{
		{"greedy", speculative.Request{}},
		{"temperature", speculative.Request{Sampling: speculative.Sampling{Temperature: 0.8}}},
		{"top-p", speculative.Request{Sampling: speculative.Sampling{Temperature: 0.8, TopP: 0.9}}},
		{"top-k", speculative.Request{Sampling: speculative.Sampling{Temperature: 0.8, TopK: 50}}},
		{"logprobs", speculative.Request{Logprobs: true}},
	} {
		b.Run(test.name, func(b *testing.B) {
			decoder := newDecoder(b, target, speculative.Options{})
			test.request.Prompt = []int{0}
			g := start(b, decoder, test.request)
			for b.Loop() {
				decoder.Round(b.Context(), g)
			}
			require.NoError(b, g.Err())
		})
	}
}

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}
