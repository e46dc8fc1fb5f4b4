package matcher

import (
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// bytesPerToken is a generous average, which sets how much text to look ahead. mostExpected bounds the tokens.
	bytesPerToken, mostExpected = 8, 256
	// mergingTokens is how many tokens at the end of a text may merge with what follows.
	mergingTokens = 3
	// A state with so many first bytes is in open text, which will likely go on with a word.
	openText = 64
)

// Expected returns up to most tokens that will very likely come next, all of which are allowed in turn.
func (m *Mask) Expected(most int) (tokens []int) {
	a, p := m.automaton, m.place()
	if p.node == nil || p.node.InFreeText() {
		return nil
	}
	if a.run(func() { tokens = a.expect(p, min(most, mostExpected)) }) != nil {
		return nil
	}
	return tokens
}

func (a *automaton) expect(p place, most int) (tokens []int) {
	s, last := a.state(p.node), int(p.token)
	for len(tokens) < most {
		next, whole := a.expectTokens(s, p.layout, last, most-len(tokens))
		for _, last = range next {
			if s = a.stepToken(s, last, &p.layout); s == nil || len(tokens) == most {
				return tokens
			}
			tokens = append(tokens, last)
		}
		if !whole || len(next) == 0 {
			break
		}
	}
	return tokens
}

// expectTokens returns the marker or the text that is expected after the token last, and whether
// that is all up to a marker.
func (a *automaton) expectTokens(s *state, l layout, last, most int) (tokens []int, whole bool) {
	text, end := a.expectText(s, l, bytesPerToken*(most+mergingTokens))
	if len(text) == 0 {
		return a.onlyMarker(s), true
	}
	valid := len(text)
	for valid > 0 && len(text)-valid < utf8.UTFMax && !utf8.Valid(text[:valid]) {
		valid--
	}
	written := string(text[:valid])
	if end.node.InGap() && strings.HasSuffix(written, " ") {
		// Tokenizers cut a run of spaces by what follows it, so stand in for the value that does.
		if end.first.Has('1') && !end.first.Has('"') {
			written += "1"
		} else {
			written += `"`
		}
	}
	tokens = a.encode(last, written)
	kept, start := len(tokens), len(written)
	for i := len(tokens) - 1; i >= max(len(tokens)-mergingTokens, 0); i-- {
		beyond := start > valid
		start -= len(a.vocabulary.pieces[tokens[i]])
		if beyond || a.mayMerge(text[start:], end) {
			kept = i
		}
	}
	return tokens[:kept], kept == len(tokens) && end.node.TakesTokens()
}

// expectText returns the bytes that the grammar forces, with the layout's guess in each gap, and the state after them.
func (a *automaton) expectText(s *state, l layout, most int) (text []byte, _ *state) {
	add := func(b byte) bool {
		next := a.step(s, b)
		if next != nil {
			l.add(b, s.node.InGap(), next.node.InGap())
			text, s = append(text, b), next
		}
		return next != nil
	}
	for len(text) < most && !s.node.Nullable() && !s.node.TakesTokens() {
		next, forced := a.onlyByte(s)
		if s.node.InGap() {
			space, ok := l.guess(next)
			for i := 0; ok && i < len(space); i++ {
				ok = add(space[i])
			}
		}
		if !forced || !add(next) {
			break
		}
	}
	return text, s
}

// onlyByte returns the byte that may follow a state, apart from a gap's white space, if there is just one.
func (a *automaton) onlyByte(s *state) (only byte, found bool) {
	for b := range s.first.All() {
		if s.node.InGap() && isSpace(b) || a.step(s, b) == nil {
			continue
		} else if found {
			return 0, false
		}
		only, found = b, true
	}
	return only, found
}

// onlyMarker returns the marker that follows a state, if nothing else can but a gap's white space.
func (a *automaton) onlyMarker(s *state) (only []int) {
	if !s.node.TakesTokens() || s.node.Nullable() {
		return nil
	}
	for b := range s.first.All() {
		if !s.node.InGap() || !isSpace(b) {
			return nil
		}
	}
	for _, token := range a.survey.Needed {
		if a.stepToken(s, token, nil) != nil {
			only = append(only, token)
		}
	}
	if len(only) > 1 {
		return nil
	}
	return only
}

// mayMerge reports whether a token that is likely to be picked goes on from text, with bytes that may follow a state.
func (a *automaton) mayMerge(text []byte, s *state) bool {
	n := a.vocabulary.all.find(text)
	if n == nil {
		return false
	}
	children := a.vocabulary.all.below(n)
	for i := range children {
		if isLikely(s, children[i].label) && a.reachesToken(&children[i], s) {
			return true
		}
	}
	return false
}

// isLikely rules out the bytes that seldom follow a state, even if they may.
func isLikely(s *state, b byte) bool {
	switch {
	case s.first.Len() >= openText:
		return 'a' <= b|0x20 && b|0x20 <= 'z'
	case b == '-':
		return !s.first.Has('1') // most numbers are not negative
	}
	return !s.node.InGap() || !isSpace(b)
}

// reachesToken reports whether a node's byte, and those down to some token, may follow a state.
func (a *automaton) reachesToken(n *trieNode, s *state) bool {
	if s = a.step(s, n.label); s == nil {
		return false
	}
	return n.token != noToken || slices.ContainsFunc(a.vocabulary.all.below(n), func(child trieNode) bool {
		return a.reachesToken(&child, s)
	})
}

type encodingKey struct {
	last int
	text string
}

// encode returns the tokens of a text that follows the token last, or nil if it has none.
func (a *automaton) encode(last int, text string) []int {
	key := encodingKey{last, text}
	tokens, ok := a.encodings[key]
	if !ok {
		v := a.vocabulary
		if v.text.has(last) {
			tokens = v.encodeAfter(v.pieces[last], text)
		}
		if tokens == nil { // a digit merges with next to nothing, and keeps a space from being put first
			tokens = v.encodeAfter("0", text)
		}
		a.encodings[key] = tokens
		a.grown += 100 + len(text) + 8*cap(tokens)
	}
	return tokens
}

// encodeAfter returns the tokens of text in a context, or nil if a token would span the two.
func (v *Vocabulary) encodeAfter(context, text string) []int {
	tokens, err := v.tokenizer.EncodeBare(context + text)
	if err != nil {
		return nil
	}
	for i, token := range slices.Backward(tokens) {
		var found bool
		if !v.text.has(token) {
			break
		} else if text, found = strings.CutSuffix(text, v.pieces[token]); !found {
			break
		} else if text == "" {
			return tokens[i:]
		}
	}
	return nil
}
