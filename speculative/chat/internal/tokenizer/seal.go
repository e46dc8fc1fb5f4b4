package tokenizer

import (
	"context"
	"crypto/rand"
	"iter"
	"math/big"
	"strings"
	"unicode"
)

// A Seal tells a template's own special markers from the same characters in messages.
//
// Markers are sealed in the template's own text, between two tags that hold a random secret, and
// only sealed markers become tokens. Messages reach the template unchanged, so it may trim, split
// and join them freely: nothing it makes of them is sealed.
type Seal struct {
	tokenizer        *Tokenizer
	opening, closing string
	markers          tokenTrie
	// roleMarkers are markers such as <|user|>, which a template may build as '<|' + role + '|>'.
	// rolePrefixes are their parts before the role.
	roleMarkers  map[*addedToken]bool
	rolePrefixes []string
}

// NewSeal returns a seal with a new secret.
func (t *Tokenizer) NewSeal() *Seal {
	// Digits pass unchanged through filters such as lower and tojson.
	secret := new(big.Int).SetBytes([]byte(rand.Text())).String()
	s := &Seal{tokenizer: t, opening: "~" + secret + "+", closing: "~" + secret + "-", roleMarkers: map[*addedToken]bool{}}
	for _, marker := range t.markers {
		s.markers.insert(marker.Content, marker)
		for _, role := range []string{"system", "user", "assistant", "tool"} {
			prefix, suffix, found := strings.Cut(marker.Content, role)
			if found && len(prefix) > 1 && !strings.ContainsFunc(prefix+suffix, unicode.IsLetter) {
				s.roleMarkers[marker] = true
				s.rolePrefixes = append(s.rolePrefixes, prefix)
			}
		}
	}
	return s
}

// Apply tags the markers in a piece of the template's own text. Where the text ends in a role
// prefix, that gets an opening tag alone.
func (s *Seal) Apply(text string) string {
	var sealed strings.Builder
	for part := range s.markers.split(text) {
		if sealed.WriteString(part.text); part.token != nil {
			sealed.WriteString(s.opening + part.token.Content + s.closing)
		}
	}
	text = sealed.String()
	for _, prefix := range s.rolePrefixes {
		if before, found := strings.CutSuffix(text, prefix); found {
			return before + s.opening + prefix
		}
	}
	return text
}

// Encode returns the ids of a rendered prompt, in which only sealed markers become their tokens.
// Its last arguments are those of [Tokenizer.Encode].
func (s *Seal) Encode(ctx context.Context, rendered string, bare bool, maxTokens int) ([]int, error) {
	e := s.tokenizer.newEncoder(ctx, &s.tokenizer.plainAdded, maxTokens)
	return s.tokenizer.surround(e, bare, func() error { return e.addSegments(s.split(rendered), e.addText) })
}

// split cuts a rendered prompt at its sealed markers.
func (s *Seal) split(rendered string) iter.Seq[segment] {
	return func(yield func(segment) bool) {
		done := 0
		for at := 0; ; {
			before, after, found := strings.Cut(rendered[at:], s.opening)
			if !found {
				break
			}
			tag := at + len(before)
			at = tag + len(s.opening)
			marker, length := s.markers.longestPrefix(after)
			if marker == nil || !strings.HasPrefix(after[length:], s.closing) && !s.roleMarkers[marker] {
				continue
			}
			if !yield(segment{s.Strip(rendered[done:tag]), marker}) {
				return
			}
			done = at + length
		}
		yield(segment{text: s.Strip(rendered[done:])})
	}
}

// Markers returns the sealed markers of a rendered prompt, in order.
func (s *Seal) Markers(rendered string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for part := range s.split(rendered) {
			if part.token != nil && !yield(part.token.Content) {
				return
			}
		}
	}
}

// Gap returns a text that leaves nothing in the prompt. It keeps a template from finding what it divides.
func (s *Seal) Gap() string { return s.closing }

// Strip removes the tags, which no caller of package chat may see.
func (s *Seal) Strip(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, s.opening, ""), s.closing, "")
}

// FirstUnsealed returns the first marker that a rendered prompt holds as text, or nothing.
func (s *Seal) FirstUnsealed(rendered string) string {
	for part := range s.split(rendered) {
		for found := range s.markers.split(part.text) {
			if found.token != nil {
				return found.token.Content
			}
		}
	}
	return ""
}
