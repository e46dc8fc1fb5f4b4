package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/eaglet/eaglet/examples/internal/kimi"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// A checkpoint collects random tensors, the same on every run.
type checkpoint struct {
	kimi.Sizes
	random  *rand.Rand
	tensors []safetensors.Tensor
	// unpacked lists the linear modules that stay in BF16.
	unpacked []string
	err      error
}

// writeCheckpoint writes a model of Kimi's kind, with its routed experts in INT4.
func writeCheckpoint(dir string, s kimi.Sizes) error {
	c := &checkpoint{Sizes: s, random: rand.New(rand.NewPCG(1, 2))}
	c.add("model.embed_tokens.weight", c.normal(s.Vocabulary, s.Hidden, 0, 1), s.Vocabulary, s.Hidden)
	for i := range s.Layers {
		c.layer(fmt.Sprintf("model.layers.%d.", i), i == 0)
	}
	c.norm("model.norm", s.Hidden)
	c.linear("lm_head", s.Vocabulary, s.Hidden)
	config, err := c.config()
	if err = cmp.Or(c.err, err); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(dir, "model.safetensors"))
	if err != nil {
		return err
	}
	return errors.Join(safetensors.Write(file, c.tensors, nil), file.Close(), os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
}

func (c *checkpoint) config() ([]byte, error) {
	quantization, err := quant.Config(quant.Int4, c.unpacked)
	if err != nil {
		return nil, err
	}
	return json.Marshal(map[string]any{
		"model_type": "kimi_k2", "quantization_config": quantization,
		"num_hidden_layers": c.Layers, "vocab_size": c.Vocabulary, "hidden_size": c.Hidden, "intermediate_size": c.DenseWidth,
		"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": kimi.K2.Rope.Theta, "max_position_embeddings": 4096,
		"num_attention_heads": c.Heads, "num_key_value_heads": c.Heads, "q_lora_rank": c.QueryRank, "kv_lora_rank": c.LatentRank,
		"qk_nope_head_dim": c.PlainDim, "qk_rope_head_dim": c.RotaryDim, "v_head_dim": c.ValueDim,
		"first_k_dense_replace": 1, "moe_intermediate_size": c.ExpertWidth, "n_routed_experts": c.Experts, "n_shared_experts": 1,
		"num_experts_per_tok": c.Chosen, "n_group": 1, "topk_group": 1, "topk_method": "noaux_tc", "scoring_func": "sigmoid",
		"norm_topk_prob": c.Routing().Normalize, "routed_scaling_factor": c.Routing().Scale,
	})
}

func (c *checkpoint) layer(prefix string, dense bool) {
	c.norm(prefix+"input_layernorm", c.Hidden)
	c.linear(prefix+"self_attn.q_a_proj", c.QueryRank, c.Hidden)
	c.norm(prefix+"self_attn.q_a_layernorm", c.QueryRank)
	c.linear(prefix+"self_attn.q_b_proj", c.QueryWidth(), c.QueryRank)
	c.linear(prefix+"self_attn.kv_a_proj_with_mqa", c.LatentWidth(), c.Hidden)
	c.norm(prefix+"self_attn.kv_a_layernorm", c.LatentRank)
	c.linear(prefix+"self_attn.kv_b_proj", c.ExpandedWidth(), c.LatentRank)
	c.linear(prefix+"self_attn.o_proj", c.Hidden, c.AttentionWidth())
	c.norm(prefix+"post_attention_layernorm", c.Hidden)
	if dense {
		c.mlp(prefix+"mlp.", c.DenseWidth, c.linear)
		return
	}
	c.linear(prefix+"mlp.gate", c.Experts, c.Hidden)
	c.add(prefix+"mlp.gate.e_score_correction_bias", c.normal(1, c.Experts, 0, 0.05), c.Experts)
	c.mlp(prefix+"mlp.shared_experts.", c.ExpertWidth, c.linear)
	for i := range c.Experts {
		c.mlp(fmt.Sprintf("%smlp.experts.%d.", prefix, i), c.ExpertWidth, c.packedLinear)
	}
}

func (c *checkpoint) mlp(prefix string, width int, linear func(module string, rows, cols int)) {
	linear(prefix+"gate_proj", width, c.Hidden)
	linear(prefix+"up_proj", width, c.Hidden)
	linear(prefix+"down_proj", c.Hidden, width)
}

func (c *checkpoint) norm(module string, size int) {
	c.add(module+".weight", c.normal(1, size, 1, 0.1), size)
}

func (c *checkpoint) linear(module string, rows, cols int) {
	c.add(module+".weight", c.projection(rows, cols), rows, cols)
	c.unpacked = append(c.unpacked, module)
}

func (c *checkpoint) packedLinear(module string, rows, cols int) {
	m, err := quant.Quantize(c.projection(rows, cols), quant.QuantizeOptions{Format: quant.Int4})
	c.err = cmp.Or(c.err, err)
	tensors, err := quant.Tensors(module, m)
	c.tensors, c.err = append(c.tensors, tensors...), cmp.Or(c.err, err)
}

// projection keeps the size of its input's values, and of their errors.
func (c *checkpoint) projection(rows, cols int) quant.Matrix {
	return c.normal(rows, cols, 0, 1/math.Sqrt(float64(cols)))
}

func (c *checkpoint) normal(rows, cols int, mean, deviation float64) quant.Matrix {
	values := make([]float32, rows*cols)
	for i := range values {
		values[i] = float32(mean + deviation*c.random.NormFloat64())
	}
	m, err := quant.FromFloats(values, cols, quant.BF16)
	c.err = cmp.Or(c.err, err)
	return m
}

func (c *checkpoint) add(name string, m quant.Matrix, shape ...int) {
	c.tensors = append(c.tensors, safetensors.Tensor{Name: name, DType: safetensors.BF16, Shape: shape, Data: m.Data})
}
