package speculative_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// failure returns the error of a short generation, from wherever it comes.
func failure(t *testing.T, target speculative.Target, opts speculative.Options) error {
	g, err := newDecoder(t, target, opts).Start(t.Context(), shortRequest(10))
	if err != nil {
		return err
	}
	for _, err := range g.All(t.Context()) {
		if err != nil {
			return err
		}
	}
	return nil
}

// requireFailsAlone runs two requests, of which only the first must fail.
func requireFailsAlone(t *testing.T, target *hookedTarget, draft *hookedDraft, verifier speculative.Verifier, want error) {
	t.Helper()
	requests := []speculative.Request{shortRequest(10), {Prompt: []int{4}, MaxTokens: 10}}
	script := rightDraft(t, requests...)
	draft.Draft = script
	both := runBatch(t, target, speculative.Options{Draft: draft, DraftTokens: 2, Verifier: verifier}, requests...)
	require.ErrorIs(t, both[0].Err(), want)
	assert.Empty(t, both[0].FinishReason())
	assert.Equal(t, script.Texts[0][3:4], ids(both[0]))
	require.NoError(t, both[1].Err())
	assert.Equal(t, script.Texts[1][1:11], ids(both[1]))
	assert.Zero(t, target.OpenSequences()+draft.open)
}

// spoilFirst changes the first of two results, in a pass with proposals.
func spoilFirst(spoil func(*speculative.Result)) *hookedTarget {
	return &hookedTarget{after: func(steps []speculative.Step, results []speculative.Result) {
		if len(steps) == 2 && steps[0].Outputs > 1 {
			spoil(&results[0])
		}
	}}
}

func TestBadLogitsFailOneRequest(t *testing.T) {
	for name, spoil := range map[string]func(row []float32){
		"NaN first":  func(row []float32) { row[0] = float32(math.NaN()) },
		"NaN last":   func(row []float32) { row[99] = float32(math.NaN()) },
		"infinity":   func(row []float32) { row[50] = float32(math.Inf(1)) },
		"all banned": func(row []float32) { copy(row, slices.Repeat([]float32{banned}, 100)) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, verifier := range []speculative.Verifier{speculative.Gumbel{}, speculative.Rejection{}, speculative.Block{}} {
				target := spoilFirst(func(r *speculative.Result) { spoil(r.Logits.(speculative.HostRows).Values) })
				requireFailsAlone(t, target, &hookedDraft{}, verifier, speculative.ErrNotFinite)
			}
		})
	}
}

func TestNaNAfterARejectedTokenIsHarmless(t *testing.T) {
	script := rightDraft(t, shortRequest(0))
	script.Spoil = func(int) bool { return true }
	for _, verifier := range []speculative.Verifier{speculative.Gumbel{}, speculative.Rejection{}, speculative.Block{}} {
		target := &hookedTarget{after: func(_ []speculative.Step, results []speculative.Result) {
			rows := results[0].Logits.(speculative.HostRows).Values
			for i := 100; i < len(rows); i++ {
				rows[i] = float32(math.NaN())
			}
		}}
		assert.Equal(t, script.Texts[0][3:13], ids(run(t, target, speculative.Options{Draft: script, DraftTokens: 3, Verifier: verifier}, shortRequest(10))))
	}
}

func TestBadResultsFailOneRequest(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(*speculative.Result)
		want  error
	}{
		"an error":         {func(r *speculative.Result) { r.Err = errBroken }, errBroken},
		"no logits":        {func(r *speculative.Result) { r.Logits = nil }, speculative.ErrInvalid},
		"too few rows":     {func(r *speculative.Result) { r.Logits = speculative.HostRows{Values: make([]float32, 100), Cols: 100} }, speculative.ErrInvalid},
		"narrow rows":      {func(r *speculative.Result) { r.Logits = speculative.HostRows{Values: make([]float32, 3), Cols: 1} }, speculative.ErrInvalid},
		"no hidden states": {func(r *speculative.Result) { r.Hidden = nil }, speculative.ErrInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			requireFailsAlone(t, spoilFirst(test.spoil), &hookedDraft{info: speculative.DraftInfo{Taps: []int{1}, HiddenSize: 8}}, nil, test.want)
		})
	}
}

