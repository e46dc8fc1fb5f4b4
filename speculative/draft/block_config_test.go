package draft

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/models"
	"github.com/eaglet/eaglet/speculative/target"
)

type edits = map[string]any

func TestBlockOtherSpellings(t *testing.T) {
	b, drafts, absent := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t), fixture.Absent
	m := blockTarget(t, b)
	for title, c := range map[string]struct {
		name    string
		config  edits
		opts    BlockOptions
		renames map[string]string
	}{
		"causal in dflash_config":             {name: "zlab-causal", config: edits{"is_causal": nil, "dflash_config.causal": true}},
		"full_attention_causal":               {name: "zlab-causal", config: edits{"is_causal": nil, "full_attention_causal": true}},
		"is_causal among the layer's keys":    {name: "speculators-dflash2", config: edits{"sliding_window_non_causal": false, "transformer_layer_config.is_causal": false}},
		"vLLM's logit_scale":                  {name: "zlab-dflash2", config: edits{"dflash_config.output_multiplier": absent, "logit_scale": 0.7}},
		"attn_factor beside attention_factor": {name: "zlab-causal", config: edits{"rope_parameters.attn_factor": 0.7}},
		"taps by their inputs":                {name: "zlab-dflash", config: edits{"dflash_config.target_layer_ids": absent, "aux_hidden_state_layer_ids": []int{1, 5}}},
		"is_causal before causal":             {name: "zlab-sliding-ahead", config: edits{"dflash_config.causal": true}},
		"keys at the top":                     {name: "zlab-dflash", config: edits{"dflash_config": absent, "mask_token_id": 319, "target_layer_ids": []int{0, 4}}},
		"the count of taps for depth":         {name: "zlab-dflash", config: edits{"num_target_layers": 2}},
		"no depth":                            {name: "zlab-sliding", config: edits{"num_target_layers": absent}},
		"DSpark under DFlash's class":         {name: "specforge-dspark", config: edits{"architectures": []string{"DFlashDraftModel"}}},
		"speculators' defaults of DFlash": {name: "speculators-dflash", config: edits{
			"sample_from_anchor": absent, "sliding_window_non_causal": absent,
		}},
		"speculators' defaults of DSpark": {name: "speculators-dspark", config: edits{
			"sample_from_anchor": absent, "markov_head_type": absent, "enable_confidence_head": absent, "confidence_head_with_markov": absent,
		}},
		"speculators' defaults of DFlash 2": {name: "speculators-dflash2", config: edits{
			"sliding_window_non_causal": absent, "conv_kernel_size": absent, "conv_group_size": absent,
		}},
		"speculators' Llama layers": {name: "speculators-dflash2", config: edits{
			"transformer_layer_config.model_type": "llama", "transformer_layer_config.head_dim": absent, "transformer_layer_config.use_sliding_window": absent,
		}},
		"overrides": {
			name: "zlab-causal", opts: BlockOptions{Taps: []int{1, 5}, RopeTheta: 50000, AttentionFactor: 1.41589},
			config: edits{"num_target_layers": 9, "dflash_config.target_layer_ids": []int{2, 3}, "rope_parameters.rope_theta": 7, "rope_parameters.attention_factor": absent},
		},
		"SpecForge's first names": {name: "specforge-dspark", renames: map[string]string{"markov_head.": "logit_head.markov_head.", "confidence_head.": "logit_head.confidence_head."}},
		"z-lab's published names": {name: "zlab-dflash2", renames: map[string]string{"_codebook.weight": "_codebook"}},
	} {
		t.Run(title, func(t *testing.T) {
			dir := drafts[c.name].Write(t)
			fixture.EditJSON(t, dir, "config.json", c.config)
			for from, to := range c.renames {
				fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
					names := slices.DeleteFunc(slices.Collect(maps.Keys(ts)), func(name string) bool { return !strings.Contains(name, from) })
					require.NotEmpty(t, names)
					for _, name := range names {
						ts[strings.Replace(name, from, to, 1)] = ts[name]
						delete(ts, name)
					}
				})
			}
			c.opts.Backend = b
			requireRounds(t, m, openBlock(t, dir, m, c.opts), drafts[c.name].Cases[:1])
		})
	}
}

