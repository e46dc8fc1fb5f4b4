package madeup

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"

	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// WithCheckpoint writes a model to a folder that lasts while use runs. Its routed experts are in
// INT4, the rest is in BF16, and all is the same on every run. Without a stock, its matrices have
// normal values. With one they are cut from it, which is fast enough for real widths.
func WithCheckpoint(s Sizes, stock *Stock, use func(dir string) error) error {
	c := newCheckpoint(s, stock)
	return c.with(c.model, use)
}

func newCheckpoint(s Sizes, stock *Stock) *checkpoint {
	return &checkpoint{Sizes: s, stock: stock, random: rand.New(rand.NewPCG(1, 2)), experts: quant.Int4}
}

// with writes the tensors that fill adds, and the config that it returns.
func (c *checkpoint) with(fill func() map[string]any, use func(dir string) error) (err error) {
	dir, err := os.MkdirTemp("", "kimi-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := c.write(dir, fill()); err != nil {
		return err
	}
	c.tensors, c.zeros = nil, nil
	runtime.GC() // or the heap would grow to twice their size
	return use(dir)
}

type checkpoint struct {
	Sizes
	stock   *Stock
	random  *rand.Rand
	tensors []safetensors.Tensor
	// experts is the format of the routed ones.
	experts quant.Format
	// zeros, if set, is what every matrix is cut from. The file has holes in their place.
	zeros []byte
	// unpacked lists the linear modules that stay in BF16.
	unpacked []string
	err      error
}

func (c *checkpoint) model() map[string]any {
	c.add("model.embed_tokens.weight", 0, 1, c.Vocabulary, c.Hidden)
	for i := range c.Layers {
		c.layer(fmt.Sprintf("model.layers.%d.", i), i)
	}
	c.norm("model.norm", c.Hidden)
	c.linear("lm_head", c.Vocabulary, c.Hidden)
	return c.config()
}

func (c *checkpoint) write(dir string, keys map[string]any) error {
	config, err := json.Marshal(keys)
	if err = cmp.Or(c.err, err); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(dir, "model.safetensors"))
	if err != nil {
		return err
	}
	w := &sparseWriter{file: file, zeros: c.zeros}
	return errors.Join(safetensors.Write(w, c.tensors, nil), file.Truncate(w.size), file.Sync(), file.Close(), os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
}

func (c *checkpoint) config() map[string]any {
	config := map[string]any{
		"model_type": "kimi_k2", "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": K2.Rope.Theta, "max_position_embeddings": 1 << 18,
		"num_key_value_heads": c.Heads, "q_lora_rank": c.QueryRank, "n_routed_experts": c.Experts, "n_shared_experts": 1,
		"num_experts_per_tok": c.Chosen, "n_group": 1, "topk_group": 1, "topk_method": "noaux_tc", "scoring_func": "sigmoid",
		"norm_topk_prob": c.Routing().Normalize, "routed_scaling_factor": c.Routing().Scale,
	}
	if c.States.Layers > 0 {
		layers := make([]int, c.Layers)
		for i := range layers {
			layers[i] = i + 1
		}
		config = map[string]any{
			"model_type": "kimi_linear", "model_max_length": 1 << 20, "rms_norm_eps": 1e-5,
			"num_experts": c.Experts, "num_shared_experts": 1, "num_experts_per_token": c.Chosen,
			"linear_attn_config": map[string]any{
				"kda_layers": layers[:c.States.Layers], "full_attn_layers": layers[c.States.Layers:], "num_heads": c.States.Heads, "head_dim": c.States.KeyDim,
			},
		}
	}
	maps.Copy(config, map[string]any{
		"first_k_dense_replace": 1, "moe_intermediate_size": c.ExpertWidth,
		"num_hidden_layers": c.Layers, "vocab_size": c.Vocabulary, "hidden_size": c.Hidden, "intermediate_size": c.DenseWidth,
		"num_attention_heads": c.Heads, "kv_lora_rank": c.LatentRank, "qk_nope_head_dim": c.PlainDim, "qk_rope_head_dim": c.RotaryDim, "v_head_dim": c.ValueDim,
	})
	if c.experts != quant.BF16 {
		quantization, err := quant.Config(c.experts, c.unpacked)
		config["quantization_config"], c.err = quantization, cmp.Or(c.err, err)
	}
	return config
}

var projections = [3]string{"gate_proj", "up_proj", "down_proj"}

func (c *checkpoint) layer(prefix string, index int) {
	c.norm(prefix+"input_layernorm", c.Hidden)
	if index < c.States.Layers {
		c.deltaAttention(prefix + "self_attn.")
	} else {
		c.latentAttention(prefix+"self_attn.", c.Hidden)
	}
	c.norm(prefix+"post_attention_layernorm", c.Hidden)
	if index == 0 {
		c.mlp(prefix+"mlp.", projections, c.DenseWidth, c.linear)
		return
	}
	block, routed := prefix+"mlp.", projections
	if c.States.Layers > 0 {
		block, routed = prefix+"block_sparse_moe.", [3]string{"w1", "w3", "w2"}
	}
	c.linear(block+"gate", c.Experts, c.Hidden)
	c.add(block+"gate.e_score_correction_bias", 0, 0.05, c.Experts)
	c.mlp(block+"shared_experts.", projections, c.ExpertWidth, c.linear)
	for i := range c.Experts {
		c.mlp(fmt.Sprintf("%sexperts.%d.", block, i), routed, c.ExpertWidth, c.expertLinear)
	}
}

