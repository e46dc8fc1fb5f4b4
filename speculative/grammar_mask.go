package speculative

import (
	"fmt"
	"math"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/depth"
)

// A GrammarMask is a [Mask] that only bans, and that says enough of itself to make decoding faster.
//
// Where the mask cannot change a choice that it allows, the decoder chooses without it, and asks for
// Allowed only if that token is refused. It does the same wherever the mask is loose. There, the few banned
// tokens still count towards TopK, TopP and MinP.
type GrammarMask interface {
	Mask
	// Allowed has bit t%64 of word t/64 set for each token t that may come next. Tokens past its end may
	// not. It is read-only, and valid until the mask moves.
	Allowed() ([]uint64, error)
	// Loose reports whether the mask is in free text, and bans no more than a few special tokens.
	Loose() bool
	// Expected returns up to so many tokens that will very likely come next, such as those of a text that
	// the grammar forces. They become proposals that cost no draft pass. It leaves the mask where it was.
	Expected(most int) []int
}

// loose reports whether a grammar leaves the token after path all but free, or does not matter there.
func (c *maskCursor) loose(path []int) bool {
	return c.grammar != nil && (!c.seek(path) || c.grammar.Loose())
}

// ban is apply for a grammar, once it is at the path.
func (c *maskCursor) ban(logits []float32, ids []int) error {
	allowed, err := c.grammar.Allowed()
	if err != nil {
		return fmt.Errorf("the mask failed: %w", err)
	}
	if !slices.ContainsFunc(allowed, func(word uint64) bool { return word != 0 }) {
		return errNothingAllowed
	}
	// Adding keeps NaN in sight, and a table takes no branch.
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

// Expected returns up to so many tokens that the request's [GrammarMask] expects after the query's text and
// then path. A draft can propose them without running, and go on from the last.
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

// expectedPrior is the chance of an expected token's being right, until a generation shows otherwise.
const expectedPrior = 0.9

// proposeExpected gives a turn the tokens that its grammar expects, if they are no fewer than the draft may
// propose. They are so seldom wrong that they need no budget, and go as far as is more likely right than not.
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

// obey drops the proposed tokens that the grammar bans. If room is above 0, it also corrects a chain with
// the expected tokens, up to that length. It leaves sampled tokens alone, since a verifier that reads
// probabilities is exact only if it sees them all.
func (s *Sampler) obey(p Proposal, room int) Proposal {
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

// withExpected ends a chain with the first expected tokens that it lacks, up to a length.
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
