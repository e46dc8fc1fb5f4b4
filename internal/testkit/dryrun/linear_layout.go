package dryrun

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/safetensors"
)

const linearFixture = "kimi-linear-int4"

var kimiLinear = family{mixtureName: "block_sparse_moe.", expertNames: mlpNames{"w1", "w3", "w2"}, biasType: safetensors.BF16, routedScaling: 2.446}

// linearSizes describes a Kimi-Linear, whose last layer has MLA, and the one before it KDA.
type linearSizes struct {
	sizes
	deltaHeads, deltaDim int
	latentLayers         []int // counted from 1, as in config.json
	shardBytes           int64
}

const taps = 4

var fullLinear = linearSizes{
	sizes: sizes{
		layerSizes: layerSizes{
			Vocabulary: 163840, Hidden: 2304, Positions: 1 << 20, Heads: 32, LatentRank: 512, PlainDim: 128, RotaryDim: 64, ValueDim: 128,
		},
		Layers: 27, DenseWidth: 9216, ExpertWidth: 1024, Experts: 256, Chosen: 8, family: kimiLinear,
	},
	deltaHeads: 32, deltaDim: 128, latentLayers: []int{4, 8, 12, 16, 20, 24, 27}, shardBytes: 5000 * megabyte,
}

// tinyLinear is the fixture's size.
var tinyLinear = linearSizes{
	sizes: sizes{
		layerSizes: layerSizes{Vocabulary: 320, Hidden: 32, Positions: 4096, Heads: 2, LatentRank: 32, PlainDim: 24, RotaryDim: 8, ValueDim: 32},
		Layers:     5, DenseWidth: 128, ExpertWidth: 64, Experts: 5, Chosen: 2, family: kimiLinear,
	},
	deltaHeads: 4, deltaDim: 16, latentLayers: []int{3, 5}, shardBytes: 100_000,
}

func (s linearSizes) deltaWidth() int         { return s.deltaHeads * s.deltaDim }
func (s linearSizes) isLatent(layer int) bool { return slices.Contains(s.latentLayers, layer+1) }

// config gives the fixture's config these sizes. Its skip list goes stale, as in [resizedConfigs].
func (s linearSizes) config(t testing.TB) object {
	config := fixture.JSON[object](t, fixture.Path(linearFixture, configFile))
	s.resize(t, config)
	return config
}

func (s linearSizes) resize(t testing.TB, config object) {
	var deltaLayers []int
	for layer := range s.Layers {
		if !s.isLatent(layer) {
			deltaLayers = append(deltaLayers, layer+1)
		}
	}
	overlay(t, config["linear_attn_config"], object{
		"num_heads": s.deltaHeads, "head_dim": s.deltaDim, "kda_layers": deltaLayers, "full_attn_layers": s.latentLayers,
	})
	overlay(t, config, object{
		"vocab_size": s.Vocabulary, "hidden_size": s.Hidden, "model_max_length": s.Positions, "num_hidden_layers": s.Layers,
		"num_attention_heads": s.Heads, "num_key_value_heads": s.Heads, "kv_lora_rank": s.LatentRank,
		"qk_nope_head_dim": s.PlainDim, "qk_rope_head_dim": s.RotaryDim, "v_head_dim": s.ValueDim,
		"intermediate_size": s.DenseWidth, "moe_intermediate_size": s.ExpertWidth,
		"num_experts": s.Experts, "num_experts_per_token": s.Chosen, "rms_norm_eps": normEpsilon,
	})
}

// write returns a folder that is removed when the test ends.
func (s linearSizes) write(t testing.TB, experts format, config object) (dir string) {
	dir = t.TempDir()
	l := layout{s.sizes, storage{attention: asBF16, mlp: asBF16, experts: experts}, linearCircuit(s)}
	tensors := l.matrix(asBF16, s.embedding(), s.Vocabulary, s.Hidden)
	for layer := range s.Layers {
		if s.isLatent(layer) {
			tensors = append(tensors, l.layer(s.layerPrefix(layer), s.Hidden)...)
		} else {
			tensors = append(tensors, s.deltaLayer(l, s.layerPrefix(layer))...)
		}
		tensors = append(tensors, l.feedForwardOf(layer)...)
	}
	tensors = slices.Concat(tensors, norm("model.norm", s.Hidden), l.matrix(asBF16, s.head(), s.Vocabulary, s.Hidden))
	writeShards(t, dir, "model-%05d-of-%05d.safetensors", fillShards(tensors, s.shardBytes))
	writeJSON(t, filepath.Join(dir, configFile), config)
	return dir
}

// deltaLayer leaves out the feed-forward block.
func (s linearSizes) deltaLayer(l layout, prefix string) []tensor {
	attention, width, v := prefix+"self_attn.", s.deltaWidth(), plantedVectors(s)
	matrix := func(name string, rows, cols int) []tensor { return l.matrix(l.attention, attention+name, rows, cols) }
	filled := func(name string, dtype safetensors.DType, values []float64, shape ...int) []tensor {
		vector := tensor{name: attention + name, dtype: dtype, shape: shape}
		for _, value := range values {
			vector.fill = append(vector.fill, encode(dtype, value)...)
		}
		return []tensor{vector}
	}
	tensors := slices.Concat(
		norm(prefix+"input_layernorm", s.Hidden),
		matrix("f_a_proj", s.deltaDim, s.Hidden), matrix("f_b_proj", width, s.deltaDim),
		matrix("g_a_proj", s.deltaDim, s.Hidden), matrix("g_b_proj", width, s.deltaDim),
		matrix("b_proj", s.deltaHeads, s.Hidden),
		filled("A_log", safetensors.F32, v.logRates, 1, 1, s.deltaHeads, 1),
		filled("dt_bias", safetensors.F32, v.biases, width),
		norm(attention+"o_norm", s.deltaDim),
		matrix("o_proj", s.Hidden, width),
		norm(prefix+"post_attention_layernorm", s.Hidden),
	)
	for i, input := range convolved {
		tensors = slices.Concat(tensors, matrix(input+"_proj", width, s.Hidden), filled(input+"_conv1d.weight", safetensors.BF16, v.taps[i], width, 1, taps))
	}
	return tensors
}

// fillShards cuts as save_pretrained does, so a module's codes and scales may part.
func fillShards(tensors []tensor, limit int64) (shards [][]tensor) {
	var room int64
	for _, t := range tensors {
		if t.size() > room {
			shards, room = append(shards, nil), limit
		}
		shards[len(shards)-1], room = append(shards[len(shards)-1], t), room-t.size()
	}
	return shards
}
