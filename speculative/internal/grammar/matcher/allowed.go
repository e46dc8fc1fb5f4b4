package matcher

import (
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// A tokenSet is the tokens that may follow a state. It is immutable.
type tokenSet struct {
	// base may be nil, or shared with other sets.
	base           bitset
	added, removed []int32
}

// paint writes the set over bits.
func (t *tokenSet) paint(bits bitset) {
	clear(bits[copy(bits, t.base):])
	for _, token := range t.added {
		bits.add(token)
	}
	for _, token := range t.removed {
		bits.remove(token)
	}
}

func (a *automaton) allowed(s *state) *tokenSet {
	if s.tokens != nil {
		return s.tokens
	}
	v := a.vocabulary
	if wide := a.state(a.deriver.Widen(s.node, v.longest)); wide != s {
		s.tokens = a.allowed(wide)
		return s.tokens
	}
	a.found = a.found[:0]
	set := &tokenSet{base: a.findText(s)}
	if s.node.Nullable() {
		a.found = append(a.found, v.endTokens...)
	}
	for _, token := range a.survey.Tokens {
		if v.ends.has(token) {
			continue
		} else if a.stepToken(s, token, nil) != nil {
			a.found = append(a.found, int32(token))
		} else {
			set.removed = append(set.removed, int32(token))
		}
	}
	if free := s.node.InFreeText(); free || len(a.found) > len(v.text) {
		bits := v.newBitset()
		(&tokenSet{base: set.base, added: a.found}).paint(bits)
		for i := 0; free && i < len(bits); i++ {
			bits[i] |= v.special[i]
		}
		for _, token := range set.removed {
			bits.remove(token)
		}
		set = &tokenSet{base: bits}
		a.grown += 8 * len(bits)
	} else {
		set.added = slices.Clone(a.found)
	}
	s.tokens = set
	a.grown += 80 + 4*(len(set.added)+len(set.removed))
	return set
}

// findText finds the tokens of text that may follow a state. It returns those that are ready-made.
func (a *automaton) findText(s *state) bitset {
	v := a.vocabulary
	if s.node.TakesAnyBytes() {
		return v.text
	}
	for _, slice := range v.slices {
		length, exact := a.deriver.Reach(s.node, slice.probe)
		if !exact && length < expr.SearchedReach {
			continue
		}
		if a.walk(slice.others, &slice.others[0], s); !exact {
			a.walk(slice.long, &slice.long[0], s)
		}
		return slice.tokensUpTo(length)
	}
	a.walk(v.all, &v.all[0], s)
	return nil
}

// walk finds the tokens below a node whose further bytes may follow a state.
func (a *automaton) walk(t trie, n *trieNode, s *state) {
	if s.afterGap != nil {
		a.walkGap(t, n, s.gap, s.afterGap)
		return
	}
	children := t.below(n)
	for i := range children {
		child := &children[i]
		if !s.first.Has(child.label) {
			continue
		}
		var next *state
		if edge := s.edge[child.label]; edge != 0 { // step, by hand for speed
			next = s.next[edge-1]
		} else {
			next = a.derive(s, child.label)
		}
		if next == nil {
			continue
		}
		if child.token != noToken {
			a.found = append(a.found, child.token)
		}
		if child.children > 0 {
			a.walk(t, child, next)
		}
	}
}

// walkGap is walk for white space and then a state. It spares each gap a state for every width.
func (a *automaton) walkGap(t trie, n *trieNode, gap expr.Gap, after *state) {
	a.walk(t, n, after)
	children := t.below(n)
	for i := 0; i < len(children) && children[i].label <= ' '; i++ {
		child := &children[i]
		if rest := gap.Next(child.label); rest >= 0 {
			if child.token != noToken {
				a.found = append(a.found, child.token)
			}
			if child.children > 0 {
				a.walkGap(t, child, rest, after)
			}
		}
	}
}
