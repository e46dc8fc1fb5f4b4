package models_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/internal/models"
)

func readVision(t *testing.T, config []byte) *models.Vision {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o644))
	vision, err := models.ReadVision(dir)
	require.NoError(t, err)
	return vision
}

// requirePublishedSizes has the counts of transformers' navit_resize.
func requirePublishedSizes(t *testing.T, vision *models.Vision) {
	t.Helper()
	require.Equal(t, 163605, vision.Token())
	for size, tokens := range map[[2]int]int{
		{1, 1}: 1, {640, 480}: 414, {1920, 1080}: 2691, {4032, 3024}: 4144, {10000, 100}: 768, {7097, 489}: 4464, {1, 1 << 28}: 256,
	} {
		require.Equal(t, tokens, vision.Tokens(size[0], size[1]), size)
	}
}

func TestTheDefaultsAreThePublishedValues(t *testing.T) {
	requirePublishedSizes(t, readVision(t, []byte(`{"model_type": "kimi_k25", "vision_config": {}}`)))
}

func TestPublishedVisionConfigs(t *testing.T) {
	for name, sees := range map[string]bool{
		"moonshotai--Kimi-K2.5": true, "nvidia--Kimi-K2.6-NVFP4": true, "nvidia--Kimi-K2.7-Code-NVFP4": true,
		"moonshotai--Kimi-K3": false, "Qwen--Qwen3.5-4B": false, "moonshotai--Kimi-K2-Instruct": false,
	} {
		config, err := os.ReadFile(filepath.Join(chattest.PublishedData(t), "configs", name+".json"))
		require.NoError(t, err)
		vision := readVision(t, config)
		if require.Equal(t, sees, vision != nil, name); sees {
			requirePublishedSizes(t, vision)
		}
	}
}

func TestOtherModelsHaveNoTower(t *testing.T) {
	for _, config := range []string{
		`{"model_type": "kimi_k25"}`, `{"model_type": "kimi_k25", "vision_config": null}`, `{"model_type": "llama"}`,
		`{"model_type": "kimi_k3", "vision_config": {}}`, `{"model_type": "qwen3_5", "vision_config": {}}`,
	} {
		require.Nil(t, readVision(t, []byte(config)), config)
	}
}

func TestVisionSettingsAreRefusedByName(t *testing.T) {
	refusal := func(file, key string, value any) error {
		dir := fixture.Copy(t, "kimi-vision")
		fixture.EditJSON(t, dir, file, map[string]any{key: value})
		_, err := models.ReadVision(dir)
		require.ErrorContains(t, err, file, key)
		require.ErrorContains(t, err, key[strings.LastIndex(key, ".")+1:])
		require.NotContains(t, err.Error(), "\n")
		return err
	}
	for key, value := range map[string]any{
		"mm_projector_type": "patchmergerv2", "merge_type": "mean", "pos_emb_type": "learned", "pos_emb_interpolation_mode": "bilinear",
		"projector_hidden_act": "silu", "hidden_act": "gelu", "activation_func": []int{1}, "norm_type": "rmsnorm", "mlp_type": "swiglu",
		"attn_bias": false, "linear_bias": false, "patch_embed_proj_bias": false, "mm_hidden_size": 64, "qkv_hidden_size": 96, "head_dim": 8,
		"text_hidden_size": 7168, "merge_kernel_size": []int{2, 4}, "patch_size": 1 << 20,
	} {
		require.ErrorIs(t, refusal("config.json", "vision_config."+key, value), errors.ErrUnsupported, key)
	}
	for key, value := range map[string]any{
		"vt_num_attention_heads": 8, "vt_hidden_size": 0, "vt_num_hidden_layers": -1, "init_pos_emb_width": "64", "projector_ln_eps": -1,
	} {
		require.Error(t, refusal("config.json", "vision_config."+key, value))
	}
	for key, value := range map[string]any{
		"fixed_output_tokens": 256, "patch_size": 14, "merge_kernel_size": 4, "resample": 2, "do_normalize": false,
		"in_patch_limit": 0, "patch_limit_on_one_side": -1, "image_mean": []int{1}, "image_std": []int{1, 0, 1},
	} {
		require.Error(t, refusal("preprocessor_config.json", "media_proc_cfg."+key, value))
	}
}