func TestBlockFaultsAreNamed(t *testing.T) {
	b, drafts, unsupported := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t), errors.ErrUnsupported
	m := blockTarget(t, b)
	for _, c := range []struct {
		name, key string
		value     any
		says      string
		is        error
	}{
		{"zlab-dflash2", "dflash_config.attention_mode", "mla", "latent attention (MLA)", unsupported},
		{"deepspec-dspark", "kv_lora_rank", 512, "latent attention (MLA)", unsupported},
		{"deepspec-dspark", "markov_head_type", "gated", `markov_head_type "gated"`, unsupported},
		{"speculators-dspark", "markov_head_type", "rnn", `markov_head_type "rnn"`, unsupported},
		{"zlab-dflash", "dflash_config.attention_mode", "linear", `attention_mode "linear"`, unsupported},
		{"zlab-dflash", "dflash_config.projector_type", "domino", `projector_type "domino"`, unsupported},
		{"zlab-dflash", "dflash_config.aux_hidden_stream", "attn_res", "the target has no attention residuals", speculative.ErrMismatch},
		{"zlab-dflash", "dflash_config.attention_value_scale", 0.7, "attention_value_scale", unsupported},
		{"zlab-dflash", "dflash_config.shift_label", true, "shift_label", unsupported},
		{"zlab-dflash", "dflash_config.use_swa", true, "use_swa", unsupported},
		{"zlab-dflash", "is_neox_style", false, "is_neox_style", unsupported},
		{"zlab-dflash", "architectures", []string{"DominoDraftModel"}, `"DominoDraftModel" as a block draft`, unsupported},
		{"speculators-dflash2", "draft_vocab_size", 96, "draft_vocab_size", unsupported},
		{"zlab-dflash", "num_target_layers", 36, "a target of 36 layers, but this one has 8", speculative.ErrMismatch},
		{"zlab-dflash", "vocab_size", 999, "a vocabulary of 999", speculative.ErrMismatch},
		{"zlab-dflash", "hidden_size", 96, "a hidden size of 96", speculative.ErrMismatch},
		{"zlab-dflash", "dflash_config.target_layer_ids", []int{0, 8}, "layer 9", speculative.ErrMismatch},
		{"zlab-dflash", "dflash_config.target_layer_ids", []int{0, 1, 2}, "reads 2 hidden states, but the taps are [1 2 3]", nil},
		{"zlab-dflash", "block_size", 1, "block_size is 1", nil},
		{"zlab-dflash", "block_size", 1 << 30, "at most 256 rows", nil},
		{"zlab-dflash", "dflash_config.mask_token_id", nil, "mask_token_id is missing", nil},
		{"zlab-dflash", "dflash_config.mask_token_id", 320, "outside the vocabulary", nil},
		{"zlab-dflash", "output_multiplier", 0, "output_multiplier", nil},
		{"zlab-dflash", "final_logit_softcapping", 1e35, "final_logit_softcapping", nil},
		{"zlab-dflash", "is_causal", "yes", "is_causal", nil},
		{"zlab-dflash", "num_hidden_layers", 1, "tensor layers.1.input_layernorm.weight is not part", nil},
		{"zlab-dflash2", "architectures", []string{"DFlashDraftModel"}, "candidate_selector.hidden_projection.weight is not part", nil},
		{"zlab-dflash2", "dflash_config.conv_group_size", 0, "conv_group_size", nil},
		{"zlab-dflash2", "dflash_config.conv_group_size", 48, "not a multiple of conv_group_size", nil},
		{"zlab-dflash2", "dflash_config.conv_kernel_size", 3, "base_kernel has shape [2 2 64]", nil},
		{"zlab-dflash2", "dflash_config.selector_top_k", 321, "selector_top_k", nil},
		{"speculators-dflash2", "selector_rank", 8, "predecessor_codebook has shape [320 16]", nil},
		{"deepspec-dspark", "markov_rank", -1, "markov_rank is negative", nil},
		{"deepspec-dspark", "markov_rank", 0, "needs a positive markov_rank", nil},
		{"deepspec-dspark", "enable_confidence_head", false, "confidence_head.proj.bias is not part", nil},
		{"deepspec-dspark", "confidence_head_with_markov", false, "confidence_head.proj.weight", nil},
		{"speculators-dflash", "aux_hidden_state_layer_ids", nil, "aux_hidden_state_layer_ids is missing", nil},
		{"speculators-dflash", "transformer_layer_config", nil, "transformer_layer_config is missing", nil},
		{"speculators-dflash", "draft_vocab_size", -1, "draft_vocab_size", nil},
	} {
		dir := drafts[c.name].Write(t)
		fixture.EditJSON(t, dir, "config.json", edits{c.key: c.value})
		_, err := OpenBlock(t.Context(), dir, m, BlockOptions{Backend: b})
		if require.ErrorContains(t, err, c.says); c.is != nil {
			require.ErrorIs(t, err, c.is, c.says)
		}
	}

	dir := drafts["zlab-sliding"].Write(t)
	_, err := OpenBlock(t.Context(), dir, m, BlockOptions{Backend: b, AttentionFactor: 1.4})
	require.ErrorContains(t, err, "only for a draft that uses YaRN")
	_, err = OpenBlock(t.Context(), dir, struct{ speculative.Target }{m}, BlockOptions{Backend: b})
	require.ErrorContains(t, err, "embed_tokens.weight is missing")
	fixture.EditJSON(t, dir, "config.json", edits{"num_target_layers": fixture.Absent, "target_num_hidden_layers": 93})
	_, err = OpenBlock(t.Context(), dir, m, BlockOptions{Backend: b})
	require.ErrorContains(t, err, "a target of 93 layers")
	_, err = OpenEagle(t.Context(), dir, m, EagleOptions{Backend: b})
	require.ErrorContains(t, err, "OpenBlock")
	_, err = target.Open(t.Context(), dir, target.Options{Backend: b})
	require.ErrorContains(t, err, "DFlashDraftModel as a model")

	dir = drafts["zlab-causal"].Write(t)
	fixture.EditJSON(t, dir, "config.json", edits{"rope_parameters.attention_factor": fixture.Absent, "rope_parameters.attn_factor": 0.7})
	_, err = OpenBlock(t.Context(), dir, m, BlockOptions{Backend: b})
	require.ErrorContains(t, err, "attn_factor")
	openBlock(t, dir, m, BlockOptions{Backend: b, AttentionFactor: 1})
	require.NoError(t, os.WriteFile(filepath.Join(dir, "mask_embedding.pt"), nil, 0o644))
	_, err = OpenBlock(t.Context(), dir, m, BlockOptions{Backend: b, AttentionFactor: 1})
	require.ErrorContains(t, err, "mask_embedding.pt")
}

