package madeup

import (
	"fmt"
	"maps"
)

// qwen35Sizes are what the published models differ in. A dense one has no experts.
type qwen35Sizes struct {
	hidden, heads, keyHeads, deltaHeads int
	width, experts, vocabulary          int
}

// qwen35 has 4 of Qwen3.5-4B's 32 layers, and as large a share of the vocabulary.
func (c *checkpoint) qwen35() map[string]any {
	s := qwen35Sizes{hidden: 2560, heads: 16, keyHeads: 4, deltaHeads: 32, width: 9216, vocabulary: 31040}
	text := c.qwen35Decoder(s)
	maps.Copy(text, map[string]any{"model_type": "qwen3_5_text", "intermediate_size": s.width, "tie_word_embeddings": true})
	return map[string]any{"architectures": []string{"Qwen3_5ForConditionalGeneration"}, "model_type": "qwen3_5", "text_config": text, "tie_word_embeddings": true}
}

// qwen35MoE has 4 of Qwen3.5-122B's 48 layers, each with 12 experts of the 256, and as large a share of the vocabulary.
func (c *checkpoint) qwen35MoE() map[string]any {
	s := qwen35Sizes{hidden: 3072, heads: 32, keyHeads: 2, deltaHeads: 64, width: 1024, experts: 12, vocabulary: 20736}
	text := c.qwen35Decoder(s)
	c.linear("lm_head", s.vocabulary, s.hidden)
	maps.Copy(text, map[string]any{
		"model_type": "qwen3_5_moe_text", "num_experts": s.experts, "num_experts_per_tok": 8,
		"moe_intermediate_size": s.width, "shared_expert_intermediate_size": s.width,
	})
	return map[string]any{"architectures": []string{"Qwen3_5MoeForConditionalGeneration"}, "model_type": "qwen3_5_moe", "text_config": text}
}

// qwen35Decoder adds three layers with the gated delta rule and one with attention, all in BF16.
func (c *checkpoint) qwen35Decoder(s qwen35Sizes) map[string]any {
	const model, layers, headDim, deltaKeyHeads, deltaDim, taps = "model.language_model.", 4, 256, 16, 128, 4
	c.Hidden = s.hidden
	norm := func(module string, size int) { c.add(module+".weight", 0, 0.1, size) }
	c.add(model+"embed_tokens.weight", 0, 1, s.vocabulary, s.hidden)
	for i := range layers {
		layer := fmt.Sprint(model, "layers.", i, ".")
		norm(layer+"input_layernorm", s.hidden)
		if delta, attention := layer+"linear_attn.", layer+"self_attn."; i < layers-1 {
			values := s.deltaHeads * deltaDim
			c.linear(delta+"in_proj_qkv", 2*deltaKeyHeads*deltaDim+values, s.hidden)
			c.add(delta+"conv1d.weight", 0, 1, 2*deltaKeyHeads*deltaDim+values, 1, taps)
			c.linear(delta+"in_proj_z", values, s.hidden)
			c.linear(delta+"in_proj_a", s.deltaHeads, s.hidden)
			c.linear(delta+"in_proj_b", s.deltaHeads, s.hidden)
			c.add(delta+"A_log", 0, 1, s.deltaHeads)
			c.add(delta+"dt_bias", 0, 1, s.deltaHeads)
			c.norm(delta+"norm", deltaDim)
			c.linear(delta+"out_proj", s.hidden, values)
		} else {
			c.linear(attention+"q_proj", 2*s.heads*headDim, s.hidden)
			c.linear(attention+"k_proj", s.keyHeads*headDim, s.hidden)
			c.linear(attention+"v_proj", s.keyHeads*headDim, s.hidden)
			norm(attention+"q_norm", headDim)
			norm(attention+"k_norm", headDim)
			c.linear(attention+"o_proj", s.hidden, s.heads*headDim)
		}
		norm(layer+"post_attention_layernorm", s.hidden)
		c.qwen35MLP(layer+"mlp.", s)
	}
	norm(model+"norm", s.hidden)
	return map[string]any{
		"hidden_size": s.hidden, "num_hidden_layers": layers, "vocab_size": s.vocabulary, "max_position_embeddings": 1 << 18, "rms_norm_eps": 1e-6,
		"full_attention_interval": layers, "num_attention_heads": s.heads, "num_key_value_heads": s.keyHeads, "head_dim": headDim,
		"linear_num_key_heads": deltaKeyHeads, "linear_num_value_heads": s.deltaHeads,
		"linear_key_head_dim": deltaDim, "linear_value_head_dim": deltaDim, "linear_conv_kernel_dim": taps,
		"rope_parameters": map[string]any{"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25, "mrope_section": []int{11, 11, 10}},
	}
}

func (c *checkpoint) qwen35MLP(prefix string, s qwen35Sizes) {
	if s.experts == 0 {
		c.mlp(prefix, projections, s.width, c.linear)
		return
	}
	c.linear(prefix+"gate", s.experts, s.hidden)
	for i := range s.experts {
		c.mlp(fmt.Sprint(prefix, "experts.", i, "."), projections, s.width, c.linear)
	}
	c.mlp(prefix+"shared_expert.", projections, s.width, c.linear)
	c.linear(prefix+"shared_expert_gate", 1, s.hidden)
}
