package engine_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestABlockDraftOpensByItsConfig(t *testing.T) {
	model, drafts := fixture.Path(fixture.BlockTarget), fixture.BlockDrafts(t)
	plain := open(t, model, engine.Options{Draft: engine.DraftNone})
	request := engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: 30, IgnoreEnd: true, Logprobs: true}
	for name, kind := range map[string]string{"trained-dflash": "DFlash draft", "trained-dspark": "DSpark draft", "trained-dflash2": "DFlash 2 draft"} {
		b, prompt := &poisoner{Backend: fixture.CPU(t, cpu.Options{})}, drafts[name].Cases[0].Prompt
		want := succeed(t, plain.GenerateTokens(t.Context(), prompt, request))
		for _, depth := range []int{0, 3} {
			e := open(t, model, engine.Options{Backend: b, Draft: drafts[name].Write(t), DraftTokens: depth})
			require.Contains(t, e.Info().Draft, kind)
			got := succeed(t, e.GenerateTokens(t.Context(), prompt, request))
			if require.Equal(t, want.logprobs, got.logprobs); depth > 0 {
				require.Greater(t, got.summary.Stats.Accepted, 5, name)
			}
			require.NoError(t, e.Close())
			require.Zero(t, b.tensors.Load(), "tensors are left")
		}
	}

	_, err := engine.Open(t.Context(), model, engine.Options{Draft: drafts["zlab-sliding"].Write(t), AttentionFactor: 1.4})
	require.ErrorContains(t, err, "only for a draft that uses YaRN")
}
