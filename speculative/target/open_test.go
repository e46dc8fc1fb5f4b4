package target_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

func openError(t *testing.T, dir string) error {
	_, err := target.Open(t.Context(), dir, target.Options{Backend: fixture.CPU(t, cpu.Options{Threads: 1})})
	return err
}

func TestConfigFaultsAreNamed(t *testing.T) {
	type changes = map[string]any
	for cause, edit := range map[string]changes{
		`architecture "MambaForCausalLM"`:                                     {"architectures": []string{"MambaForCausalLM"}},
		"can only be a draft":                                                 {"architectures": []string{"Eagle3LlamaForCausalLM"}},
		"hidden_size is missing":                                              {"hidden_size": fixture.Absent},
		"num_attention_heads is missing or not positive":                      {"num_attention_heads": 0},
		"vocab_size cannot be this value, 1.5":                                {"vocab_size": 1.5},
		`head_dim cannot be this value, "16"`:                                 {"head_dim": "16"},
		"not a multiple of num_key_value_heads":                               {"num_key_value_heads": 3},
		`hidden_act "gelu"`:                                                   {"hidden_act": "gelu"},
		`"chunked_attention" in layer_types`:                                  {"layer_types": []string{"chunked_attention"}},
		"a false is_causal":                                                   {"is_causal": false},
		"per_layer_config":                                                    {"per_layer_config": changes{"0": changes{"rms_norm_eps": 1}}},
		`transformers_weights "other.safetensors"`:                            {"transformers_weights": "other.safetensors"},
		"partial_rotary_factor 0.5":                                           {"partial_rotary_factor": 0.5},
		`quant_method "hqq"`:                                                  {"quantization_config": changes{"quant_method": "hqq"}},
		`rope_type "dynamic"`:                                                 {"rope_scaling": changes{"rope_type": "dynamic"}},
		"rotary dimension is 15":                                              {"head_dim": 15},
		"tensor lm_head.weight is missing":                                    {"tie_word_embeddings": false},
		"tensor model.layers.8.self_attn.q_proj.weight is missing":            {"num_hidden_layers": 1e7},
		"tensor model.layers.7.input_layernorm.weight is not":                 {"num_hidden_layers": 7},
		"gate_proj.weight has shape [96 64], but the config implies [128 64]": {"intermediate_size": 128},
	} {
		dir := fixture.Copy(t, "llama")
		fixture.EditJSON(t, dir, "config.json", edit)
		require.ErrorContains(t, openError(t, dir), cause)
	}
}

func TestTensorFaultsAreNamed(t *testing.T) {
	const name = "model.layers.3.self_attn.k_proj.weight"
	for cause, edit := range map[string]func(fixture.Tensors){
		name + " is missing":        func(ts fixture.Tensors) { delete(ts, name) },
		name + "_scale is not part": func(ts fixture.Tensors) { ts[name+"_scale"] = ts[name] },
		name + " has shape [64 32],": func(ts fixture.Tensors) {
			ts[name] = safetensors.Tensor{DType: safetensors.BF16, Shape: []int{64, 32}, Data: ts[name].Data}
		},
		name + " has type I16": func(ts fixture.Tensors) {
			ts[name] = safetensors.Tensor{DType: safetensors.I16, Shape: []int{32, 64}, Data: ts[name].Data}
		},
	} {
		dir := fixture.Copy(t, "llama")
		fixture.EditTensors(t, dir, edit)
		require.ErrorContains(t, openError(t, dir), cause)
	}
}

func TestOtherSpellingsGiveTheSameModel(t *testing.T) {
	dir := fixture.Copy(t, "llama")
	fixture.EditJSON(t, dir, "config.json", map[string]any{
		"architectures": nil, "head_dim": nil, "hidden_size": json.RawMessage("64.0"), "vocab_size": json.RawMessage("3.2e2"),
	})
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		ts["lm_head.weight"] = ts["model.embed_tokens.weight"]
		ts["model.layers.0.self_attn.rotary_emb.inv_freq"] = ts["model.norm.weight"]
	})
	path := filepath.Join(dir, "config.json")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, slices.Concat([]byte("\ufeff"), text, []byte("\r\n")), 0o644))
	requireOracle(t, open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, "llama")[0], tolerance)
}

func TestYaRNExtendsTheContext(t *testing.T) {
	dir := fixture.Copy(t, "qwen2")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"max_position_embeddings": 128})
	require.Equal(t, 4*128, open(t, dir, target.Options{}).Info().MaxContext)
}

func TestAFullCacheFailsOneSequenceAndRecovers(t *testing.T) {
	m := open(t, fixture.Path("llama"), target.Options{})
	require.NoError(t, m.LimitCache(64, 0))
	require.ErrorIs(t, forwardPrompt(t, m, make([]int, 65), nil).Err, speculative.ErrContextLength)
	for range 3 {
		require.NoError(t, forwardPrompt(t, m, make([]int, 64), nil).Err)
	}
}

func TestNaNStaysWithItsSequence(t *testing.T) {
	const spoilt = 77
	dir := fixture.Copy(t, "llama")
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		head := ts["model.embed_tokens.weight"]
		head.Data = slices.Clone(head.Data)
		ts["lm_head.weight"] = head
		ts.SpoilBF16("model.embed_tokens.weight", spoilt*64)
	})
	m, want := open(t, dir, target.Options{CacheType: quant.F32}), oracleCases(t, "llama")[0]
	require.NotContains(t, slices.Concat(want.Prompt, want.Tokens), spoilt)
	decoder, err := speculative.NewDecoder(m, speculative.Options{})
	require.NoError(t, err)
	bad, err := decoder.Start(t.Context(), speculative.Request{Prompt: slices.Repeat([]int{spoilt}, 100)})
	require.NoError(t, err)
	good, err := decoder.Start(t.Context(), speculative.Request{Prompt: want.Prompt, MaxTokens: 1})
	require.NoError(t, err)
	decoder.Round(t.Context(), bad, good)
	require.ErrorIs(t, bad.Err(), speculative.ErrNotFinite)
	require.Equal(t, want.Tokens[0], good.Tokens()[0].ID)

	requireOracle(t, m, want, tolerance) // on the pages that now hold NaN
	tensor, err := m.FindNotFinite(t.Context())
	require.NoError(t, err)
	require.Equal(t, "model.embed_tokens.weight", tensor)
}

func TestUseAfterCloseIsAnError(t *testing.T) {
	m := open(t, fixture.Path("llama"), target.Options{})
	sequence, _, err := m.Open(t.Context(), speculative.SequenceOptions{})
	require.NoError(t, err)
	require.NoError(t, m.Close())
	require.ErrorContains(t, m.Forward(t.Context(), []speculative.Step{{Sequence: sequence, Tokens: []int{1}, Parents: []int{-1}}})[0].Err, "closed")
	require.NoError(t, sequence.Close())
}

func TestOpenCanBeCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := target.Open(ctx, fixture.Path("llama"), target.Options{Backend: fixture.CPU(t, cpu.Options{})})
	require.ErrorIs(t, err, context.Canceled)
}
