package models

import (
	"cmp"
	"errors"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// DSpark is DFlash whose anchor row guesses too. A Markov head adjusts each row's logits to the token
// before its guess, and a confidence head says how likely that guess is to be accepted.

type dsparkConfig struct {
	MarkovRank count  `json:"markov_rank"`
	MarkovType string `json:"markov_head_type"`
	// Without the switch, there is a confidence head if it had a share of the training loss.
	Confidence           *bool   `json:"enable_confidence_head"`
	ConfidenceLoss       float64 `json:"confidence_head_alpha"`
	ConfidenceSeesMarkov bool    `json:"confidence_head_with_markov"`
}

func readDSpark(file pyjson.Object, opts HeadOptions) (*Block, error) {
	defaults := blockDefaults(file)
	defaults.FromAnchor = true
	block, keys, err := readBlock(file, opts, defaults)
	if err != nil {
		return nil, err
	}
	var c dsparkConfig
	if block.Speculator != "" {
		c = dsparkConfig{MarkovRank: 256, Confidence: new(true), ConfidenceSeesMarkov: true}
	}
	err = keys.Decode(&c)
	c.Confidence = cmp.Or(c.Confidence, new(c.ConfidenceLoss > 0))
	switch {
	case err != nil:
		return nil, err
	case c.MarkovRank < 0:
		return nil, errors.New("markov_rank is negative")
	case c.MarkovRank > 0 && !strings.EqualFold(cmp.Or(c.MarkovType, "vanilla"), "vanilla"):
		return nil, fault.Unsupported("markov_head_type %q, only vanilla", c.MarkovType)
	case c.MarkovRank == 0 && *c.Confidence && c.ConfidenceSeesMarkov:
		return nil, errors.New("confidence_head_with_markov needs a positive markov_rank")
	case c.MarkovRank > 0 || *c.Confidence: // DeepSpec's DFlash has neither
		block.name, block.extend = "DSpark", c.extend
	}
	return block, nil
}

func (c dsparkConfig) extend(m nn.Module, n *BlockNetwork) {
	if m.Has("logit_head.markov_head.markov_w1") || m.Has("logit_head.confidence_head.proj") { // as SpecForge first saved them
		m = m.Sub("logit_head")
	}
	l, rank := &n.config.layer, int(c.MarkovRank)
	var tokens nn.Codebook
	if rank > 0 {
		tokens = m.Codebook("markov_head.markov_w1", int(l.Vocabulary), rank)
		bias := m.WholeProjection(nn.Linear{Name: "markov_head.markov_w2"}, int(n.config.DraftVocabulary), rank)
		n.Follow = func(logits, _ backend.Tensor, previous nn.Tokens) {
			tokens.With(logits.Rows, previous, func(rows backend.Tensor) { bias.Add(logits, rows) })
		}
	}
	if !*c.Confidence {
		return
	}
	hidden, inputs := int(l.HiddenSize), int(l.HiddenSize)
	if c.ConfidenceSeesMarkov {
		inputs += rank
	}
	odds := m.ExactProjection("confidence_head.proj", 1, inputs)
	n.Confidence = func(dst, outputs backend.Tensor, previous nn.Tokens) {
		features := n.backend.Alloc(outputs.Rows, inputs)
		defer n.backend.Free(features)
		if n.backend.Copy(features.Columns(0, hidden), outputs); c.ConfidenceSeesMarkov {
			tokens.Embed(features.Columns(hidden, inputs), previous)
		}
		odds.Apply(dst, features)
	}
}
