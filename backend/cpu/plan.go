package cpu

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
)

type plan struct {
	holding
	tokens    []token
	sequences []tokenRange
	claimed   *cache             // known to have memory for all the pages
	turns     map[*rotary][]turn // for each token, a turn for each pair
}

// A tokenRange is one sequence's rows in a pass.
type tokenRange struct {
	first, end int
	pages      []int
}

// A token is a row of a pass. It sees its sequence's first span tokens, and then those of branch.
type token struct {
	slot   int
	span   int
	branch []int
}

func (t token) seen() int { return t.span + len(t.branch) }

// reach is the index, in its sequence, after the last token seen.
func (t token) reach() int {
	if len(t.branch) == 0 {
		return t.span
	}
	return t.branch[len(t.branch)-1] + 1
}

// Plan implements [backend.Backend].
func (b *Backend) Plan(batch backend.Batch) backend.Plan {
	p := &plan{holding: holding{b}, turns: make(map[*rotary][]turn)}
	if err := batch.Check(); err != nil {
		b.require(false, "Plan: "+err.Error())
		return p
	}
	for _, s := range batch {
		if s.New == 0 {
			continue
		}
		p.sequences = append(p.sequences, tokenRange{len(p.tokens), len(p.tokens) + s.New, slices.Clone(s.Pages)})
		p.tokens = append(p.tokens, tentativeTokens(s)[len(s.Parents)-s.New:]...)
	}
	return p
}

func tentativeTokens(s backend.Sequence) []token {
	tokens := make([]token, len(s.Parents))
	for i, parent := range s.Parents {
		t, index := token{span: s.Committed}, s.Committed+i
		if parent >= 0 {
			t = tokens[parent]
		}
		if t.slot = s.Slot(index); t.span == index {
			t.span++
		} else {
			t.branch = append(slices.Clip(t.branch), index)
		}
		tokens[i] = t
	}
	return tokens
}
