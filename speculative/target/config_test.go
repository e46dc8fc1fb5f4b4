package target_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/target"
)

// An edit gives transformers' output, unless only its cache would apply a window.
func TestEditedConfigsMeanWhatTheyDoToTransformers(t *testing.T) {
	type editedCase struct {
		oracleCase
		Model          string
		Edit           map[string]any
		Tied, Windowed bool
	}
	for _, c := range fixture.JSON[[]editedCase](t, fixture.Path("config-edits.json")) {
		t.Run(c.Model, func(t *testing.T) {
			t.Log(c.Edit)
			dir := fixture.Copy(t, c.Model)
			for key, value := range c.Edit {
				if value == "<absent>" {
					c.Edit[key] = fixture.Absent
				}
			}
			fixture.EditJSON(t, dir, "config.json", c.Edit)
			if c.Tied {
				fixture.EditTensors(t, dir, removed("language_model.lm_head.weight"))
			}
			if !c.Windowed || (c.Model == "mistral" || strings.HasPrefix(c.Model, "qwen")) && c.Edit["attention_chunk_size"] == nil {
				requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), c.oracleCase, tolerance)
				return
			}
			err := openError(t, dir)
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.Regexp(t, "window of 8 tokens.*(sliding_window|attention_chunk_size)", err.Error())
		})
	}
}

func TestQwensDefaultWindow(t *testing.T) {
	for _, name := range []string{"qwen3", "qwen3-moe"} {
		dir := fixture.Copy(t, name)
		fixture.EditJSON(t, dir, "config.json", map[string]any{
			"use_sliding_window": true, "sliding_window": fixture.Absent, "max_window_layers": 0, "max_position_embeddings": 4097,
		})
		require.InDelta(t, 4096, open(t, dir, target.Options{}).CacheWindow(), 4*backend.PageSize)
	}
}

func TestAWindowThatIsSwitchedOffOpens(t *testing.T) {
	for name, edit := range map[string]map[string]any{
		"llama": {"use_sliding_window": false, "sliding_window": 8},
		"qwen2": {"use_sliding_window": false, "sliding_window": 8, "layer_types": []string{"full_attention", "sliding_attention"}},
	} {
		dir := fixture.Copy(t, name)
		fixture.EditJSON(t, dir, "config.json", edit)
		requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, name)[0], tolerance)
	}
}

func TestKimisLanguageModelMustBeOfItsType(t *testing.T) {
	dir := fixture.Copy(t, "kimi")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"text_config.model_type": "deepseek_v32"})
	require.ErrorContains(t, openError(t, dir), `model_type "deepseek_v32" in text_config`)
}

func TestLayersBetweenMultiplesOfMoELayerFreqMayBeDense(t *testing.T) {
	dir := edited(t, "deepseek", func(ts fixture.Tensors) {
		for name, tensor := range maps.Clone(ts) {
			if strings.HasPrefix(name, "model.layers.1.mlp.") {
				delete(ts, name)
			} else if matrix, isDense := strings.CutPrefix(name, "model.layers.0.mlp."); isDense {
				ts["model.layers.1.mlp."+matrix] = tensor
			}
		}
	})
	require.ErrorContains(t, openError(t, dir), "layers.1.mlp.gate.weight is missing")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"first_k_dense_replace": 2})
	logits := func() []float32 {
		return lastRow(t, forwardPrompt(t, open(t, dir, target.Options{}), []int{5, 9, 33}, nil).Logits)
	}
	want := logits()
	fixture.EditJSON(t, dir, "config.json", map[string]any{"first_k_dense_replace": 1, "moe_layer_freq": 2})
	require.Equal(t, want, logits())
}

func TestAStaleIndexIsPassedOver(t *testing.T) {
	dir := fixture.Copy(t, "llama")
	index := []byte(`{"weight_map": {"model.norm.weight": "model-00001-of-00002.safetensors"}}`)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors.index.json"), index, 0o644))
	requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, "llama")[0], tolerance)
}
