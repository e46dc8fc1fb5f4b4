package chat

import (
	"crypto/rand"
	"math/big"
	"slices"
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
	var parts []string
	for _, part := range s.markers.split(text) {
		if part.token != nil {
			part.text = s.opening + part.token.Content + s.closing
		}
		parts = append(parts, part.text)
	}
	text = strings.Join(parts, "")
	for _, prefix := range s.rolePrefixes {
		if before, found := strings.CutSuffix(text, prefix); found {
			return before + s.opening + prefix
		}
	}
	return text
}

// split cuts a rendered prompt at its sealed markers, in the form that tokenTrie.split returns.
func (s *markerSeal) split(rendered string) []segment {
	parts := strings.Split(rendered, s.opening)
	var segments []segment
	plain := []string{parts[0]}
	for _, part := range parts[1:] {
		marker, length := s.markers.longestPrefix(part)
		if marker == nil || !strings.HasPrefix(part[length:], s.closing) && !s.roleMarkers[marker] {
			plain = append(plain, part)
			continue
		}
		segments = append(segments, segment{text: s.strip(strings.Join(plain, ""))}, segment{token: marker})
		plain = []string{part[length:]}
	}
	return append(segments, segment{text: s.strip(strings.Join(plain, ""))})
}

// strip removes the tags, which must never leave the package.
func (s *markerSeal) strip(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, s.opening, ""), s.closing, "")
}

// firstUnsealed returns the first marker that segments hold as text, or nil.
func (s *markerSeal) firstUnsealed(segments []segment) *addedToken {
	for _, part := range segments {
		found := s.markers.split(part.text)
		if i := slices.IndexFunc(found, func(f segment) bool { return f.token != nil }); i >= 0 {
			return found[i].token
		}
	}
	return nil
}