func TestABlockMayTapTheLastLayersOutput(t *testing.T) {
	b, draft := fixture.CPU(t, cpu.Options{Threads: 1}), fixture.BlockDrafts(t)["zlab-dflash"]
	m, dir := blockTarget(t, b), draft.Write(t)
	fixture.EditJSON(t, dir, "config.json", edits{"dflash_config.target_layer_ids": []int{0, 7}})
	d := openBlock(t, dir, m, BlockOptions{Backend: b})
	require.Equal(t, "DFlash draft of 4 tokens a block; taps the inputs of layers [1 8] (config.json's target_layer_ids [0 7] name layer outputs)", d.String())
	require.Len(t, firstBlock(t, m, d, []int{5, 6}, 4, nil).Tokens, 4)
}

func TestPublishedBlockConfigs(t *testing.T) {
	data := os.Getenv("EAGLET_TEST_DATA")
	if data == "" {
		t.Skip("set EAGLET_TEST_DATA to the folder of published files")
	}
	for name, want := range map[string]string{
		"sgl-project--kimi-k2.7-code-dflash.training": "DFlash draft of 7 tokens a block; taps the inputs of layers [2 13 25 36 48 59]",
		"Inferact--Kimi-K3-DSpark":                    "latent attention (MLA)",
		"Inferact--Kimi-K3.1-Pro-DSpark-preview":      "latent attention (MLA)",
		"RadixArk--Kimi-K3.1-Dflash2-Preview.partial": "latent attention (MLA)",
	} {
		text, err := os.ReadFile(filepath.Join(data, "configs", "drafters", name+".json"))
		require.NoError(t, err)
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), text, 0o644))
		if c, err := models.ReadBlock(dir, models.HeadOptions{Target: speculative.TargetInfo{Layers: 61}}); err != nil {
			require.ErrorContains(t, err, want)
		} else {
			require.Contains(t, c.String(), want)
		}
	}
}
