package draft_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
)

type smallStep struct{ tokens, outputs int }

// A smallModel takes chains only, and logs its passes.
type smallModel struct {
	spectest.Target
	reuses bool
	passes [][]smallStep
	spoil  func([]speculative.Result) []speculative.Result
}

func (s *smallModel) Info() speculative.TargetInfo {
	info := s.Target.Info()
	info.Trees, info.PrefixReuse = false, s.reuses
	return info
}

func (s *smallModel) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	var pass []smallStep
	for _, step := range steps {
		pass = append(pass, smallStep{len(step.Tokens), step.Outputs})
	}
	s.passes = append(s.passes, pass)
	results := s.Target.Forward(ctx, steps)
	if s.spoil != nil && steps[0].Outputs > 0 {
		return s.spoil(results)
	}
	return results
}

func modelDraft(t *testing.T, small speculative.Target, vocabulary int) *draft.Model {
	model, err := draft.NewModel(small, draft.ModelOptions{Vocabulary: vocabulary})
	require.NoError(t, err)
	return model
}

// decodeWithModel runs requests as one batch, at a depth of 3.
func decodeWithModel(t *testing.T, target speculative.Target, opts speculative.Options, requests ...speculative.Request) []*speculative.Generation {
	opts.DraftTokens = 3
	decoder, err := speculative.NewDecoder(target, opts)
	require.NoError(t, err)
	var generations []*speculative.Generation
	for _, request := range requests {
		g, err := decoder.Start(t.Context(), request)
		require.NoError(t, err)
		generations = append(generations, g)
	}
	for slices.ContainsFunc(generations, func(g *speculative.Generation) bool { return !g.Done() }) {
		decoder.Round(t.Context(), generations...)
	}
	return generations
}

func TestModelConforms(t *testing.T) {
	for name, small := range map[string]*smallModel{
		"blurred":          {Target: spectest.Target{Blur: 0.3}},
		"reusing prefixes": {Target: spectest.Target{Blur: 0.3}, reuses: true},
		"fewer tokens":     {Target: spectest.Target{Vocabulary: 40}},
		"more tokens":      {Target: spectest.Target{Vocabulary: 160}},
		"a short context":  {Target: spectest.Target{MaxContext: 32}},
	} {
		assert.NoError(t, spectest.CheckDraft(t.Context(), modelDraft(t, small, 100), &spectest.Target{}), name)
		assert.Zero(t, small.OpenSequences(), name)
	}
}

func TestModelThatIsTheTargetIsAlwaysRight(t *testing.T) {
	sampling := speculative.Sampling{Temperature: 1.5, TopP: 0.9, FrequencyPenalty: 2, Seed: 3}
	for _, verifier := range []speculative.Verifier{speculative.Gumbel{}, speculative.Rejection{}, speculative.Block{}} {
		target := &spectest.Target{}
		for _, g := range decodeWithModel(t, target, speculative.Options{Draft: modelDraft(t, target, 0), Verifier: verifier, PrefillChunk: 2},
			speculative.Request{Prompt: []int{1, 2, 3, 4, 5, 6, 7}, MaxTokens: 41},
			speculative.Request{Prompt: []int{8}, MaxTokens: 41, Sampling: sampling},
		) {
			require.NoError(t, g.Err())
			assert.Equal(t, []int{10, 10, 10}, g.Stats().AcceptedAt, "%T", verifier)
		}
		assert.Zero(t, target.OpenSequences())
	}
}

func TestModelRunsEachTokenOnce(t *testing.T) {
	request := speculative.Request{Prompt: []int{1, 2, 3, 4, 5}, MaxTokens: 9}

	// When all is accepted, the small model lacks its last proposal and the token after.
	small := &smallModel{}
	decodeWithModel(t, &spectest.Target{}, speculative.Options{Draft: modelDraft(t, small, 0), PrefillChunk: 3}, request)
	assert.Equal(t, [][]smallStep{{{6, 1}}, {{1, 1}}, {{1, 1}}, {{2, 1}}, {{1, 1}}, {{1, 1}}}, small.passes)

	// Otherwise it lacks one token. A batch shares each pass while its budgets last.
	small = &smallModel{Target: spectest.Target{Blur: 0.1}}
	request.MaxTokens = 60
	generations := decodeWithModel(t, &spectest.Target{}, speculative.Options{Draft: modelDraft(t, small, 0)},
		request, speculative.Request{Prompt: []int{6}, MaxTokens: 4})
	assert.Equal(t, [][]smallStep{{{6, 1}, {2, 1}}, {{1, 1}, {1, 1}}, {{1, 1}}}, small.passes[:3])
	stats, long := generations[0].Stats(), 0
	require.Greater(t, stats.AcceptedAt[0], stats.AcceptedAt[2], "some rounds should be accepted in part")
	for _, pass := range small.passes[1:] {
		assert.LessOrEqual(t, pass[0].tokens, 2)
		long += pass[0].tokens - 1
	}
	assert.Len(t, small.passes, stats.Drafted)
	assert.LessOrEqual(t, long, stats.AcceptedAt[2])
}

// lateModel is not asked until the text has a given length.
type lateModel struct {
	*draft.Model
	length int
}

func (l lateModel) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	if len(queries[0].Tokens) < l.length {
		return make([]speculative.Proposal, len(queries))
	}
	return l.Model.Propose(ctx, queries)
}

