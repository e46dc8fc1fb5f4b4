package dryrun

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/safetensors"
)

const (
	qwenFixture              = "qwen3.5-moe"
	qwenDecoder, qwenMTP     = "model.language_model.", "mtp.layers.0."
	qwenLinear, qwenFull     = "linear_attention", "full_attention"
	qwenEmbedding, qwenTower = qwenDecoder + "embed_tokens", "model.visual."
)

// qwenSizes describes a Qwen3.5-MoE. Tags are the keys of its text_config.
type qwenSizes struct {
	Vocabulary    int      `json:"vocab_size"`
	Hidden        int      `json:"hidden_size"`
	Positions     int      `json:"max_position_embeddings"`
	Layers        int      `json:"num_hidden_layers"`
	LayerTypes    []string `json:"layer_types"`
	Heads         int      `json:"num_attention_heads"`
	KeyHeads      int      `json:"num_key_value_heads"`
	HeadDim       int      `json:"head_dim"`
	Biased        bool     `json:"attention_bias"`
	DeltaHeads    int      `json:"linear_num_value_heads"`
	DeltaDim      int      `json:"linear_value_head_dim"`
	DeltaKeyHeads int      `json:"linear_num_key_heads"`
	DeltaKeyDim   int      `json:"linear_key_head_dim"`
	Taps          int      `json:"linear_conv_kernel_dim"`
	Experts       int      `json:"num_experts"`
	Chosen        int      `json:"num_experts_per_tok"`
	ExpertWidth   int      `json:"moe_intermediate_size"`
	SharedWidth   int      `json:"shared_expert_intermediate_size"`
	Epsilon       float64  `json:"rms_norm_eps"`
}

// qwenVisionSizes has the keys of its vision_config.
type qwenVisionSizes struct {
	Layers    int `json:"depth"`
	Hidden    int `json:"hidden_size"`
	Width     int `json:"intermediate_size"`
	Patch     int `json:"patch_size"`
	Positions int `json:"num_position_embeddings"`
}

// tinyQwenConfig is the fixture's.
func tinyQwenConfig(t testing.TB) object {
	return fixture.JSON[object](t, fixture.Path(qwenFixture, configFile))
}

// fullQwenConfig gives that the sizes of Qwen3.5-122B-A10B.
func fullQwenConfig(t testing.TB) object {
	config := tinyQwenConfig(t)
	overlay(t, config["text_config"], qwenSizes{
		Vocabulary: 248320, Hidden: 3072, Positions: 1 << 18, Layers: 48, LayerTypes: slices.Repeat([]string{qwenLinear, qwenLinear, qwenLinear, qwenFull}, 12),
		Heads: 32, KeyHeads: 2, HeadDim: 256, DeltaHeads: 64, DeltaDim: 128, DeltaKeyHeads: 16, DeltaKeyDim: 128, Taps: 4,
		Experts: 256, Chosen: 8, ExpertWidth: 1024, SharedWidth: 1024, Epsilon: 1e-6,
	})
	overlay(t, config["vision_config"], qwenVisionSizes{Layers: 27, Hidden: 1152, Width: 4304, Patch: 16, Positions: 2304})
	return config
}

// A qwenLayout lists the tensors of a config, in BF16, with a circuit planted in them.
type qwenLayout struct {
	qwenSizes
	vision  qwenVisionSizes
	circuit circuit
	config  object
}

func newQwenLayout(t testing.TB, config object) qwenLayout {
	l := qwenLayout{config: config}
	for key, sizes := range map[string]any{"text_config": &l.qwenSizes, "vision_config": &l.vision} {
		text, err := json.Marshal(config[key])
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, sizes))
	}
	l.circuit = qwenCircuit(l.qwenSizes)
	return l
}

func (s qwenSizes) layerPrefix(layer int) string {
	return fmt.Sprint(qwenDecoder, "layers.", layer, ".")
}
func (s qwenSizes) deltaKeys() int     { return s.DeltaKeyHeads * s.DeltaKeyDim }
func (s qwenSizes) deltaValues() int   { return s.DeltaHeads * s.DeltaDim }
func (s qwenSizes) deltaChannels() int { return 2*s.deltaKeys() + s.deltaValues() }

// write returns a folder that is removed when the test ends.
func (l qwenLayout) write(t testing.TB) (dir string) {
	const shardBytes = 6500 * megabyte
	tensors := slices.Concat(
		l.matrix(qwenEmbedding, l.Vocabulary, l.Hidden), centeredNorm(qwenDecoder+"norm", l.Hidden), l.matrix("lm_head", l.Vocabulary, l.Hidden),
		centeredNorm("mtp.pre_fc_norm_embedding", l.Hidden), centeredNorm("mtp.pre_fc_norm_hidden", l.Hidden), centeredNorm("mtp.norm", l.Hidden),
		l.matrix("mtp.fc", l.Hidden, 2*l.Hidden), l.layer(qwenMTP, qwenFull), l.visionTower(),
	)
	for i, kind := range l.LayerTypes {
		tensors = append(tensors, l.layer(l.layerPrefix(i), kind)...)
	}
	dir = t.TempDir()
	writeShards(t, dir, "model.safetensors-%05d-of-%05d.safetensors", fillShards(tensors, shardBytes))
	writeJSON(t, filepath.Join(dir, configFile), l.config)
	return dir
}

func (l qwenLayout) matrix(module string, rows, cols int) []tensor {
	return asBF16(linear{module: module, rows: rows, cols: cols, wires: l.circuit[module]})
}

