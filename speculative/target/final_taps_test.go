package target_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

func TestFinalTapsMatchTransformers(t *testing.T) {
	opts := target.Options{CacheType: quant.F32}
	m := open(t, fixture.Path("deepseek"), opts)
	_, head := m.Tables()
	weights, err := head.Floats()
	require.NoError(t, err)

	// Without its last layer, a model ends with what the oracle has as that layer's input.
	dir := edited(t, "deepseek", func(ts fixture.Tensors) {
		for name := range ts {
			if strings.HasPrefix(name, "model.layers.2.") {
				delete(ts, name)
			}
		}
	})
	fixture.EditJSON(t, dir, "config.json", map[string]any{"num_hidden_layers": 2})
	shorter := open(t, dir, opts)

	for _, want := range oracleCases(t, "deepseek") {
		result := forwardPrompt(t, shorter, want.Prompt, []int{2, 1})
		require.InDeltaSlice(t, append(want.Hidden["2"], want.Hidden["1"]...), lastRow(t, result.Hidden), tolerance)

		normed := lastRow(t, forwardPrompt(t, m, want.Prompt, []int{speculative.NormedTap}).Hidden)
		logits := make([]float32, head.Rows)
		for i, weight := range weights {
			logits[i/head.Cols] += weight * normed[i%head.Cols]
		}
		require.InDeltaSlice(t, want.LastLogits, logits, tolerance)
	}
}
