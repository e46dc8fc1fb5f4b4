package madeup

import (
	"fmt"

	"github.com/eaglet/eaglet/quant"
)

// BlockRows is the size of a block draft's block. All but its first row guess a token.
const BlockRows = 8

// The published draft has so many layers, and as many taps.
const blockLayers, blockKeyHeads = 6, 8

// WithBlankDFlash is [WithBlank] for the model's DFlash draft, which loads copies of the model's tables.
func WithBlankDFlash(s Sizes, use func(dir string) error) error {
	c := newBlank(s, quant.BF16, blockLayers*s.Hidden)
	return c.with(func() map[string]any { return c.dflash(blockLayers) }, use)
}

// WithDFlash2 is [WithCheckpoint] for a DFlash 2 draft of two layers. Its selector keeps half of the tokens.
func WithDFlash2(s Sizes, use func(dir string) error) error {
	c := newCheckpoint(s, nil)
	return c.with(c.dflash2, use)
}

func (c *checkpoint) dflash(layers int) map[string]any {
	c.linear("fc", c.Hidden, layers*c.Hidden)
	c.norm("hidden_norm", c.Hidden)
	c.norm("norm", c.Hidden)
	var tapped []int
	for i := range layers {
		prefix := fmt.Sprintf("layers.%d.", i)
		c.norm(prefix+"input_layernorm", c.Hidden)
		c.linear(prefix+"self_attn.q_proj", c.AttentionWidth(), c.Hidden)
		c.norm(prefix+"self_attn.q_norm", c.ValueDim)
		c.linear(prefix+"self_attn.k_proj", blockKeyHeads*c.ValueDim, c.Hidden)
		c.norm(prefix+"self_attn.k_norm", c.ValueDim)
		c.linear(prefix+"self_attn.v_proj", blockKeyHeads*c.ValueDim, c.Hidden)
		c.linear(prefix+"self_attn.o_proj", c.Hidden, c.AttentionWidth())
		c.norm(prefix+"post_attention_layernorm", c.Hidden)
		c.mlp(prefix+"mlp.", projections, c.DenseWidth, c.linear)
		tapped = append(tapped, i*(c.Layers-1)/layers)
	}
	return map[string]any{
		"architectures": []string{"DFlashDraftModel"}, "model_type": "qwen3", "block_size": BlockRows, "mask_token_id": 0, "target_layer_ids": tapped,
		"vocab_size": c.Vocabulary, "hidden_size": c.Hidden, "intermediate_size": c.DenseWidth, "num_hidden_layers": layers,
		"num_attention_heads": c.Heads, "num_key_value_heads": blockKeyHeads, "head_dim": c.ValueDim, "rope_theta": K2.Rope.Theta,
	}
}

func (c *checkpoint) dflash2() map[string]any {
	const layers, taps, group, rank = 2, 2, 16, 32
	config := c.dflash(layers)
	for i := range layers {
		for _, part := range []string{"attention", "mlp"} {
			prefix := fmt.Sprintf("layers.%d.%s_conv.", i, part)
			c.add(prefix+"base_kernel", 0, 1, 2, taps, c.Hidden)
			c.linear(prefix+"kernel_projection", 2*taps*c.Hidden/group, c.Hidden)
		}
	}
	c.linear("candidate_selector.hidden_projection", rank, c.Hidden)
	c.linear("candidate_selector.predecessor_codebook", c.Vocabulary, rank)
	c.linear("candidate_selector.successor_codebook", c.Vocabulary, rank)
	config["architectures"], config["conv_kernel_size"], config["conv_group_size"] = []string{"DFlash2DraftModel"}, taps, group
	config["selector_rank"], config["selector_top_k"] = rank, c.Vocabulary/2
	return config
}