func (l qwenLayout) layer(prefix, kind string) []tensor {
	mixer, mlp := l.attention(prefix+"self_attn."), prefix+"mlp."
	if kind == qwenLinear {
		mixer = l.delta(prefix + "linear_attn.")
	}
	tensors := slices.Concat(
		centeredNorm(prefix+"input_layernorm", l.Hidden), mixer, centeredNorm(prefix+"post_attention_layernorm", l.Hidden),
		l.matrix(mlp+"gate", l.Experts, l.Hidden), l.mlp(mlp+"shared_expert.", l.SharedWidth), l.matrix(mlp+"shared_expert_gate", 1, l.Hidden),
	)
	if prefix != qwenMTP {
		return slices.Concat(tensors, l.stack(mlp+"experts.gate_up_proj", 2*l.ExpertWidth, l.Hidden), l.stack(mlp+"experts.down_proj", l.Hidden, l.ExpertWidth))
	}
	for expert := range l.Experts {
		tensors = append(tensors, l.mlp(fmt.Sprint(mlp, "experts.", expert, "."), l.ExpertWidth)...)
	}
	return tensors
}

func (l qwenLayout) mlp(prefix string, width int) []tensor {
	return slices.Concat(l.matrix(prefix+"gate_proj", width, l.Hidden), l.matrix(prefix+"up_proj", width, l.Hidden), l.matrix(prefix+"down_proj", l.Hidden, width))
}

// stack has its wires in the last expert's matrix.
func (l qwenLayout) stack(name string, rows, cols int) []tensor {
	stack := tensor{name: name, dtype: safetensors.BF16, shape: []int{l.Experts, rows, cols}}
	for _, w := range l.circuit[name] {
		stack.set(l.Experts-1, w.row*cols+w.col, bf16(w.weight())...)
	}
	return []tensor{stack}
}

func (l qwenLayout) attention(prefix string) []tensor {
	tensors := slices.Concat(centeredNorm(prefix+"q_norm", l.HeadDim), centeredNorm(prefix+"k_norm", l.HeadDim))
	queries, keys := l.Heads*l.HeadDim, l.KeyHeads*l.HeadDim
	for name, shape := range map[string][2]int{"q_proj": {2 * queries, l.Hidden}, "k_proj": {keys, l.Hidden}, "v_proj": {keys, l.Hidden}, "o_proj": {l.Hidden, queries}} {
		if tensors = append(tensors, l.matrix(prefix+name, shape[0], shape[1])...); l.Biased {
			tensors = append(tensors, tensor{name: prefix + name + ".bias", dtype: safetensors.BF16, shape: shape[:1]})
		}
	}
	return tensors
}

func (l qwenLayout) delta(prefix string) []tensor {
	return slices.Concat(
		l.matrix(prefix+"in_proj_qkv", l.deltaChannels(), l.Hidden), l.matrix(prefix+"in_proj_z", l.deltaValues(), l.Hidden),
		l.matrix(prefix+"in_proj_a", l.DeltaHeads, l.Hidden), l.matrix(prefix+"in_proj_b", l.DeltaHeads, l.Hidden),
		l.matrix(prefix+"out_proj", l.Hidden, l.deltaValues()),
		tabulated(prefix+"conv1d.weight", safetensors.BF16, qwenTap, l.deltaChannels(), 1, l.Taps),
		tabulated(prefix+"A_log", safetensors.F32, qwenLogRate, l.DeltaHeads),
		tabulated(prefix+"dt_bias", safetensors.BF16, qwenDecayBias, l.DeltaHeads),
		tabulated(prefix+"norm.weight", safetensors.F32, func(col int) float64 { return normWeight(col, l.DeltaDim) }, l.DeltaDim),
	)
}

// centeredNorm is [norm] for one that multiplies by 1 + weight.
func centeredNorm(module string, width int) []tensor {
	return tabulated(module+".weight", safetensors.BF16, func(col int) float64 { return normWeight(col, width) - 1 }, width)
}

func tabulated(name string, dtype safetensors.DType, value func(index int) float64, shape ...int) []tensor {
	t := tensor{name: name, dtype: dtype, shape: shape}
	for i := 0; int64(len(t.fill)) < t.size(); i++ {
		t.fill = append(t.fill, encode(dtype, value(i))...)
	}
	return []tensor{t}
}

func (l qwenLayout) visionTower() []tensor {
	const colours, frames, mergedPatches = 3, 2, 4
	v := l.vision
	merged := mergedPatches * v.Hidden
	tensors := slices.Concat(
		biased(qwenTower+"patch_embed.proj", v.Hidden, colours, frames, v.Patch, v.Patch), l.matrix(qwenTower+"pos_embed", v.Positions, v.Hidden),
		biased(qwenTower+"merger.norm", v.Hidden), biased(qwenTower+"merger.linear_fc1", merged, merged), biased(qwenTower+"merger.linear_fc2", l.Hidden, merged),
	)
	for i := range v.Layers {
		prefix := fmt.Sprint(qwenTower, "blocks.", i, ".")
		tensors = slices.Concat(tensors,
			biased(prefix+"norm1", v.Hidden), biased(prefix+"attn.qkv", 3*v.Hidden, v.Hidden), biased(prefix+"attn.proj", v.Hidden, v.Hidden),
			biased(prefix+"norm2", v.Hidden), biased(prefix+"mlp.linear_fc1", v.Width, v.Hidden), biased(prefix+"mlp.linear_fc2", v.Hidden, v.Width),
		)
	}
	return tensors
}