func TestBadProposalsFailOneRequest(t *testing.T) {
	type proposal = speculative.Proposal
	drawn := func(start ...float64) proposal {
		return proposal{Tokens: []int{0}, Probabilities: [][]float64{append(start, make([]float64, 100-len(start))...)}}
	}
	for name, bad := range map[string]proposal{
		"an error":                 {Err: speculative.ErrInvalid},
		"over budget":              {Tokens: []int{1, 2, 3}},
		"an unknown token":         {Tokens: []int{100}},
		"a negative token":         {Tokens: []int{-1}},
		"too few parents":          {Tokens: []int{1, 2}, Parents: []int{-1}},
		"a later parent":           {Tokens: []int{1, 2}, Parents: []int{1, -1}},
		"a parent above the root":  {Tokens: []int{1}, Parents: []int{-2}},
		"too few distributions":    {Tokens: []int{1, 2}, Probabilities: [][]float64{nil}},
		"a narrow distribution":    {Tokens: []int{0}, Probabilities: [][]float64{{1}}},
		"an impossible token":      drawn(0, 1),
		"weights that sum to half": drawn(0.25, 0.25),
		"a negative probability":   drawn(1.5, -0.5),
		"NaN for another token":    drawn(1, math.NaN()),
	} {
		t.Run(name, func(t *testing.T) {
			draft := &hookedDraft{after: func(proposals []proposal) {
				if len(proposals) == 2 {
					proposals[0] = bad
				}
			}}
			requireFailsAlone(t, &hookedTarget{}, draft, speculative.Rejection{}, speculative.ErrInvalid)
		})
	}
	tree := speculative.DraftFunc(func(context.Context, speculative.Query) proposal {
		return proposal{Tokens: []int{1, 2}, Parents: []int{-1, -1}}
	})
	assert.ErrorContains(t, failure(t, &spectest.Target{}, speculative.Options{Draft: tree, DraftTokens: 2, Verifier: speculative.Block{}}), "only a chain")
}

func TestBrokenTargetsAndDrafts(t *testing.T) {
	for _, test := range []struct {
		target hookedTarget
		draft  hookedDraft
		want   string
	}{
		{target: hookedTarget{breaks: "Open"}, want: "broken"},
		{target: hookedTarget{breaks: "Commit"}, want: "broken"},
		{target: hookedTarget{breaks: "Close"}, want: "broken"},
		{target: hookedTarget{breaks: "nil sequence"}, want: "the target opened no sequence"},
		{target: hookedTarget{breaks: "reuse"}, want: "the target reused 3 tokens with a limit of 2"},
		{target: hookedTarget{breaks: "results"}, want: "0 results for 1 steps"},
		{draft: hookedDraft{breaks: "Open"}, want: "draft failed: broken"},
		{draft: hookedDraft{breaks: "Observe"}, want: "draft failed: broken"},
		{draft: hookedDraft{breaks: "Close"}, want: "broken"},
		{draft: hookedDraft{breaks: "nil sequence"}, want: "the draft opened no sequence"},
		{draft: hookedDraft{keeps: func(limit int) int { return limit + 1 }}, want: "the draft reused 1 tokens with a limit of 0"},
		{draft: hookedDraft{breaks: "proposals"}, want: "0 proposals for 1 queries"},
	} {
		test.draft.Draft = spectest.Random{Vocabulary: 100}
		assert.ErrorContains(t, failure(t, &test.target, drafting(&test.draft, 2)), test.want)
		assert.Zero(t, test.target.OpenSequences()+test.draft.open, test.want)
	}
}

func TestBrokenVerifiers(t *testing.T) {
	for name, test := range map[string]struct {
		verdict speculative.Verdict
		node    int
	}{
		"a path that skips":      {verdict: speculative.Verdict{Path: []int{1}}},
		"a path too long":        {verdict: speculative.Verdict{Path: []int{0, 1, 2}}},
		"an unknown token":       {verdict: speculative.Verdict{Next: 100}},
		"a negative token":       {verdict: speculative.Verdict{Next: -1}},
		"a node that is missing": {node: 2},
		"a node above the root":  {node: -2},
	} {
		target, opts := &spectest.Target{}, drafting(spectest.Random{Vocabulary: 100}, 2)
		opts.Verifier = verifierFunc(func(ctx context.Context, p speculative.Proposal, scores *speculative.Scores) (speculative.Verdict, error) {
			if len(p.Tokens) < 2 {
				return speculative.Verdict{}, nil
			}
			_, err := scores.Pick(ctx, test.node)
			return test.verdict, err
		})
		assert.ErrorIs(t, failure(t, target, opts), speculative.ErrInvalid, name)
		assert.Zero(t, target.OpenSequences(), name)
	}
}

