package models

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// DFlash 2 is DFlash with convolutions along the block, around each attention and each MLP. Its
// selector keeps each row's best few tokens, and scores them anew by the token before.

type dflash2Config struct {
	Taps  count `json:"conv_kernel_size"`
	Group count `json:"conv_group_size"`
	Rank  count `json:"selector_rank"`
	TopK  count `json:"selector_top_k"`
}

func readDFlash2(file pyjson.Object, opts HeadOptions) (*Block, error) {
	var c dflash2Config
	defaults := blockDefaults(file)
	if file.Has("speculators_model_type") {
		c, defaults.SlidingSeesAhead = dflash2Config{Taps: 2, Group: 16, Rank: 256, TopK: 16}, true
	}
	block, keys, err := readBlock(file, opts, defaults)
	if err != nil {
		return nil, err
	}
	err = keys.Decode(&c)
	err = cmp.Or(err, positive("conv_kernel_size", c.Taps), positive("conv_group_size", c.Group), positive("selector_rank", c.Rank), positive("selector_top_k", c.TopK))
	switch l := &block.layer; {
	case err != nil:
		return nil, err
	case l.HiddenSize%c.Group != 0:
		return nil, fmt.Errorf("hidden_size (%d) is not a multiple of conv_group_size (%d)", l.HiddenSize, c.Group)
	case c.TopK > l.Vocabulary:
		return nil, fmt.Errorf("selector_top_k (%d) is more than vocab_size (%d)", c.TopK, l.Vocabulary)
	case block.DraftVocabulary != l.Vocabulary:
		return nil, fault.Unsupported("DFlash 2 with a draft_vocab_size other than vocab_size")
	}
	block.name, block.extend = "DFlash 2", c.extend
	return block, nil
}

func (c dflash2Config) extend(m nn.Module, n *BlockNetwork) {
	b, hidden, tokens, rank := n.backend, int(n.config.layer.HiddenSize), int(n.config.layer.Vocabulary), int(c.Rank)
	convolution := nn.Convolution{
		Kernel: "base_kernel", Projection: "kernel_projection",
		Hidden: hidden, Taps: int(c.Taps), Group: int(c.Group), Block: int(n.config.Size),
	}
	for i, layer := range n.layers {
		m := m.Sub("layers." + strconv.Itoa(i)).AsLayer(i)
		layer.attention = m.Sub("attention_conv").Convolver(convolution).Mixer(layer.attention)
		layer.mlp = m.Sub("mlp_conv").Convolver(convolution).FeedForward(layer.mlp)
	}

	m = m.Sub("candidate_selector")
	m.Model().Fail(cmp.Or(op.Check(b, op.KeepTop{}), op.Check(b, op.Rescore{})))
	predecessors, successors := m.Codebook("predecessor_codebook", tokens, rank), m.Codebook("successor_codebook", tokens, rank)
	projection := m.WholeProjection(nn.Linear{Name: "hidden_projection"}, rank, hidden)
	n.narrow = func(logits backend.Tensor) { op.Run(b, op.KeepTop{Dst: logits, Src: logits, K: int(c.TopK)}) }
	n.Follow = func(logits, outputs backend.Tensor, previous nn.Tokens) {
		projected := b.Alloc(outputs.Rows, rank)
		defer b.Free(projected)
		projection.Apply(projected, outputs)
		predecessors.With(logits.Rows, previous, func(rows backend.Tensor) { successors.Rescore(logits, rows, projected) })
	}
}
