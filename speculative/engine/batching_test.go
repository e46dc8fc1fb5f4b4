package engine_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

type query struct {
	prompt []int
	engine.Request
}

func (q query) run(t *testing.T, e *engine.Engine) (reply, error) {
	return collect(t, e.GenerateTokens(t.Context(), q.prompt, q.Request))
}

func randomTokens(random *rand.Rand, count int) []int {
	tokens := make([]int, count)
	for i := range tokens {
		tokens[i] = 3 + random.IntN(200)
	}
	return tokens
}

// mixedQueries begin with parts of three texts, and end in their own ways.
func mixedQueries(count, mostShared, mostOutput int) (queries []query) {
	random := rand.New(rand.NewPCG(1, 2))
	texts := [][]int{randomTokens(random, mostShared), randomTokens(random, mostShared), randomTokens(random, mostShared)}
	for i := range count {
		sampling := []speculative.Sampling{{}, {Temperature: 0.7, TopP: 0.9}, {Temperature: 1.2, TopK: 20}, {Temperature: 1, RepetitionPenalty: 1.2}}[i%4]
		sampling.Seed = uint64(i)
		queries = append(queries, query{
			slices.Concat(texts[i%3][:1+random.IntN(mostShared)], randomTokens(random, random.IntN(12))),
			engine.Request{Sampling: &sampling, MaxTokens: 1 + random.IntN(mostOutput), IgnoreEnd: true, Logprobs: true, NoDraft: i%7 == 0},
		})
	}
	return queries
}

// aloneAndCold returns each query's answer without a draft, a batch or a cache.
func aloneAndCold(t *testing.T, model string, queries []query) (want []reply) {
	e := open(t, model, engine.Options{Draft: engine.DraftNone, NoPrefixReuse: true})
	for _, q := range queries {
		r, err := q.run(t, e)
		require.NoError(t, err)
		require.Zero(t, r.summary.Stats.Reused)
		want = append(want, r)
	}
	return want
}

func requireExactTogether(t *testing.T, e *engine.Engine, queries []query, want []reply) {
	var callers sync.WaitGroup
	for i, q := range queries {
		callers.Go(func() {
			got, err := q.run(t, e)
			assert.NoError(t, err)
			assert.Equal(t, want[i].tokens, got.tokens, "request %d", i)
			assert.Equal(t, want[i].logprobs, got.logprobs, "request %d", i)
		})
	}
	callers.Wait()
}

// tokenBytes finds what a token takes in the caches of such an engine.
func tokenBytes(t *testing.T, model string, opts engine.Options) int64 {
	const size = 1 << 34
	opts.CacheSize = size
	return size / int64(open(t, model, opts).Metrics().CacheTokens)
}

func TestConcurrentRequestsKeepTheirBits(t *testing.T) {
	queries := mixedQueries(32, 130, 40)
	for model, drafts := range map[string][]string{"llama": {"eagle31-mla", "llama"}, "kimi-int4": {"kimi-eagle31"}} {
		want := aloneAndCold(t, fixture.Path(model), queries)
		for _, draft := range drafts {
			t.Run(model+"/"+draft, func(t *testing.T) {
				e := open(t, fixture.Path(model), engine.Options{Draft: fixture.Path(draft), DraftTokens: 3, PrefillChunk: 50})
				requireExactTogether(t, e, queries, want)
				cold := e.Metrics().Stats
				requireExactTogether(t, e, queries, want)
				require.Positive(t, cold.Drafted)
				require.Greater(t, e.Metrics().Stats.Reused-cold.Reused, max(cold.Reused, 1000))
			})
		}
	}
}

func TestASmallCachePausesRequestsAndChangesNothing(t *testing.T) {
	model, queries := fixture.Path("llama"), mixedQueries(4, 20, 1)
	opts := engine.Options{Draft: fixture.Path("eagle31-mla"), DraftTokens: 2}
	for i := range queries {
		queries[i].MaxTokens = 400
	}
	want := aloneAndCold(t, model, queries)
	opts.CacheSize = 22 * backend.PageSize * tokenBytes(t, model, opts)
	e := open(t, model, opts)
	requireExactTogether(t, e, queries, want)
	require.Positive(t, e.Metrics().Paused)
}

func TestPrefixReuse(t *testing.T) {
	text := randomTokens(rand.New(rand.NewPCG(3, 4)), 100)
	changed := func(at int) []int { return slices.Replace(slices.Clone(text), at, at+1, 2) }
	for draft, afterChangeAt64 := range map[string]int{engine.DraftNone: 64, fixture.Path("llama"): 64, fixture.Path("eagle31-mla"): 32} {
		opts := engine.Options{Draft: draft}
		if draft != engine.DraftNone {
			opts.DraftTokens = 2
		}
		e := open(t, fixture.Path("llama"), opts)
		run := func(prompt []int, key string) reply {
			return succeed(t, e.GenerateTokens(t.Context(), prompt, engine.Request{MaxTokens: 70, IgnoreEnd: true, CacheKey: key}))
		}
		reused := func(prompt []int, key string) int { return run(prompt, key).summary.Stats.Reused }
		cold, warm := run(text, "a"), run(text, "a")
		require.Equal(t, []int{0, 96}, []int{cold.summary.Stats.Reused, warm.summary.Stats.Reused})
		require.Equal(t, cold.summary.Stats.AcceptedAt, warm.summary.Stats.AcceptedAt)
		require.Zero(t, reused(text, "b"))
		require.Zero(t, reused(text, ""))
		require.Zero(t, reused(changed(0), "a"))
		require.Equal(t, 64, reused(text[:96], "a"), "the last token must run")
		require.Equal(t, afterChangeAt64, reused(changed(64), "a"), "a head's row also depends on the next token")
		require.Equal(t, 160, reused(slices.Concat(text, cold.tokens, []int{5}), "a"), "the answer is part of the next turn")
	}
}

func TestIdlePrefixesMakeWayOldestFirst(t *testing.T) {
	random, model, opts := rand.New(rand.NewPCG(5, 6)), fixture.Path("llama"), engine.Options{Draft: engine.DraftNone}
	opts.CacheSize = 8 * backend.PageSize * tokenBytes(t, model, opts)
	e := open(t, model, opts)
	reused := func(prompt []int) int {
		return succeed(t, e.GenerateTokens(t.Context(), prompt, engine.Request{MaxTokens: 1})).summary.Stats.Reused
	}
	a, b, c := randomTokens(random, 97), randomTokens(random, 97), randomTokens(random, 97)
	require.Equal(t, []int{0, 0, 96, 0, 96, 32}, []int{reused(a), reused(b), reused(a), reused(c), reused(a), reused(b)})
}

func TestEqualPromptsAtOnceRunOnce(t *testing.T) {
	const choices = 6
	q := query{randomTokens(rand.New(rand.NewPCG(7, 8)), 200), engine.Request{MaxTokens: 4, IgnoreEnd: true, Logprobs: true}}
	want := aloneAndCold(t, fixture.Path("llama"), []query{q})
	e := open(t, fixture.Path("llama"), engine.Options{PrefillChunk: 16})
	requireExactTogether(t, e, slices.Repeat([]query{q}, choices), slices.Repeat(want, choices))
	require.Equal(t, (choices-1)*192, e.Metrics().Stats.Reused)
}