func TestRoundRefusesAnotherDecodersGeneration(t *testing.T) {
	target := &spectest.Target{}
	g := start(t, newDecoder(t, target, speculative.Options{}), shortRequest(1))
	newDecoder(t, target, speculative.Options{}).Round(t.Context(), g)
	assert.ErrorIs(t, g.Err(), speculative.ErrInvalid)
	assert.Zero(t, target.OpenSequences())
}

func TestNewDecoderRefusesBadOptions(t *testing.T) {
	needs := func(info speculative.DraftInfo) speculative.Options { return drafting(&hookedDraft{info: info}, 1) }
	fake := &spectest.Target{}
	for _, test := range []struct {
		target speculative.Target
		opts   speculative.Options
		kind   error
		want   string
	}{
		{nil, speculative.Options{}, speculative.ErrInvalid, "no target"},
		{speculative.SessionTarget{}, speculative.Options{}, speculative.ErrInvalid, "a vocabulary of 0"},
		{fake, drafting(nil, 1), speculative.ErrInvalid, "no draft"},
		{fake, drafting(spectest.Script{}, -1), speculative.ErrInvalid, "draft tokens is -1"},
		{fake, drafting(spectest.Script{}, 65), speculative.ErrInvalid, "draft tokens is 65"},
		{fake, speculative.Options{MaxContext: 513}, speculative.ErrInvalid, "max context is 513"},
		{fake, speculative.Options{PrefillChunk: -1}, speculative.ErrInvalid, "prefill chunk"},
		{fake, needs(speculative.DraftInfo{Vocabulary: 99}), speculative.ErrMismatch, "vocabulary of 99"},
		{fake, needs(speculative.DraftInfo{Taps: []int{1}, HiddenSize: 9}), speculative.ErrMismatch, "hidden size of 9"},
		{fake, needs(speculative.DraftInfo{Taps: []int{4}, HiddenSize: 8}), speculative.ErrMismatch, "layer 4"},
		{constantTarget([]float32{0}), needs(speculative.DraftInfo{Taps: []int{0}, HiddenSize: 8}), speculative.ErrMismatch, "returns none"},
	} {
		_, err := speculative.NewDecoder(test.target, test.opts)
		assert.ErrorIs(t, err, test.kind, test.want)
		assert.ErrorContains(t, err, test.want)
	}
}

func TestStartRefusesBadRequests(t *testing.T) {
	target := &spectest.Target{Vocabulary: 2, MaxContext: 8}
	decoder := newDecoder(t, target, speculative.Options{})
	sampling := func(s speculative.Sampling) speculative.Request {
		return speculative.Request{Prompt: []int{0}, Sampling: s}
	}
	for want, request := range map[string]speculative.Request{
		"prompt is empty":    {},
		"prompt token 2":     {Prompt: []int{2}},
		"max tokens":         {Prompt: []int{0}, MaxTokens: -1},
		"top logprobs":       {Prompt: []int{0}, TopLogprobs: 65},
		"temperature is -1":  sampling(speculative.Sampling{Temperature: -1}),
		"temperature is NaN": sampling(speculative.Sampling{Temperature: math.NaN()}),
		"top-k":              sampling(speculative.Sampling{TopK: -1}),
		"top-p":              sampling(speculative.Sampling{TopP: 1.5}),
		"min-p":              sampling(speculative.Sampling{MinP: -0.1}),
		"repetition penalty": sampling(speculative.Sampling{RepetitionPenalty: -1}),
		"presence penalty":   sampling(speculative.Sampling{PresencePenalty: math.Inf(1)}),
		"frequency penalty":  sampling(speculative.Sampling{FrequencyPenalty: math.NaN()}),
		"biased token 5":     sampling(speculative.Sampling{Bias: map[int]float32{5: 1}}),
		"bias of token 1":    sampling(speculative.Sampling{Bias: map[int]float32{1: -banned}}),
		"bans every token":   sampling(speculative.Sampling{Bias: map[int]float32{0: banned, 1: banned}}),
	} {
		_, err := decoder.Start(t.Context(), request)
		assert.ErrorIs(t, err, speculative.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	_, err := decoder.Start(t.Context(), speculative.Request{Prompt: make([]int, 8)})
	assert.ErrorIs(t, err, speculative.ErrContextLength)
	assert.Zero(t, target.OpenSequences())
}
