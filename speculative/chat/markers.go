package chat

import (
	"crypto/rand"
	"iter"
	"math/big"
	"strings"
	"unicode"
)

// markerSeal tells a template's own special markers from the same characters in messages.
//
// Markers are sealed in the template's source, between two tags that hold a random secret, and
// only sealed markers become tokens. Messages reach the template unchanged, so it may trim, split
// and join them freely: nothing it makes of them is sealed.
type markerSeal struct {
	opening, closing string
	markers          tokenTrie
	// roleMarkers are markers such as <|user|>, which a template may build as '<|' + role + '|>'.
	// rolePrefixes are their parts before the role.
	roleMarkers  map[*addedToken]bool
	rolePrefixes []string
}

func newMarkerSeal(markers []*addedToken) *markerSeal {
	// Digits pass unchanged through filters such as lower and tojson.
	secret := new(big.Int).SetBytes([]byte(rand.Text())).String()
	s := &markerSeal{opening: "~" + secret + "+", closing: "~" + secret + "-", roleMarkers: map[*addedToken]bool{}}
	for _, marker := range markers {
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

// seal tags the markers in a piece of the template's own text. Where the text ends in a role
// prefix, that gets an opening tag alone.
func (s *markerSeal) seal(text string) string {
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

// split cuts a rendered prompt at its sealed markers.
func (s *markerSeal) split(rendered string) iter.Seq[segment] {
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
			if !yield(segment{s.strip(rendered[done:tag]), marker}) {
				return
			}
			done = at + length
		}
		yield(segment{text: s.strip(rendered[done:])})
	}
}

// strip removes the tags, which must never leave the package.
func (s *markerSeal) strip(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, s.opening, ""), s.closing, "")
}

// firstUnsealed returns the first marker that a rendered prompt holds as text, or nil.
func (s *markerSeal) firstUnsealed(rendered string) *addedToken {
	for part := range s.split(rendered) {
		for found := range s.markers.split(part.text) {
			if found.token != nil {
				return found.token
			}
		}
	}
	return nil
}