func (c *checkpoint) latentAttention(prefix string, inputs int) {
	if c.QueryRank == 0 {
		c.linear(prefix+"q_proj", c.QueryWidth(), inputs)
	} else {
		c.linear(prefix+"q_a_proj", c.QueryRank, inputs)
		c.norm(prefix+"q_a_layernorm", c.QueryRank)
		c.linear(prefix+"q_b_proj", c.QueryWidth(), c.QueryRank)
	}
	c.linear(prefix+"kv_a_proj_with_mqa", c.LatentWidth(), inputs)
	c.norm(prefix+"kv_a_layernorm", c.LatentRank)
	c.linear(prefix+"kv_b_proj", c.ExpandedWidth(), c.LatentRank)
	c.linear(prefix+"o_proj", c.Hidden, c.AttentionWidth())
}

func (c *checkpoint) deltaAttention(prefix string) {
	heads, dim := c.States.Heads, c.States.KeyDim
	c.recurrence(prefix)
	c.add(prefix+"A_log", 0, 1, 1, 1, heads, 1)
	c.linear(prefix+"g_a_proj", dim, c.Hidden)
	c.linear(prefix+"g_b_proj", heads*dim, dim)
}

// recurrence leaves out the gate and A_log, in which Kimi's models differ.
func (c *checkpoint) recurrence(prefix string) {
	heads, dim := c.States.Heads, c.States.KeyDim
	for _, name := range []string{"q", "k", "v"} {
		c.linear(prefix+name+"_proj", heads*dim, c.Hidden)
		c.add(prefix+name+"_conv1d.weight", 0, 1, heads*dim, 1, c.States.Taps)
	}
	c.linear(prefix+"f_a_proj", dim, c.Hidden)
	c.linear(prefix+"f_b_proj", heads*dim, dim)
	c.linear(prefix+"b_proj", heads, c.Hidden)
	c.add(prefix+"dt_bias", 0, 1, heads*dim)
	c.norm(prefix+"o_norm", dim)
	c.linear(prefix+"o_proj", c.Hidden, heads*dim)
}

// mlp takes the names of its gate, up and down.
func (c *checkpoint) mlp(prefix string, names [3]string, width int, linear func(module string, rows, cols int)) {
	linear(prefix+names[0], width, c.Hidden)
	linear(prefix+names[1], width, c.Hidden)
	linear(prefix+names[2], c.Hidden, width)
}

func (c *checkpoint) norm(module string, size int) { c.add(module+".weight", 1, 0.1, size) }

// linear adds a matrix whose outputs are about as large as its inputs, so that errors neither grow nor vanish.
func (c *checkpoint) linear(module string, rows, cols int) {
	c.add(module+".weight", 0, 1/math.Sqrt(float64(cols)), rows, cols)
	c.unpacked = append(c.unpacked, module)
}

func (c *checkpoint) expertLinear(module string, rows, cols int) {
	if c.experts == quant.BF16 {
		c.linear(module, rows, cols)
		return
	}
	tensors, err := quant.Tensors(module, c.matrix(c.experts, rows, cols, 0, 1/math.Sqrt(float64(cols))))
	c.tensors, c.err = append(c.tensors, tensors...), cmp.Or(c.err, err)
}

func (c *checkpoint) add(name string, mean, deviation float64, shape ...int) {
	rows, cols := 1, 1
	for _, size := range shape {
		cols *= size
	}
	if len(shape) == 2 { // any other is loaded as a vector
		rows, cols = shape[0], shape[1]
	}
	c.tensors = append(c.tensors, safetensors.Tensor{Name: name, DType: safetensors.BF16, Shape: shape, Data: c.matrix(quant.BF16, rows, cols, mean, deviation).Data})
}

func (c *checkpoint) matrix(format quant.Format, rows, cols int, mean, deviation float64) quant.Matrix {
	if c.zeros != nil && rows > 1 {
		return cutMatrix(format, rows, cols, func(_ string, size int) []byte { return c.zeros[:size] })
	}
	if c.stock != nil && mean == 0 && deviation > 0 { // a stock has no values for norms, and no zeros
		return c.stock.Matrix(format, rows, cols)
	}
	values := make([]float32, rows*cols)
	for i := range values {
		values[i] = float32(mean + deviation*c.random.NormFloat64())
	}
	m, err := quant.FromFloats(values, cols, quant.BF16)
	if err == nil && format != quant.BF16 {
		m, err = quant.Quantize(m, quant.QuantizeOptions{Format: format})
	}
	c.err = cmp.Or(c.err, err)
	return m
}
