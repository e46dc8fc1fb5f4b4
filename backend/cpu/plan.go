package cpu

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/positions"
)

type plan struct {
	ownership
	tokens    []token
	sequences []tokenRange
	claimed   *cache                // known to have memory for all the pages
	turns     map[*rotary][]float32 // for each token, a turn for each pair
}

// A tokenRange is one sequence's rows in a pass.
type tokenRange struct {
	first, end int
	pages      []int
}

// A token is a row of a pass.
type token struct {
	positions.Token
	slot int
}

// Plan implements [backend.Backend].
func (b *Backend) Plan(batch backend.Batch) backend.Plan {
	p := &plan{ownership: ownership{b}, turns: make(map[*rotary][]float32)}
	if err := batch.Check(); err != nil {
		b.require(false, "in Plan, "+err.Error())
		return p
	}
	for _, s := range batch {
		if s.New == 0 {
			continue
		}
		p.sequences = append(p.sequences, tokenRange{len(p.tokens), len(p.tokens) + s.New, slices.Clone(s.Pages)})
		for _, t := range positions.NewTokens(s) {
			p.tokens = append(p.tokens, token{t, s.Slot(t.Index)})
		}
	}
	return p
}
