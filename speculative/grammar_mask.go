package speculative

import (
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/depth"
)

// A GrammarMask is a [Mask] that only bans tokens, and whose extra methods make decoding faster.
//
// The decoder first chooses a token without the mask, and calls Allowed only if Accept refuses that token. This gives
// the same result as masking first, unless TopK, TopP or MinP is in use. With those filters the decoder masks first,
// except where the mask is loose. There, the few banned tokens still count towards the filters.
//
// Proposed tokens that the mask bans are dropped before the target runs, unless the verifier reads probabilities or
// the proposal stays on a device.
type GrammarMask interface {
	Mask
	// Allowed returns the tokens that may come next, as bits: token t is bit t%64 of word t/64. Tokens beyond the
	// slice are banned. The slice is read-only, and valid until the next Accept or Rewind.
	Allowed() ([]uint64, error)
	// Loose reports whether the mask is in free text, and bans no more than a few special tokens.
	Loose() bool
	// Expected returns up to most tokens that will very likely come next, such as text that the grammar forces. It
	// must leave the mask's position unchanged. If the request has a draft, the tokens are proposed without running
	// it, and are verified like any others.
	Expected(most int) []int
}

// loose reports whether a grammar is in free text after path. That is also true if it bans the path, since the next
// token then does not matter.
func (c *maskCursor) loose(path []int) bool {
	return c.grammar != nil && (!c.seek(path) || c.grammar.Loose())
}

// ban sets the logits that the grammar bans at its current position to −∞.
func (c *maskCursor) ban(logits []float32, ids []int) error {
	allowed, err := c.grammar.Allowed()
	if err != nil {
		return fmt.Errorf("the mask failed: %w", err)
	}
	if !slices.ContainsFunc(allowed, func(word uint64) bool { return word != 0 }) {
		return errNothingAllowed
	}
	// Adding, unlike assigning, preserves a NaN so that it is reported. The table avoids a branch.
	terms := [2]float32{float32(math.Inf(-1)), 0}
	for i := range logits {
		token, word := uint(i), uint64(0)
		if ids != nil {
			token = uint(ids[i])
		}
		if token/64 < uint(len(allowed)) {
			word = allowed[token/64]
		}
		logits[i] += terms[word>>(token%64)&1]
	}
	return nil
}

// Expected returns up to most tokens that the request's [GrammarMask] expects after the query's text followed by
// path. A draft can propose them without running, and continue from the last.
func (s *Sampler) Expected(path []int, most int) []int {
	if s == nil || s.mask == nil || s.mask.grammar == nil || most <= 0 || s.mask.loose(path) {
		return nil
	}
	tokens := s.mask.grammar.Expected(most)
	if tokens = tokens[:min(len(tokens), most)]; checkTokens("expected", tokens, s.vocabulary) != nil {
		return nil
	}
	return slices.Clone(tokens)
}

// expectedPrior is the initial estimate of the chance that an expected token is accepted.
const expectedPrior = 0.9

// proposeExpected proposes the tokens that the grammar expects, if there are at least as many as the draft's budget.
// They are rarely wrong, so they may exceed that budget for as long as the whole chain is more likely right than
// wrong.
func (t *turn) proposeExpected(budget int) bool {
	most := t.decoder.opts.DraftTokens
	if most == 0 {
		most = int(max(min(math.Log(0.5)/math.Log(t.expected.Chance(expectedPrior)), depth.Max), 1))
	}
	tokens := t.sampler.Expected(nil, min(most, t.room()))
	if len(tokens) == 0 || len(tokens) < budget {
		return false
	}
	t.proposal = certainChain(tokens, 0)
	return true
}

// countExpected learns from a proposal that proposeExpected made.
func (t *turn) countExpected(accepted int) {
	for i := range min(accepted+1, len(t.proposal.Tokens)) {
		t.expected.Count(i < accepted)
	}
}

// applyGrammar drops the proposed tokens that the grammar bans. If room is above 0, it also corrects a chain with the
// expected tokens, up to that length. It leaves sampled proposals unchanged, since a verifier that reads
// probabilities is exact only if it sees all their tokens.
func (s *Sampler) applyGrammar(p Proposal, room int) Proposal {
	if s.mask == nil || s.mask.grammar == nil || s.independent || p.Queued != nil {
		return p
	}
	kept, places := Proposal{Passes: p.Passes}, make([]int, len(p.Tokens))
	for i, parent := range p.Parents {
		if places[i] = len(kept.Tokens); s.mask.seek(p.tokensTo(i)) {
			if parent != Root {
				parent = places[parent]
			}
			kept.Tokens, kept.Parents = append(kept.Tokens, p.Tokens[i]), append(kept.Parents, parent)
		}
	}
	if room > 0 && isChain(Root, kept.Parents) {
		kept.Tokens = s.withExpected(kept.Tokens, room)
		kept.Parents = Chain(Root, len(kept.Tokens))
	}
	kept.Probabilities = make([][]float64, len(kept.Tokens))
	return kept
}

// withExpected finds the first place where a chain departs from the expected tokens, and replaces the rest with
// those, up to the given length.
func (s *Sampler) withExpected(chain []int, length int) []int {
	for at := 0; at <= len(chain); {
		expected := s.Expected(chain[:at], length-at)
		if end := at + len(expected); end > len(chain) || !slices.Equal(chain[at:end], expected) {
			return append(chain[:at], expected...)
		}
		at += max(len(expected), 1)
	}
	return chain
}
