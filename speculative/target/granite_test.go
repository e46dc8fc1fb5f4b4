package target_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/target"
)

func TestGraniteOnSeveralRanks(t *testing.T) {
	for _, layout := range []parallel.Layout{{Tensor: 2}, {Tensor: 2, Expert: 2}, {Pipeline: 3}, {Tensor: 4, Expert: 4, Pipeline: 2}} {
		m := open(t, fixture.Path("granite-moe"), target.Options{Backend: fixture.Group(t, parallel.Options{Layout: layout}), CacheType: quant.F32})
		requireOracle(t, m, oracleCases(t, "granite-moe")[1], tolerance)
	}
}

func TestGraniteOpensUnderTransformersNewNames(t *testing.T) {
	rename := strings.NewReplacer("input_linear.weight", "experts.gate_up_proj", "output_linear.weight", "experts.down_proj", "router.layer.", "router.")
	dir := edited(t, "granite-moe", func(ts fixture.Tensors) {
		require.Contains(t, ts, "model.layers.0.block_sparse_moe.input_linear.weight")
		for name, tensor := range maps.Clone(ts) {
			delete(ts, name)
			ts[rename.Replace(name)] = tensor
		}
	})
	requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, "granite-moe")[0], tolerance)
}

func TestGranitesFaultsAreNamed(t *testing.T) {
	for cause, edit := range map[string]map[string]any{
		"logits_scaling must be positive":            {"logits_scaling": 0},
		"(num_experts_per_tok) cannot be chosen":     {"num_experts_per_tok": 5},
		"input_linear.weight has shape [4 64 64], b": {"intermediate_size": 16},
	} {
		dir := fixture.Copy(t, "granite-moe")
		fixture.EditJSON(t, dir, "config.json", edit)
		require.ErrorContains(t, openError(t, dir), cause)
	}
}
