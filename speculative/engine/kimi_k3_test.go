package engine_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestKimiK3KeepsItsBitsWithAnyDraftOrCacheHit(t *testing.T) {
	model, first := fixture.Path("kimi-k3"), countingPrompt(40)
	block := fixture.BlockDrafts(t)["trained-dspark"].Write(t)
	fixture.EditJSON(t, block, "config.json", map[string]any{"num_target_layers": 5})
	for _, layout := range []parallel.Layout{{}, {Tensor: 2, Expert: 2, Pipeline: 2}} {
		b := fixture.ServedGroup(t, parallel.Options{Layout: layout})
		cold := open(t, model, engine.Options{Backend: b, Draft: engine.DraftNone, NoPrefixReuse: true})
		want := succeed(t, cold.GenerateTokens(t.Context(), first, forTokens(44)))
		second := slices.Concat(first, want.tokens, []int{1, 2})
		wantSecond := succeed(t, cold.GenerateTokens(t.Context(), second, forTokens(8)))

		for _, c := range []struct{ draft, stream string }{{fixture.Path("kimi-eagle31"), "attn_res"}, {block, "prefix"}} {
			e := open(t, model, engine.Options{Backend: b, Draft: c.draft, TapStream: c.stream, DraftTokens: 3, PrefillChunk: 24})
			require.Contains(t, e.Info().Draft, c.stream+" stream (as asked)")
			got := succeed(t, e.GenerateTokens(t.Context(), first, forTokens(44)))
			require.Equal(t, want.logprobs, got.logprobs)
			require.Positive(t, got.summary.Stats.Accepted)
			got = succeed(t, e.GenerateTokens(t.Context(), second, forTokens(8)))
			require.Equal(t, wantSecond.logprobs, got.logprobs)
			require.Equal(t, 64, got.summary.Stats.Reused)
		}
	}
}
