package models

import (
	"fmt"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// draftParts are what EAGLE heads and block drafts both have around their layers.
type draftParts struct {
	tables *nn.Tables
	// TokenMap gives the target's token for each logit.
	TokenMap nn.TokenMap
	// fusionNorms are applied before fc. There is one for each tap, one for all the taps together, or none.
	fusionNorms []nn.Norm
	fc          nn.Projection
}

// loadDraftTables finds lm_head in m, and the rest in root. It takes the target's tables for those that
// the draft lacks. The tensors decide that, since tie_word_embeddings is wrong in some heads.
func (c *decoderConfig) loadDraftTables(m, root nn.Module, logits count, lentEmbedding, lentOutput quant.Matrix) draftParts {
	vocabulary := nn.Vocabulary{Embedding: root.Name("embed_tokens"), Output: "lm_head", Tokens: int(c.Vocabulary), Hidden: int(c.HiddenSize)}
	return draftParts{
		tables:   m.DraftTables(vocabulary, int(logits), lentEmbedding, lentOutput),
		TokenMap: m.TokenMap(int(logits), vocabulary.Tokens, root.Name("d2t"), "d2t"),
	}
}

func (p *draftParts) loadFusion(root nn.Module, c *decoderConfig, info speculative.DraftInfo, tapsReason string, normEachTap bool) {
	tapped, taps := info.HiddenSize, len(info.Taps)
	if shape := root.Model().Shape(root.Name("fc.weight")); len(shape) == 2 && shape[1]%tapped == 0 && shape[1]/tapped != taps {
		root.Model().Fail(fmt.Errorf("tensor fc.weight reads %d hidden states, but the taps are %v (%s)", shape[1]/tapped, info.Taps, tapsReason))
	}
	p.fc = root.Projection(nn.Linear{Name: "fc"}, int(c.HiddenSize), taps*tapped)
	for i := 0; normEachTap && i < taps; i++ {
		p.fusionNorms = append(p.fusionNorms, root.Norm(fmt.Sprint("fc_norm.", i), tapped, c.Epsilon))
	}
}

// Skips reports whether a tensor is d2t's inverse, or a trainer's copy of one of the target's.
func (*draftParts) Skips(tensor string) bool {
	tensor = strings.TrimPrefix(tensor, "model.")
	return tensor == "t2d" || strings.HasPrefix(tensor, "verifier_")
}

// Fuse turns rows of the target's taps, which it overwrites, into states.
func (p *draftParts) Fuse(states, taps backend.Tensor) {
	for i, norm := range p.fusionNorms {
		part := taps.Columns(i*taps.Cols/len(p.fusionNorms), (i+1)*taps.Cols/len(p.fusionNorms))
		norm.Apply(part, part)
	}
	p.fc.Apply(states, taps)
}

// afterLayers returns the taps that follow the layers with these ids.
func afterLayers(ids []int) (taps []int) {
	for _, id := range ids {
		taps = append(taps, id+1)
	}
	return taps
}
