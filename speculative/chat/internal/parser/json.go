package parser

import (
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// jsonScanner follows the strings and brackets of a JSON text, without checking it.
type jsonScanner struct {
	depth             int
	inString, escaped bool
	// lineBroken is true if the current string has a raw line break, which JSON forbids.
	lineBroken bool
	// last is the latest byte that is not white space.
	last byte
}

func (s *jsonScanner) atTop() bool { return s.depth == 0 && !s.inString }

// step reports whether b ends a string, array or object at the top level.
//
// A backslash escapes outside strings too. When a lookahead reads a string again as plain text, its escaped quotes
// then open no new string, so no text is read more than twice.
func (s *jsonScanner) step(b byte) bool {
	if !isSpaceByte(b) {
		s.last = b
	}
	switch {
	case s.escaped:
		s.escaped = false
	case b == '\\':
		s.escaped = true
	case b == '"':
		s.inString, s.lineBroken = !s.inString, false
		return s.atTop()
	case s.inString:
		s.lineBroken = s.lineBroken || b == '\n'
	case b == '{' || b == '[':
		s.depth++
	case (b == '}' || b == ']') && s.depth > 0:
		s.depth--
		return s.depth == 0
	}
	return false
}

// skipToken passes over a token that has no meaning in JSON.
func (s *jsonScanner) skipToken() { s.escaped, s.last = false, 0 }

func isSpaceByte(b byte) bool { return strings.IndexByte(pyjson.Space, b) >= 0 }
