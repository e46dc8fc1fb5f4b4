package dryrun

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/safetensors"
)

type gptOSSSizes struct {
	Layers     int `json:"num_hidden_layers"`
	Vocabulary int `json:"vocab_size"`
	Hidden     int `json:"hidden_size"`
	Width      int `json:"intermediate_size"`
	Heads      int `json:"num_attention_heads"`
	KeyHeads   int `json:"num_key_value_heads"`
	HeadDim    int `json:"head_dim"`
	Experts    int `json:"num_local_experts"`
	Chosen     int `json:"num_experts_per_tok"`
	Window     int `json:"sliding_window"`
}

var (
	tinyGPTOSS = gptOSSSizes{4, 320, 64, 160, 8, 2, 16, 6, 3, 20}
	gptOSS20B  = gptOSSSizes{24, 201088, 2880, 2880, 64, 8, 64, 32, 4, 128}
)

// The planted weights follow a text of so many tokens, in the far corners of the matrices. Token i is
// column i of the residual stream. The last layer's last expert turns that into a vote for the next token, in
// column Hidden−1−i. Three columns after the tokens' take the last two layers' attention, and that expert's bias.
const (
	gptOSSSteps                          = 4
	windowColumn, fullColumn, biasColumn = gptOSSSteps, gptOSSSteps + 1, gptOSSSteps + 2

	// These are the codes for 1, 4 and ½, and the scale of all.
	gateCode, upCode, downCode, expertScale = 2, 6, 1, 0x1p-4
	plantedSink, plantedBias                = 4, 0.5
)

func (s gptOSSSizes) token(i int) int { return s.Vocabulary - 1 - i }

// BlankGPTOSS writes gpt-oss-20b, and a head in the layout of NVIDIA's.
func BlankGPTOSS(t testing.TB) (model, head string) {
	return gptOSS20B.write(t, gptOSS20B.config(t)), gptOSS20B.writeHead(t)
}

func (s gptOSSSizes) config(t testing.TB) object {
	config := fixture.JSON[object](t, fixture.Path("gpt-oss", configFile))
	for _, key := range []string{"layer_types", "rope_scaling", "rope_theta", "max_position_embeddings", "swiglu_alpha", "swiglu_limit"} {
		delete(config, key) // whose defaults are the published values
	}
	overlay(t, config, s)
	return config
}

func floatTensor(name string, shape ...int) tensor {
	return tensor{name: name, dtype: safetensors.BF16, shape: shape}
}

func unitNorm(module string, width int) tensor {
	weight := floatTensor(module+".weight", width)
	weight.fill = bf16(1)
	return weight
}

func (s gptOSSSizes) write(t testing.TB, config object) (dir string) {
	embedding, head := floatTensor("model.embed_tokens.weight", s.Vocabulary, s.Hidden), floatTensor("lm_head.weight", s.Vocabulary, s.Hidden)
	for i := range gptOSSSteps {
		embedding.set(s.token(i), i, bf16(1)...)
		head.set(s.token(i+1), s.Hidden-1-i, bf16(1)...)
	}
	shards := [][]tensor{{embedding, unitNorm("model.norm", s.Hidden), head}, nil}
	for i := range s.Layers {
		prefix := fmt.Sprint("model.layers.", i, ".")
		shards[1] = slices.Concat(shards[1], s.attention(prefix+"self_attn.", i), s.mixture(prefix+"mlp.", i == s.Layers-1),
			[]tensor{unitNorm(prefix+"input_layernorm", s.Hidden), unitNorm(prefix+"post_attention_layernorm", s.Hidden)})
	}
	dir = t.TempDir()
	writeShards(t, dir, "model-%05d-of-%05d.safetensors", shards)
	writeJSON(t, filepath.Join(dir, configFile), config)
	return dir
}

// attention gives every token an equal score, and a value of 1 in the last head.
func (s gptOSSSizes) attention(prefix string, layer int) []tensor {
	queries, keys := s.Heads*s.HeadDim, s.KeyHeads*s.HeadDim
	value, output, sinks := biased(prefix+"v_proj", keys, s.Hidden), biased(prefix+"o_proj", s.Hidden, queries), floatTensor(prefix+"sinks", s.Heads)
	if column := fullColumn - (s.Layers - 1 - layer); column >= windowColumn {
		value[1].set(keys-1, 0, bf16(1)...)
		output[0].set(column, queries-1, bf16(1)...)
		sinks.set(s.Heads-1, 0, bf16(plantedSink)...)
	}
	return slices.Concat(biased(prefix+"q_proj", queries, s.Hidden), biased(prefix+"k_proj", keys, s.Hidden), value, output, []tensor{sinks})
}

