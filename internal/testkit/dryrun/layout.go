package dryrun

import (
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/safetensors"
)

func (f family) embedding() string            { return f.root + "model.embed_tokens" }
func (f family) head() string                 { return f.root + "lm_head" }
func (f family) layerPrefix(layer int) string { return fmt.Sprint(f.root, "model.layers.", layer, ".") }
func (f family) router(layer int) string      { return f.layerPrefix(layer) + f.mixtureName + "gate" }

func (f family) expertPrefix(layer, expert int) string {
	return fmt.Sprint(f.layerPrefix(layer), f.mixtureName, "experts.", expert, ".")
}

// storage gives the format of each kind of matrix that some maker packs.
type storage struct{ attention, mlp, experts format }

// A layout lists a checkpoint's tensors, with a circuit planted in them.
type layout struct {
	sizes
	storage
	circuit circuit
}

// targetShards has a file for each layer, the tables, the projector and the vision tower.
func (l layout) targetShards() (shards [][]tensor) {
	for i := range l.Layers {
		shards = append(shards, append(l.layer(l.layerPrefix(i), l.Hidden), l.feedForwardOf(i)...))
	}
	return append(shards, l.tables(l.embedding(), l.root+"model.norm", l.head()), l.projector(), l.visionTower())
}

func (l layout) draft() []tensor {
	tensors := slices.Concat(
		l.tables("embed_tokens", "norm", "lm_head"),
		l.matrix(asBF16, "fc", l.Hidden, len(l.taps)*l.Hidden),
		norm("layers.0.hidden_norm", l.Hidden),
		l.layer("layers.0.", 2*l.Hidden),
		l.feedForward(l.mlp, "layers.0.mlp.", usualNames, l.draftWidth, false),
	)
	for i := range l.taps {
		tensors = append(tensors, norm(fmt.Sprint("fc_norm.", i), l.Hidden)...)
	}
	return tensors
}

func (l layout) tables(embedding, finalNorm, head string) []tensor {
	return slices.Concat(
		l.matrix(asBF16, embedding, l.Vocabulary, l.Hidden),
		norm(finalNorm, l.Hidden),
		l.matrix(asBF16, head, l.Vocabulary, l.Hidden),
	)
}

// layer leaves out the feed-forward block.
func (l layout) layer(prefix string, inputs int) []tensor {
	attention := prefix + "self_attn."
	return slices.Concat(
		norm(prefix+"input_layernorm", l.Hidden),
		l.queries(attention, inputs),
		l.matrix(l.attention, attention+"kv_a_proj_with_mqa", l.LatentRank+l.RotaryDim, inputs),
		norm(attention+"kv_a_layernorm", l.LatentRank),
		l.matrix(l.attention, attention+"kv_b_proj", l.Heads*(l.PlainDim+l.ValueDim), l.LatentRank),
		l.matrix(l.attention, attention+"o_proj", l.Hidden, l.Heads*l.ValueDim),
		norm(prefix+"post_attention_layernorm", l.Hidden),
	)
}

func (l layout) queries(attention string, inputs int) []tensor {
	rows := l.Heads * (l.PlainDim + l.RotaryDim)
	if l.QueryRank == 0 {
		return l.matrix(l.attention, attention+"q_proj", rows, inputs)
	}
	return slices.Concat(
		l.matrix(l.attention, attention+"q_a_proj", l.QueryRank, inputs),
		norm(attention+"q_a_layernorm", l.QueryRank),
		l.matrix(l.attention, attention+"q_b_proj", rows, l.QueryRank),
	)
}

func (l layout) feedForwardOf(layer int) []tensor {
	if layer == 0 {
		return l.feedForward(l.mlp, l.layerPrefix(layer)+"mlp.", usualNames, l.DenseWidth, false)
	}
	tensors := append(l.routerOf(layer), l.feedForward(l.mlp, l.layerPrefix(layer)+l.mixtureName+"shared_experts.", usualNames, l.ExpertWidth, false)...)
	for expert := range l.Experts {
		tensors = append(tensors, l.feedForward(l.experts, l.expertPrefix(layer, expert), l.expertNames, l.ExpertWidth, expert < l.firstChosen())...)
	}
	return tensors
}

func (l layout) routerOf(layer int) []tensor {
	bias := tensor{name: l.router(layer) + ".e_score_correction_bias", dtype: l.biasType, shape: []int{l.Experts}}
	for expert := l.firstChosen(); expert < l.Experts; expert++ {
		bias.set(expert, 0, encode(l.biasType, choosingBias)...)
	}
	return append(l.matrix(asBF16, l.router(layer), l.Experts, l.Hidden), bias)
}

func (l layout) feedForward(store format, prefix string, names mlpNames, width int, idle bool) []tensor {
	matrix := func(name string, rows, cols int) []tensor {
		return store(linear{prefix + name, rows, cols, l.circuit[prefix+name], idle})
	}
	return slices.Concat(matrix(names.gate, width, l.Hidden), matrix(names.up, width, l.Hidden), matrix(names.down, l.Hidden, width))
}

func (l layout) matrix(store format, module string, rows, cols int) []tensor {
	return store(linear{module: module, rows: rows, cols: cols, wires: l.circuit[module]})
}

func norm(module string, width int) []tensor {
	weight := tensor{name: module + ".weight", dtype: safetensors.BF16, shape: []int{width}}
	for col := range width {
		weight.fill = append(weight.fill, bf16(normWeight(col, width))...)
	}
	return []tensor{weight}
}

func (l layout) projector() []tensor {
	merged := 4 * l.vision.Hidden
	return slices.Concat(
		biased("mm_projector.pre_norm", l.vision.Hidden),
		biased("mm_projector.proj.0", merged, merged),
		biased("mm_projector.proj.2", l.Hidden, merged),
	)
}

func (l layout) visionTower() []tensor {
	v := l.vision
	tensors := slices.Concat(
		biased("vision_tower.patch_embed.proj", v.Hidden, 3, v.Patch, v.Patch),
		[]tensor{{name: "vision_tower.patch_embed.pos_emb.weight", dtype: safetensors.BF16, shape: []int{v.Grid, v.Grid, v.Hidden}}},
		biased("vision_tower.encoder.final_layernorm", v.Hidden),
	)
	for i := range v.Layers {
		prefix := fmt.Sprint("vision_tower.encoder.blocks.", i, ".")
		tensors = slices.Concat(tensors,
			biased(prefix+"norm0", v.Hidden), biased(prefix+"wqkv", 3*v.Hidden, v.Hidden), biased(prefix+"wo", v.Hidden, v.Hidden),
			biased(prefix+"norm1", v.Hidden), biased(prefix+"mlp.fc0", v.Width, v.Hidden), biased(prefix+"mlp.fc1", v.Hidden, v.Width),
		)
	}
	return tensors
}

func biased(module string, shape ...int) []tensor {
	return []tensor{
		{name: module + ".weight", dtype: safetensors.BF16, shape: shape},
		{name: module + ".bias", dtype: safetensors.BF16, shape: shape[:1]},
	}
}
