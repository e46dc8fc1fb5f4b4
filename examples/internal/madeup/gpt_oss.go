package madeup

import (
	"fmt"

	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// gptOSS has 6 of gpt-oss-20b's 24 layers, each with 16 experts of the 32, and a quarter of the vocabulary.
func (c *checkpoint) gptOSS() map[string]any {
	const layers, vocabulary, hidden, width, heads, keyHeads, headDim, experts = 6, 50272, 2880, 2880, 64, 8, 64, 16
	biased := func(module string, rows, cols int) {
		c.linear(module, rows, cols)
		c.add(module+".bias", 0, 0.05, rows)
	}
	c.add("model.embed_tokens.weight", 0, 1, vocabulary, hidden)
	for i := range layers {
		layer := fmt.Sprint("model.layers.", i, ".")
		c.norm(layer+"input_layernorm", hidden)
		biased(layer+"self_attn.q_proj", heads*headDim, hidden)
		biased(layer+"self_attn.k_proj", keyHeads*headDim, hidden)
		biased(layer+"self_attn.v_proj", keyHeads*headDim, hidden)
		biased(layer+"self_attn.o_proj", hidden, heads*headDim)
		c.add(layer+"self_attn.sinks", 1, 1, heads)
		c.norm(layer+"post_attention_layernorm", hidden)
		biased(layer+"mlp.router", experts, hidden)
		c.packedStack(layer+"mlp.experts.gate_up_proj", experts, 2*width, hidden)
		c.packedStack(layer+"mlp.experts.down_proj", experts, hidden, width)
	}
	c.norm("model.norm", hidden)
	c.linear("lm_head", vocabulary, hidden)
	return map[string]any{
		"architectures": []string{"GptOssForCausalLM"}, "model_type": "gpt_oss", "quantization_config": map[string]any{"quant_method": "mxfp4"},
		"num_hidden_layers": layers, "vocab_size": vocabulary, "hidden_size": hidden, "intermediate_size": width, "sliding_window": 128,
		"num_attention_heads": heads, "num_key_value_heads": keyHeads, "head_dim": headDim, "num_local_experts": experts, "num_experts_per_tok": 4,
		"max_position_embeddings": 1 << 17, "rms_norm_eps": 1e-5, "rope_theta": 150000,
		"rope_scaling": map[string]any{"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096, "truncate": false},
	}
}

func (c *checkpoint) packedStack(name string, count, rows, cols int) {
	m := c.stock.Matrix(quant.MXFP4, count*rows, cols)
	_, groups := m.Blocks()
	c.tensors = append(c.tensors,
		safetensors.Tensor{Name: name + "_blocks", DType: safetensors.U8, Shape: []int{count, rows, groups, m.RowBytes() / groups}, Data: m.Data},
		safetensors.Tensor{Name: name + "_scales", DType: safetensors.U8, Shape: []int{count, rows, groups}, Data: m.Scales.Data})
	c.add(name+"_bias", 0, 0.05, count, rows)
}
