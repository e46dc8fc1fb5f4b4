package engine_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestAPageIsReusedOnlyAfterTheTextThatItFollowed(t *testing.T) {
	random, model := rand.New(rand.NewPCG(9, 10)), fixture.Path("llama")
	page := func() []int { return randomTokens(random, backend.PageSize) }
	a, b, c, d := page(), page(), page(), page()
	var queries []query
	for _, pages := range [][][]int{{a, b}, {c, d}, {a, d}, {b, b}} {
		queries = append(queries, query{append(slices.Concat(pages...), 5), engine.Request{MaxTokens: 2, IgnoreEnd: true, Logprobs: true}})
	}
	want, e := aloneAndCold(t, model, queries), open(t, model, engine.Options{Draft: engine.DraftNone})
	for i, reused := range []int{0, 0, backend.PageSize, 0} {
		got, err := queries[i].run(t, e)
		require.NoError(t, err)
		require.Equal(t, want[i].logprobs, got.logprobs)
		require.Equal(t, reused, got.summary.Stats.Reused)
	}
}

type recurrentPoisoner struct {
	backend.Recurrent
	*poisoner
}

func TestNaNInARecurrentStateIsNeverReused(t *testing.T) {
	model, b := fixture.Wide(t, fixture.KimiLinear, fixture.BF16), fixture.CPU(t, cpu.Options{})
	q := query{countingPrompt(100), engine.Request{MaxTokens: 2, IgnoreEnd: true, Logprobs: true}}
	p := &poisoner{Backend: b}
	e := open(t, model, engine.Options{Backend: recurrentPoisoner{b, p}, PrefillChunk: 40})
	p.armed.Store(true)
	_, err := q.run(t, e)
	require.ErrorIs(t, err, speculative.ErrNotFinite)
	requireExactTogether(t, e, []query{q}, aloneAndCold(t, model, []query{q}))
	require.Zero(t, e.Metrics().Stats.Reused)
}
