package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/eaglet/eaglet/examples/internal/kimi"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// These are Kimi-Linear's sizes, but for the layers: its first four of 27, with as large a share of its vocabulary.
const (
	linearLayers, linearDeltaLayers, publishedDeltaLayers = 4, 3, 20
	linearVocabulary                                      = 163840 * linearLayers / 27
	linearHidden, linearHeads, linearDim, linearTaps      = 2304, 32, 128, 4
	linearWidth                                           = linearHeads * linearDim
	linearLatent, linearUnrotated                         = 512, 64
	linearDenseWidth, linearExpertWidth, linearExperts    = 9216, 1024, 256
)

// A linearCheckpoint has its routed experts in INT4 and the rest in BF16.
type linearCheckpoint struct {
	stock   *kimi.Stock
	tensors []safetensors.Tensor
	err     error
}

func writeLinearCheckpoint(dir string) error {
	const stockBytes = 128 << 20
	c := &linearCheckpoint{stock: kimi.NewStock(stockBytes, stockBytes)}
	c.floats("model.embed_tokens.weight", linearVocabulary, linearHidden)
	c.floats("lm_head.weight", linearVocabulary, linearHidden)
	c.ones("model.norm.weight", linearHidden)
	for i := range linearLayers {
		c.layer(fmt.Sprint("model.layers.", i, "."), i)
	}
	quantization, err := quant.Config(quant.Int4, nil)
	config, encoding := json.Marshal(map[string]any{
		"model_type": "kimi_linear", "quantization_config": quantization, "model_max_length": 1 << 20, "rms_norm_eps": 1e-5,
		"num_hidden_layers": linearLayers, "vocab_size": linearVocabulary, "hidden_size": linearHidden, "intermediate_size": linearDenseWidth,
		"num_attention_heads": linearHeads, "kv_lora_rank": linearLatent, "qk_nope_head_dim": linearDim, "qk_rope_head_dim": linearUnrotated, "v_head_dim": linearDim,
		"first_k_dense_replace": 1, "moe_intermediate_size": linearExpertWidth, "num_experts": linearExperts, "num_shared_experts": 1, "num_experts_per_token": 8,
		"linear_attn_config": map[string]any{"kda_layers": []int{1, 2, 3}, "full_attn_layers": []int{4}, "num_heads": linearHeads, "head_dim": linearDim},
	})
	if err = cmp.Or(c.err, err, encoding); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(dir, "model.safetensors"))
	if err != nil {
		return err
	}
	return errors.Join(safetensors.Write(file, c.tensors, nil), file.Sync(), file.Close(), os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
}

func (c *linearCheckpoint) layer(prefix string, index int) {
	c.ones(prefix+"input_layernorm.weight", linearHidden)
	c.ones(prefix+"post_attention_layernorm.weight", linearHidden)
	if index < linearDeltaLayers {
		c.deltaAttention(prefix + "self_attn.")
	} else {
		c.latentAttention(prefix + "self_attn.")
	}
	c.floats(prefix+"self_attn.o_proj.weight", linearHidden, linearWidth)
	if index == 0 {
		c.mlp(prefix+"mlp.", linearDenseWidth)
		return
	}
	prefix += "block_sparse_moe."
	c.floats(prefix+"gate.weight", linearExperts, linearHidden)
	c.floats(prefix+"gate.e_score_correction_bias", linearExperts)
	c.mlp(prefix+"shared_experts.", linearExpertWidth)
	for i := range linearExperts {
		c.packed(fmt.Sprint(prefix, "experts.", i, ".w1"), linearExpertWidth, linearHidden)
		c.packed(fmt.Sprint(prefix, "experts.", i, ".w3"), linearExpertWidth, linearHidden)
		c.packed(fmt.Sprint(prefix, "experts.", i, ".w2"), linearHidden, linearExpertWidth)
	}
}

func (c *linearCheckpoint) deltaAttention(prefix string) {
	for _, name := range []string{"q", "k", "v"} {
		c.floats(prefix+name+"_proj.weight", linearWidth, linearHidden)
		c.floats(prefix+name+"_conv1d.weight", linearWidth, 1, linearTaps)
	}
	for _, name := range []string{"f", "g"} {
		c.floats(prefix+name+"_a_proj.weight", linearDim, linearHidden)
		c.floats(prefix+name+"_b_proj.weight", linearWidth, linearDim)
	}
	c.floats(prefix+"b_proj.weight", linearHeads, linearHidden)
	c.floats(prefix+"A_log", 1, 1, linearHeads, 1)
	c.floats(prefix+"dt_bias", linearWidth)
	c.ones(prefix+"o_norm.weight", linearDim)
}

func (c *linearCheckpoint) latentAttention(prefix string) {
	c.floats(prefix+"q_proj.weight", linearHeads*(linearDim+linearUnrotated), linearHidden)
	c.floats(prefix+"kv_a_proj_with_mqa.weight", linearLatent+linearUnrotated, linearHidden)
	c.ones(prefix+"kv_a_layernorm.weight", linearLatent)
	c.floats(prefix+"kv_b_proj.weight", 2*linearWidth, linearLatent)
}

func (c *linearCheckpoint) mlp(prefix string, width int) {
	c.floats(prefix+"gate_proj.weight", width, linearHidden)
	c.floats(prefix+"up_proj.weight", width, linearHidden)
	c.floats(prefix+"down_proj.weight", linearHidden, width)
}

func (c *linearCheckpoint) floats(name string, shape ...int) {
	values := 1
	for _, size := range shape {
		values *= size
	}
	c.tensors = append(c.tensors, safetensors.Tensor{Name: name, DType: safetensors.BF16, Shape: shape, Data: c.stock.Matrix(quant.BF16, 1, values).Data})
}

func (c *linearCheckpoint) ones(name string, size int) {
	c.tensors = append(c.tensors, safetensors.Tensor{Name: name, DType: safetensors.BF16, Shape: []int{size}, Data: bytes.Repeat([]byte{0x80, 0x3f}, size)})
}

func (c *linearCheckpoint) packed(module string, rows, cols int) {
	tensors, err := quant.Tensors(module, c.stock.Matrix(quant.Int4, rows, cols))
	c.tensors, c.err = append(c.tensors, tensors...), cmp.Or(c.err, err)
}
