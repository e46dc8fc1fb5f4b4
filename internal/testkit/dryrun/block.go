package dryrun

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/eaglet/eaglet/safetensors"
)

// A BlockKind is the class of a block draft.
type BlockKind string

// Only the first has been published for Kimi K2. The others add their usual parts to its sizes.
const (
	DFlash  BlockKind = "DFlashDraftModel"
	DSpark  BlockKind = "DSparkDraftModel"
	DFlash2 BlockKind = "DFlash2DraftModel"
)

const blockRows, blockRank, convolutionTaps, convolutionGroup = 8, 256, 2, 16

// blockSizes are those in which a block draft differs from its target.
type blockSizes struct {
	layers, keyHeads, headDim int
	taps                      []int // as inputs of layers
}

func (s sizes) blockConfig(kind BlockKind) object {
	var layerIDs []int
	for _, tap := range s.block.taps {
		layerIDs = append(layerIDs, tap-1)
	}
	switches := object{"target_layer_ids": layerIDs, "mask_token_id": s.token(1)}
	switch kind {
	case DSpark:
		switches["markov_rank"] = blockRank
	case DFlash2:
		switches["selector_rank"], switches["selector_top_k"] = blockRank, 16
		switches["conv_kernel_size"], switches["conv_group_size"] = convolutionTaps, convolutionGroup
	}
	return object{
		"architectures": []BlockKind{kind}, "model_type": "qwen3", "block_size": blockRows, "dflash_config": switches,
		"vocab_size": s.Vocabulary, "hidden_size": s.Hidden, "intermediate_size": s.draftWidth, "rms_norm_eps": normEpsilon,
		"num_hidden_layers": s.block.layers, "num_target_layers": s.Layers, "max_position_embeddings": s.Positions,
		"num_attention_heads": s.Heads, "num_key_value_heads": s.block.keyHeads, "head_dim": s.block.headDim, "rope_theta": 50000,
		"rope_scaling": object{"rope_type": "yarn", "factor": 64, "original_max_position_embeddings": s.Positions / 64, "mscale": 1, "mscale_all_dim": 1},
	}
}

// writeBlock returns the folder of a draft that borrows its target's tables.
func (s sizes) writeBlock(t testing.TB, kind BlockKind, config object) (dir string) {
	dir = t.TempDir()
	writeJSON(t, filepath.Join(dir, configFile), config)
	writeSparse(t, filepath.Join(dir, "model.safetensors"), layout{sizes: s, circuit: blockCircuit(s)}.blockDraft(kind))
	return dir
}

func (l layout) blockDraft(kind BlockKind) []tensor {
	matrix := func(module string, rows, cols int) []tensor { return l.matrix(asBF16, module, rows, cols) }
	tensors := slices.Concat(matrix("fc", l.Hidden, len(l.block.taps)*l.Hidden), norm("hidden_norm", l.Hidden), norm("norm", l.Hidden))
	queries, keys := l.Heads*l.block.headDim, l.block.keyHeads*l.block.headDim
	for i := range l.block.layers {
		prefix := fmt.Sprint("layers.", i, ".")
		attention := prefix + "self_attn."
		tensors = slices.Concat(tensors,
			norm(prefix+"input_layernorm", l.Hidden), norm(prefix+"post_attention_layernorm", l.Hidden),
			matrix(attention+"q_proj", queries, l.Hidden), norm(attention+"q_norm", l.block.headDim),
			matrix(attention+"k_proj", keys, l.Hidden), norm(attention+"k_norm", l.block.headDim),
			matrix(attention+"v_proj", keys, l.Hidden), matrix(attention+"o_proj", l.Hidden, queries),
			l.feedForward(asBF16, prefix+"mlp.", usualNames, l.draftWidth, false),
		)
		for _, module := range []string{prefix + "attention_conv.", prefix + "mlp_conv."} {
			if kind == DFlash2 {
				kernel := tensor{name: module + "base_kernel", dtype: safetensors.BF16, shape: []int{2, convolutionTaps, l.Hidden}}
				tensors = append(append(tensors, kernel), matrix(module+"kernel_projection", 2*convolutionTaps*l.Hidden/convolutionGroup, l.Hidden)...)
			}
		}
	}
	switch kind {
	case DSpark:
		tensors = slices.Concat(tensors, matrix("markov_head.markov_w1", l.Vocabulary, blockRank), matrix("markov_head.markov_w2", l.Vocabulary, blockRank))
	case DFlash2:
		tensors = slices.Concat(tensors, matrix("candidate_selector.hidden_projection", blockRank, l.Hidden),
			matrix("candidate_selector.predecessor_codebook", l.Vocabulary, blockRank), matrix("candidate_selector.successor_codebook", l.Vocabulary, blockRank))
	}
	return tensors
}
