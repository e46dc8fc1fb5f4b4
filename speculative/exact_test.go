package speculative_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

var banned = float32(math.Inf(-1))

var samplings = []speculative.Sampling{
	{},
	{RepetitionPenalty: 1.3, PresencePenalty: 0.4, FrequencyPenalty: 0.2, Bias: map[int]float32{3: 5, 4: banned}},
	{Temperature: 1, Seed: 1},
	{Temperature: 0.7, TopK: 10, Seed: 2},
	{Temperature: 1.4, TopP: 0.6, Seed: 3},
	{Temperature: 1, MinP: 0.3, Seed: 4},
	{Temperature: 0.9, TopK: 30, TopP: 0.9, MinP: 0.05, RepetitionPenalty: 1.2, FrequencyPenalty: 0.5, Bias: map[int]float32{7: 6}, Seed: 5},
}

func mixedRequests() []speculative.Request {
	var requests []speculative.Request
	for i, sampling := range samplings {
		requests = append(requests, speculative.Request{Prompt: speculative.Chain(i, 1+3*i), Sampling: sampling, MaxTokens: 48 - i, TopLogprobs: 2})
	}
	return requests
}

// blurredDraft draws from a model that resembles the default target.
func blurredDraft(blur float32) speculative.DraftFunc {
	model := &spectest.Target{Blur: blur}
	return func(_ context.Context, query speculative.Query) (p speculative.Proposal) {
		for range query.Budget {
			token, q, err := query.Sampler.Draw(model.Logits(slices.Concat(query.Tokens, p.Tokens)), nil, p.Tokens)
			if err != nil {
				return speculative.Proposal{Err: err}
			}
			p.Tokens, p.Probabilities = append(p.Tokens, token), append(p.Probabilities, q)
		}
		return p
	}
}

func withoutDraftedMarks(g *speculative.Generation) []speculative.Token {
	tokens := slices.Clone(g.Tokens())
	for i := range tokens {
		tokens[i].Drafted = false
	}
	return tokens
}

func TestOutputIsTheSameBitsWithAnyDraft(t *testing.T) {
	requests := mixedRequests()
	var want [][]speculative.Token
	for _, request := range requests {
		want = append(want, run(t, &spectest.Target{}, speculative.Options{}, request).Tokens())
	}
	texts, often := rightDraft(t, requests...).Texts, func(position int) bool { return position%5 < 2 }
	for name, test := range map[string]struct {
		draft   speculative.Draft
		accepts bool
	}{
		"right":        {spectest.Script{Texts: texts}, true},
		"wrong":        {spectest.Script{Texts: texts, Spoil: func(int) bool { return true }}, false},
		"partly right": {spectest.Script{Texts: texts, Spoil: often}, true},
		"tree":         {spectest.Script{Texts: texts, Spoil: often, Branch: true}, true},
		"random":       {spectest.Random{Vocabulary: 100}, true},
		"random tree":  {spectest.Random{Vocabulary: 100, Branch: true}, true},
		"sampled":      {blurredDraft(0.3), true},
	} {
		t.Run(name, func(t *testing.T) {
			var total speculative.Stats
			for _, shape := range []struct{ depth, chunk, batch int }{{0, 0, 1}, {0, 4, 3}, {1, 1, 7}, {3, 0, 1}, {4, 5, 7}, {9, 2, 2}, {64, 0, 4}} {
				target, opts, next := &spectest.Target{}, drafting(test.draft, shape.depth), 0
				opts.PrefillChunk = shape.chunk
				for batch := range slices.Chunk(requests, shape.batch) {
					for _, g := range runBatch(t, target, opts, batch...) {
						require.NoError(t, g.Err())
						require.Equal(t, want[next], withoutDraftedMarks(g), "request %d, %+v", next, shape)
						total.Add(g.Stats())
						next++
					}
				}
				assert.Zero(t, target.OpenSequences())
			}
			assert.Positive(t, total.Drafted)
			assert.Equal(t, test.accepts, total.Accepted > 0)
		})
	}
}

func TestEachTokenFollowsFromItsOwnPrefix(t *testing.T) {
	requests, model := mixedRequests(), &spectest.Target{}
	for _, verifier := range []speculative.Verifier{speculative.Gumbel{}, speculative.Rejection{}, speculative.Block{}} {
		opts := speculative.Options{Draft: blurredDraft(0.3), DraftTokens: 4, Verifier: verifier}
		for i, g := range runBatch(t, &spectest.Target{}, opts, requests...) {
			request, output := requests[i], ids(g)
			require.Len(t, output, request.MaxTokens)
			for n, token := range g.Tokens() {
				logits := model.Logits(slices.Concat(request.Prompt, output[:n]))
				require.Positive(t, naiveProbabilities(logits, request.Sampling, request.Prompt, output[:n])[token.ID], "%T, request %d, token %d", verifier, i, n)
				require.InDelta(t, naiveLogprob(logits, token.ID), token.Logprob, 1e-12)
			}
		}
	}
}

func TestVerifiersAreExactInDistribution(t *testing.T) {
	for _, verifier := range []speculative.Verifier{speculative.Gumbel{}, speculative.Rejection{}, speculative.Block{}} {
		t.Run(fmt.Sprintf("%T", verifier), func(t *testing.T) { assert.NoError(t, spectest.CheckVerifier(t.Context(), verifier)) })
	}
}

// The two-token example of the block verification paper: p = (1/3, 2/3) and
// q = (2/3, 1/3). Of two proposals, token by token accepts 10/9 and a block 11/9.
// Shared noise also agrees with probability 2/3 when there are only two tokens.
func TestVerifiersAcceptAsMuchAsTheyShould(t *testing.T) {
	ln2 := float32(math.Ln2)
	draft := speculative.DraftFunc(func(_ context.Context, query speculative.Query) (p speculative.Proposal) {
		for range query.Budget {
			token, q, err := query.Sampler.Draw([]float32{ln2, 0}, nil, p.Tokens)
			p = speculative.Proposal{Tokens: append(p.Tokens, token), Probabilities: append(p.Probabilities, q), Err: err}
		}
		return p
	})
	for verifier, want := range map[speculative.Verifier]float64{speculative.Gumbel{}: 10.0 / 9, speculative.Rejection{}: 10.0 / 9, speculative.Block{}: 11.0 / 9} {
		g := run(t, constantTarget([]float32{0, ln2}), speculative.Options{Draft: draft, DraftTokens: 2, Verifier: verifier},
			speculative.Request{Prompt: []int{0}, MaxTokens: 20_000, Sampling: speculative.Sampling{Temperature: 1}})
		assert.InDelta(t, 1+want, g.Stats().AccLen(), 0.035, "%T", verifier) // four standard errors
	}
}

func TestTreesAreOfferedOnlyWhereTheyCanBeVerified(t *testing.T) {
	for _, test := range []struct {
		target   speculative.Target
		verifier speculative.Verifier
		want     bool
	}{
		{&spectest.Target{}, speculative.Gumbel{}, true},
		{&spectest.Target{}, speculative.Block{}, false},
		{constantTarget([]float32{0, 1}), speculative.Gumbel{}, false},
	} {
		var offers []bool
		draft := speculative.DraftFunc(func(_ context.Context, query speculative.Query) speculative.Proposal {
			offers = append(offers, query.Trees)
			return speculative.Proposal{}
		})
		run(t, test.target, speculative.Options{Draft: draft, DraftTokens: 2, Verifier: test.verifier}, speculative.Request{Prompt: []int{0}, MaxTokens: 3})
		assert.Equal(t, []bool{test.want}, offers)
	}
}
