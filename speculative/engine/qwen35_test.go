package engine_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestQwen35DraftsWithItsMTPLayerAndKeepsItsBits(t *testing.T) {
	for _, c := range []struct {
		name, model string
		layout      parallel.Layout
	}{
		{"dense", fixture.Path("qwen3.5"), parallel.Layout{}},
		{"dense", fixture.Path("qwen3.5"), parallel.Layout{Tensor: 2, Pipeline: 2}},
		{"mixture", fixture.Path("qwen3.5-moe"), parallel.Layout{}},
		{"mixture", fixture.Path("qwen3.5-moe"), parallel.Layout{Tensor: 2, Expert: 2}},
		{"FP8", fixture.Wide(t, fixture.Qwen35, fixture.DeepSeekFP8), parallel.Layout{Tensor: 2}},
		{"GPTQ", fixture.Wide(t, fixture.Qwen35, fixture.GPTQ), parallel.Layout{Pipeline: 2}},
	} {
		t.Run(fmt.Sprint(c.name, "/", c.layout), func(t *testing.T) {
			var b backend.Backend
			if c.layout.Ranks() > 1 {
				b = fixture.ServedGroup(t, parallel.Options{Layout: c.layout})
			}
			plain := open(t, c.model, engine.Options{Backend: b, Draft: engine.DraftNone, NoPrefixReuse: true})
			e := open(t, c.model, engine.Options{Backend: b, DraftTokens: 3, PrefillChunk: 24})
			require.Equal(t, "mtp: mtp.layers.0, the model's MTP layer", e.Info().Draft)
			require.Equal(t, e.Info().Draft, newPlan(t, c.model, engine.Options{}, engine.Devices{Layout: c.layout}).Draft)
			for _, name := range e.Info().Skipped {
				require.Contains(t, name, "model.visual.")
			}
			stats := requireKeptBits(t, plain, e)
			require.Positive(t, stats.Accepted)
			require.Equal(t, 32, stats.Reused)
			requireKeptBits(t, plain, open(t, c.model, engine.Options{Backend: b})) // which may propose trees
		})
	}
}
