package engine_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestADraftIsPackedByItsOwnOption(t *testing.T) {
	const perLayer = 7
	inInt8 := func(opts engine.Options) int {
		s := &spy{Backend: fixture.CPU(t, cpu.Options{})}
		opts.Backend = s
		open(t, fixture.Path("qwen3"), opts)
		return s.packed
	}
	for draft, matrices := range map[string]int{"eagle3-llama": perLayer + 2, "qwen2": 2*perLayer + 1} {
		require.Equal(t, matrices, inInt8(engine.Options{Draft: fixture.Path(draft), Quantize: quant.FP8}))
		require.Equal(t, 8*perLayer+1, inInt8(engine.Options{Draft: fixture.Path(draft), Quantize: quant.Int8, DraftQuantize: quant.None}))
	}
}

func TestDraftingEndsAtTheLimitInTheDraftsConfig(t *testing.T) {
	const limit = 12
	q := query{[]int{5, 6, 7}, engine.Request{MaxTokens: 30, IgnoreEnd: true, Logprobs: true}}
	want := aloneAndCold(t, fixture.Path("llama"), []query{q})[0]
	for _, name := range []string{"eagle31-mla", "qwen2"} {
		dir := fixture.Copy(t, name)
		fixture.EditJSON(t, dir, "config.json", map[string]any{"max_position_embeddings": limit, "rope_parameters": fixture.Absent, "rope_scaling": fixture.Absent})
		got, err := q.run(t, open(t, fixture.Path("llama"), engine.Options{Draft: dir, DraftTokens: 1}))
		require.NoError(t, err, name)
		require.Equal(t, want.logprobs, got.logprobs, name)
		require.Positive(t, got.summary.Stats.Drafted, name)
		require.Less(t, got.summary.Stats.Drafted, limit-len(q.prompt), name)
	}
}
