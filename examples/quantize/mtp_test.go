package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestAQuantizedCopyKeepsItsMTPLayer(t *testing.T) {
	for _, format := range formats {
		dir := quantize(t, fixture.Path("deepseek-mtp"), format)
		if format == quant.FP8 {
			require.Contains(t, fixture.ReadTensors(t, dir), "model.layers.3.mlp.experts.0.up_proj.weight_scale")
		}
		e, err := engine.Open(t.Context(), dir, engine.Options{DraftTokens: 1, Threads: 1})
		require.NoError(t, err)
		require.Contains(t, e.Info().Draft, "mtp: ", format)
		for _, err := range e.GenerateTokens(t.Context(), []int{5}, engine.Request{MaxTokens: 80, IgnoreEnd: true, Sampling: new(speculative.Sampling)}) {
			require.NoError(t, err)
		}
		stats := e.Metrics().Stats
		require.NoError(t, e.Close())
		require.Greater(t, 4*stats.Accepted, stats.Drafted, "%s: a trained layer still guesses well", format)
	}
}
