package engine_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/internal/testkit/simclock"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/spectest"
)

const fable = "The quick brown fox jumps over the lazy dog, and then it runs far into the woods, where nobody has seen it since."

// silentDraft proposes nothing, so with a fixed depth all proposals are copies, whatever they cost.
var silentDraft = speculative.DraftFunc(func(context.Context, speculative.Query) speculative.Proposal { return speculative.Proposal{} })

func TestAPredictionIsText(t *testing.T) {
	tokenizer := loadTokenizer(t, "smollm2")
	text := encode(t, tokenizer, fable)
	e := reciting(t, tokenizer, text, 0, func(c *engine.Config) { c.Decoder = speculative.Options{Draft: silentDraft, DraftTokens: 8} })
	prompt, err := e.TokenPrompt(text[:1])
	require.NoError(t, err)
	accepted := func(prediction string) int {
		r := succeed(t, prompt.Generate(t.Context(), engine.Request{MaxTokens: len(text) - 1, Prediction: prediction}))
		require.Equal(t, text[1:], r.tokens)
		return r.summary.Stats.Accepted
	}
	assert.Greater(t, accepted(strings.Replace(fable, "lazy", "sleeping", 1)), len(text)/2)
	assert.Zero(t, accepted(""))
	assert.Zero(t, accepted("0123456789"), "the prompt does not keep the last prediction")
	assert.Greater(t, accepted("\xff"+fable+strings.Repeat("é ", 1<<19)), len(text)/2, "what is not text, or is past the limit, is left out")
}

func TestAPredictionNeedsATokenizer(t *testing.T) {
	e, err := engine.New(&spectest.Target{}, engine.Config{})
	require.NoError(t, err)
	require.ErrorIs(t, failure(t, e.GenerateTokens(t.Context(), []int{1}, engine.Request{Prediction: "a"})), engine.ErrNoTokenizer)
}

// The clock stands still here, so rows are free, and a copy is proposed wherever there is one.
func TestAnEngineCopiesEarlierOutputsOnlyWhereItMayReuseAPrefix(t *testing.T) {
	copiesItself := func(opts engine.Options, secondKey string) (copies bool) {
		simclock.Test(t, func(t *testing.T) {
			opts.Threads = 1
			e := open(t, fixture.Path("llama"), opts)
			request := engine.Request{Sampling: &speculative.Sampling{Temperature: 100}, MaxTokens: 60, IgnoreEnd: true}
			first := succeed(t, e.GenerateTokens(t.Context(), []int{1, 3}, request))
			request.CacheKey = secondKey
			second := succeed(t, e.GenerateTokens(t.Context(), []int{1, 3}, request))
			require.Equal(t, first.tokens, second.tokens)
			copies = second.summary.Stats.Accepted > first.summary.Stats.Accepted+20
		})
		return copies
	}
	assert.True(t, copiesItself(engine.Options{}, ""))
	assert.False(t, copiesItself(engine.Options{}, "another"))
	for _, opts := range []engine.Options{{NoOutputHistory: true}, {NoPrefixReuse: true}, {CustomDraft: silentDraft}, {Draft: engine.DraftNone}} {
		assert.False(t, copiesItself(opts, ""), "%+v", opts)
	}
}

type ownerKey struct{}

// An ownedDraft checks that every call for a sequence has the context of the request that opened it.
type ownedDraft struct {
	t       *testing.T
	queries map[any]int
}

type ownedSequence struct {
	t     *testing.T
	owner any
}

func (ownedDraft) Info() speculative.DraftInfo { return speculative.DraftInfo{} }

func (d ownedDraft) Open(ctx context.Context, opts speculative.SequenceOptions) (speculative.DraftSequence, int, error) {
	assert.Equal(d.t, opts.Prompt[0], ctx.Value(ownerKey{}))
	return ownedSequence{d.t, opts.Prompt[0]}, opts.MaxReused, nil
}

func (d ownedDraft) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	for _, query := range queries {
		assert.Equal(d.t, query.Tokens[0], query.Context.Value(ownerKey{}))
		d.queries[query.Tokens[0]]++
	}
	if len(queries) == 1 {
		assert.Equal(d.t, queries[0].Tokens[0], ctx.Value(ownerKey{}))
	} else {
		assert.Nil(d.t, ctx.Value(ownerKey{}))
	}
	return make([]speculative.Proposal, len(queries))
}

func (s ownedSequence) Observe(ctx context.Context, _ speculative.Observation) error {
	assert.Equal(s.t, s.owner, ctx.Value(ownerKey{}))
	return nil
}

func (ownedSequence) Close() error { return nil }

func TestARequestsContextValuesReachItsDraft(t *testing.T) {
	queries := map[any]int{}
	for _, draft := range []speculative.Draft{
		ownedDraft{t, queries},
		speculative.DraftFunc(func(ctx context.Context, query speculative.Query) speculative.Proposal {
			assert.Equal(t, query.Tokens[0], ctx.Value(ownerKey{}))
			queries[query.Tokens[0]]++
			return speculative.Proposal{}
		}),
	} {
		clear(queries)
		e, err := engine.New(&spectest.Target{}, engine.Config{Decoder: speculative.Options{Draft: draft, DraftTokens: 2}})
		require.NoError(t, err)
		var requests sync.WaitGroup
		for owner := range 4 {
			requests.Go(func() {
				_, err := collect(t, e.GenerateTokens(context.WithValue(t.Context(), ownerKey{}, owner), []int{owner}, engine.Request{MaxTokens: 100}))
				assert.NoError(t, err)
			})
		}
		requests.Wait()
		assert.Len(t, queries, 4)
	}
}
