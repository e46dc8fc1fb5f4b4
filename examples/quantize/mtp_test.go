package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// mtpAcceptance fails unless the MTP layer is the default draft.
func mtpAcceptance(t *testing.T, dir string) float64 {
	e, err := engine.Open(t.Context(), dir, engine.Options{DraftTokens: 1, Threads: 1})
	require.NoError(t, err)
	defer func() { require.NoError(t, e.Close()) }()
	require.Contains(t, e.Info().Draft, "mtp: ")
	for _, err := range e.GenerateTokens(t.Context(), []int{5}, engine.Request{MaxTokens: 80, IgnoreEnd: true, Sampling: new(speculative.Sampling)}) {
		require.NoError(t, err)
	}
	return float64(e.Metrics().Stats.Accepted) / float64(e.Metrics().Stats.Drafted)
}

func TestAQuantizedCopyKeepsItsMTPLayer(t *testing.T) {
	source := fixture.Path("deepseek-mtp")
	want := mtpAcceptance(t, source)
	for _, format := range formats {
		require.Positive(t, mtpAcceptance(t, quantize(t, source, format)), format)

		// Rounding makes another model of a tiny random one, so acceptance can be compared only if that stays as it is.
		dir := quantize(t, source, format, "-ignore", `layers\.[012]\.`)
		require.Contains(t, fixture.ReadTensors(t, dir), "model.layers.3.mlp.experts.0.up_proj.weight_scale")
		got := mtpAcceptance(t, dir)
		require.InEpsilon(t, want, got, 0.3, format)
	}
}
