package target_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/target"
)

func TestOverridesMatchTheCheckpointsWholeNames(t *testing.T) {
	dir := fixture.Copy(t, "kimi-mxfp4")
	editQuantization(t, dir, func(config map[string]any) {
		attention := config["layer_quant_config"].(map[string]any)["*self_attn*"]
		config["layer_quant_config"] = map[string]any{"language_model.model.layers.*.self_attn.*": attention}
	})
	requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, "kimi-mxfp4")[0], tolerance)
}

func TestMisshapenVectorsAreNamed(t *testing.T) {
	for _, name := range []string{kimiLayer + "input_layernorm.weight", kimiLayer + "mlp.gate.e_score_correction_bias"} {
		require.ErrorContains(t, openError(t, edited(t, "kimi", reshaped(name, 5))), name+" has shape [5]")
	}
}
