package openai

import (
	"bytes"
	"strings"

	"github.com/eaglet/eaglet/speculative"
)

// textScores picks, from the tokens after the reasoning, those that spell a message's text. Tokens
// come before their text or with it, and those of calls and the end token follow.
type textScores struct {
	speller speller
	waiting []speculative.Token
	dropped int // as reasoning
	begun   bool
	// owed is the bytes of text that have no tokens yet. It is negative if the last token went beyond the text.
	owed int
}

// add is told how many tokens at the start of the whole output are known to be reasoning.
func (s *textScores) add(tokens []speculative.Token, reasoning int) {
	if s.waiting = append(s.waiting, tokens...); !s.begun && reasoning > s.dropped {
		count := min(reasoning-s.dropped, len(s.waiting))
		s.waiting, s.dropped = s.waiting[count:], s.dropped+count
	}
}

// take returns the tokens of the next piece of text.
func (s *textScores) take(piece string) []speculative.Token {
	if !s.begun {
		s.begun = true
		s.skipLayout(piece)
	}
	count := 0
	for s.owed += len(piece); s.owed > 0 && count < len(s.waiting); count++ {
		s.owed -= len(s.speller.bytes(s.waiting[count].ID))
	}
	taken := s.waiting[:count]
	s.waiting = s.waiting[count:]
	return taken
}

// skipLayout passes the white space that the text was trimmed of.
func (s *textScores) skipLayout(first string) {
	const space = " \t\r\n"
	if strings.ContainsAny(first[:1], space) {
		return
	}
	for ; len(s.waiting) > 0; s.waiting = s.waiting[1:] {
		spelling := s.speller.bytes(s.waiting[0].ID)
		if rest := bytes.TrimLeft(spelling, space); len(rest) > 0 {
			s.owed = len(spelling) - len(rest)
			return
		}
	}
}
