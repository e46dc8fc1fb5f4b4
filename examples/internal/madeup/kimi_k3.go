package madeup

import (
	"fmt"
	"maps"

	"github.com/eaglet/eaglet/quant"
)

// kimiK3 has one layer with KDA and one with MLA, each with 20 experts of the 896, and as large a share of the vocabulary.
func (c *checkpoint) kimiK3() map[string]any {
	const heads, latent, shared, storedRates = 96, 3584, 2, 128
	c.Sizes, c.experts = K2, quant.MXFP4
	c.Layers, c.Vocabulary, c.Heads, c.DenseWidth, c.ExpertWidth, c.Experts, c.Chosen = 2, 3584, heads, 33792, 3072, 20, 16
	c.States = LinearStates
	c.States.Layers, c.States.Heads = 1, heads

	const model = "language_model.model."
	c.add(model+"embed_tokens.weight", 0, 1, c.Vocabulary, c.Hidden)
	for i := range c.Layers {
		layer := fmt.Sprint(model, "layers.", i, ".")
		attention, block := layer+"self_attn.", layer+"block_sparse_moe."
		c.residualMixture(layer + "self_attention")
		c.norm(layer+"input_layernorm", c.Hidden)
		if i < c.States.Layers {
			c.recurrence(attention)
			c.add(attention+"A_log", 0, 0, storedRates)
		} else {
			c.latentAttention(attention, c.Hidden)
		}
		c.linear(attention+"g_proj", c.AttentionWidth(), c.Hidden)

		c.residualMixture(layer + "mlp")
		c.norm(layer+"post_attention_layernorm", c.Hidden)
		c.linear(block+"gate", c.Experts, c.Hidden)
		c.add(block+"gate.e_score_correction_bias", 0, 0.05, c.Experts)
		c.mlp(block+"shared_experts.", projections, shared*c.ExpertWidth, c.linear)
		c.linear(block+"routed_expert_down_proj", latent, c.Hidden)
		for e := range c.Experts {
			expert := fmt.Sprint(block, "experts.", e, ".")
			c.expertLinear(expert+"w1", c.ExpertWidth, latent)
			c.expertLinear(expert+"w3", c.ExpertWidth, latent)
			c.expertLinear(expert+"w2", latent, c.ExpertWidth)
		}
		c.norm(block+"routed_expert_norm", latent)
		c.linear(block+"routed_expert_up_proj", c.Hidden, latent)
	}
	c.residualMixture(model + "output_attn")
	c.norm(model+"norm", c.Hidden)
	c.linear("language_model.lm_head", c.Vocabulary, c.Hidden)

	text := c.config()
	maps.Copy(text["linear_attn_config"].(map[string]any), map[string]any{"gate_lower_bound": -5, "use_full_rank_gate": true, "short_conv_kernel_size": c.States.Taps})
	maps.Copy(text, map[string]any{
		"max_position_embeddings": 1 << 20, "num_key_value_heads": heads, "q_lora_rank": c.QueryRank, "mla_use_nope": true, "mla_use_output_gate": true,
		"attn_res_block_size": 1, "hidden_act": "situ", "activation_situ_beta": 4, "activation_situ_linear_beta": 25,
		"first_k_dense_replace": 0, "num_shared_experts": shared, "routed_expert_hidden_size": latent, "latent_moe_use_norm": true,
		"moe_router_activation_func": "sigmoid", "moe_renormalize": true, "routed_scaling_factor": 1,
	})
	return map[string]any{"architectures": []string{"KimiK3ForConditionalGeneration"}, "model_type": "kimi_k3", "text_config": text}
}

func (c *checkpoint) residualMixture(prefix string) {
	c.norm(prefix+"_res_norm", c.Hidden)
	c.linear(prefix+"_res_proj", 1, c.Hidden)
}
