package openai

import (
	"bytes"
	"strings"

	"github.com/eaglet/eaglet/speculative"
)

// textScores matches tokens to the pieces of a message's text, to give their logprobs. It skips the tokens
// of reasoning. A token arrives with its text or earlier, so it waits here until the text comes.
type textScores struct {
	speller speller
	waiting []speculative.Token
	dropped int // as reasoning
	begun   bool
	// owed is the bytes of text that have no tokens yet. It is negative if the last token went beyond the text.
	owed int
}

// add queues new tokens. The first reasoning tokens of the whole output are known to be reasoning.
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

// skipLayout skips the tokens of white space that the parser trimmed from the start of the text.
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