// mixture chooses the last experts, with equal weights.
func (s gptOSSSizes) mixture(prefix string, planted bool) []tensor {
	router := biased(prefix+"router", s.Experts, s.Hidden)
	for expert := s.Experts - s.Chosen; expert < s.Experts; expert++ {
		router[1].set(expert, 0, bf16(1)...)
	}
	gateUp, down := s.stack(prefix+"experts.gate_up_proj", 2*s.Width, s.Hidden), s.stack(prefix+"experts.down_proj", s.Hidden, s.Width)
	plant := func(stack []tensor, row, col int, code byte) {
		stack[0].set(s.Experts-1, row*stack[0].shape[2]*stack[0].shape[3]+col/2, code<<(col%2*4))
	}
	for i := 0; planted && i < gptOSSSteps; i++ {
		unit := s.Width - 1 - i
		plant(gateUp, 2*unit, i, gateCode)
		plant(gateUp, 2*unit+1, i, upCode)
		plant(down, s.Hidden-1-i, unit, downCode)
		gateUp[2].set(s.Experts-1, 2*unit, bf16(plantedBias)...)
		down[2].set(s.Experts-1, biasColumn, bf16(plantedBias)...)
	}
	return slices.Concat(router, gateUp, down)
}

// stack returns blocks, scales and biases. The chosen experts have real scales, since a hole is a subnormal one, which may be slow.
func (s gptOSSSizes) stack(name string, rows, cols int) []tensor {
	const group = 32
	scales := tensor{name: name + "_scales", dtype: safetensors.U8, shape: []int{s.Experts, rows, cols / group}}
	scales.set(s.Experts-s.Chosen, 0, bytes.Repeat([]byte{e8m0(expertScale)}, s.Chosen*rows*cols/group)...)
	return []tensor{
		{name: name + "_blocks", dtype: safetensors.U8, shape: []int{s.Experts, rows, cols / group, group / 2}},
		scales, floatTensor(name+"_bias", s.Experts, rows),
	}
}

// writeHead borrows both of the target's tables, and taps its last layer.
func (s gptOSSSizes) writeHead(t testing.TB) (dir string) {
	const layer, taps = "layers.0.", 3
	queries, keys, width := s.Heads*s.HeadDim, s.KeyHeads*s.HeadDim, 6*s.Hidden
	tensors := []tensor{unitNorm("input_norm", taps*s.Hidden)}
	for _, module := range []string{"norm", layer + "hidden_norm", layer + "input_layernorm", layer + "post_attention_layernorm"} {
		tensors = append(tensors, unitNorm(module, s.Hidden))
	}
	for module, shape := range map[string][]int{
		"fc": {s.Hidden, taps * s.Hidden}, layer + "self_attn.o_proj": {s.Hidden, queries},
		layer + "self_attn.q_proj": {queries, 2 * s.Hidden}, layer + "self_attn.k_proj": {keys, 2 * s.Hidden}, layer + "self_attn.v_proj": {keys, 2 * s.Hidden},
		layer + "mlp.gate_proj": {width, s.Hidden}, layer + "mlp.up_proj": {width, s.Hidden}, layer + "mlp.down_proj": {s.Hidden, width},
	} {
		tensors = append(tensors, floatTensor(module+".weight", shape...))
	}
	dir = t.TempDir()
	writeSparse(t, filepath.Join(dir, "model.safetensors"), tensors)
	writeJSON(t, filepath.Join(dir, configFile), object{
		"architectures": []string{"LlamaForCausalLMEagle3"}, "vocab_size": s.Vocabulary, "hidden_size": s.Hidden, "intermediate_size": width,
		"num_attention_heads": s.Heads, "num_key_value_heads": s.KeyHeads, "head_dim": s.HeadDim,
		"eagle_config": object{"norm_before_fc": true, "eagle_aux_hidden_state_layer_ids": []int{s.Layers - 2, s.Layers - 1, s.Layers}},
	})
	return dir
}