func TestModelCatchesUpInChunks(t *testing.T) {
	small := &smallModel{Target: spectest.Target{MaxContext: 1000}}
	g := decodeWithModel(t, &spectest.Target{MaxContext: 1000}, speculative.Options{Draft: lateModel{modelDraft(t, small, 0), 900}, PrefillChunk: 512},
		speculative.Request{Prompt: make([]int, 300), MaxTokens: 604})[0]
	assert.Equal(t, [][]smallStep{{{256, 0}}, {{256, 0}}, {{256, 0}}, {{132, 1}}, {{1, 1}}, {{1, 1}}}, small.passes)
	assert.Equal(t, 3, g.Stats().Accepted)
}

func TestModelLeavesTheTargetItsPrefix(t *testing.T) {
	for reuses, rerun := range map[bool]smallStep{false: {7, 1}, true: {1, 1}} {
		small, target := &smallModel{reuses: reuses}, &spectest.Target{}
		opts, request := speculative.Options{Draft: modelDraft(t, small, 0)}, speculative.Request{Prompt: []int{1, 2, 3, 4, 5, 6}, MaxTokens: 5}
		decodeWithModel(t, target, opts, request)
		small.passes = nil
		stats := decodeWithModel(t, target, opts, request)[0].Stats()
		assert.Equal(t, 5, stats.Reused)
		assert.Equal(t, 3, stats.Accepted)
		assert.Equal(t, []smallStep{rerun}, small.passes[0])
	}
}

func TestModelRunsNothingUnlessItIsAsked(t *testing.T) {
	small := &smallModel{reuses: true}
	seq, _, err := modelDraft(t, small, 0).Open(t.Context(), speculative.SequenceOptions{Prompt: []int{1, 2, 3}, MaxReused: 1})
	require.NoError(t, err)
	require.NoError(t, seq.Observe(t.Context(), speculative.Observation{Tokens: []int{2, 3}, Prefill: true}))
	require.NoError(t, seq.Observe(t.Context(), speculative.Observation{Tokens: []int{4}}))
	assert.Equal(t, 4, seq.(speculative.LazySequence).Deferred(), "the token that only the target restored counts too")
	require.NoError(t, seq.Close())

	g := decodeWithModel(t, &spectest.Target{}, speculative.Options{Draft: modelDraft(t, small, 0), PrefillChunk: 2},
		speculative.Request{Prompt: []int{1, 2, 3, 4, 5}, Stop: func(speculative.Token) bool { return true }})[0]
	require.Len(t, g.Tokens(), 1)
	assert.Empty(t, small.passes)
	assert.Zero(t, small.OpenSequences())
}

func TestModelSharesAPromptThatItRanLate(t *testing.T) {
	small, target := &smallModel{reuses: true}, &spectest.Target{}
	opts, request := speculative.Options{Draft: modelDraft(t, small, 0)}, speculative.Request{Prompt: []int{1, 2, 3, 4, 5, 6}, MaxTokens: 1}
	decodeWithModel(t, target, opts, request)
	request.MaxTokens = 3
	for range 2 {
		g := decodeWithModel(t, target, opts, request)[0]
		assert.Equal(t, 5, g.Stats().Reused)
		assert.Equal(t, 1, g.Stats().Accepted)
	}
	assert.Equal(t, [][]smallStep{{{6, 1}}, {{1, 1}}, {{1, 1}}, {{1, 1}}}, small.passes)
	assert.Zero(t, small.OpenSequences())
}

func TestModelFaults(t *testing.T) {
	type results = []speculative.Result
	broken := errors.New("broken")
	for name, test := range map[string]struct {
		spoil func(results) results
		want  error
	}{
		"an error":  {func(r results) results { r[0].Err = broken; return r }, broken},
		"no logits": {func(r results) results { r[0].Logits = nil; return r }, speculative.ErrInvalid},
		"no result": {func(results) results { return nil }, speculative.ErrInvalid},
		"NaN": {func(r results) results {
			r[0].Logits.(speculative.HostRows).Values[5] = float32(math.NaN())
			return r
		}, speculative.ErrNotFinite},
	} {
		small := &smallModel{spoil: test.spoil}
		g := decodeWithModel(t, &spectest.Target{}, speculative.Options{Draft: modelDraft(t, small, 0)}, speculative.Request{Prompt: []int{1}})[0]
		assert.ErrorIs(t, g.Err(), test.want, name)
		assert.Zero(t, small.OpenSequences(), name)
	}
}

func TestModelRefusesBadInput(t *testing.T) {
	_, err := draft.NewModel(nil, draft.ModelOptions{})
	assert.ErrorIs(t, err, speculative.ErrInvalid)
	_, err = draft.NewModel(&spectest.Target{}, draft.ModelOptions{Vocabulary: -1})
	assert.ErrorIs(t, err, speculative.ErrInvalid)

	model := modelDraft(t, &spectest.Target{Vocabulary: 90}, 0)
	_, err = speculative.NewDecoder(&spectest.Target{}, speculative.Options{Draft: model})
	assert.ErrorIs(t, err, speculative.ErrMismatch)
	_, _, err = model.Open(t.Context(), speculative.SequenceOptions{MaxReused: 1})
	assert.ErrorIs(t, err, speculative.ErrInvalid)
	assert.ErrorIs(t, model.Propose(t.Context(), []speculative.Query{{Budget: 1}})[0].Err, speculative.ErrInvalid)
}
