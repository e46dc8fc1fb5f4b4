package parser

import (
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// A lexeme is a piece of an answer. Its text is valid UTF-8.
type lexeme struct {
	kind lexemeKind
	text string
}

type lexemeKind int

const (
	textLexeme    lexemeKind = iota
	markerLexeme             // one of the format's markers
	specialLexeme            // any other special token, which is kept only in arguments
)

func (l lexeme) is(marker string) bool { return l.kind == markerLexeme && l.text == marker }

// asText returns a marker as text, and any other lexeme unchanged.
func (l lexeme) asText() lexeme {
	if l.kind == markerLexeme {
		l.kind = textLexeme
	}
	return l
}

// visible returns what l adds to reasoning or content.
func (l lexeme) visible() string {
	if l.kind == specialLexeme {
		return ""
	}
	return l.text
}

// lexer turns tokens into lexemes.
type lexer struct {
	decoder tokenizer.Decoder
	pieces  tokenizer.Pieces
	// tokens are the markers that have one, and spelled the others.
	tokens  map[int]string
	spelled []string
	// held may be the beginning of a spelled marker.
	held string
	emit func(lexeme)
}

func newLexer(t *tokenizer.Tokenizer, markers []string, emit func(lexeme)) lexer {
	l := lexer{pieces: t.Pieces, decoder: t.NewDecoder(false), tokens: map[int]string{}, emit: emit}
	for _, marker := range markers {
		if id, found := t.MarkerID(marker); found {
			l.tokens[id] = marker
		} else {
			l.spelled = append(l.spelled, marker)
		}
	}
	return l
}

func (l *lexer) next(id int) {
	piece := l.pieces.At(id)
	switch marker, found := l.tokens[id]; {
	case found:
		l.flush()
		l.emit(lexeme{markerLexeme, marker})
	case piece.Special:
		l.emitText(l.held)
		l.held = ""
		l.emit(lexeme{specialLexeme, strings.ToValidUTF8(piece.Bytes, "\uFFFD")})
	default:
		l.scan(l.decoder.Next(id))
	}
}

func (l *lexer) flush() {
	l.emitText(l.held + l.decoder.Flush())
	l.held = ""
}

func (l *lexer) scan(text string) {
	text, l.held = l.held+text, ""
	for at := 0; at < len(text); at++ {
		for _, marker := range l.spelled {
			if strings.HasPrefix(text[at:], marker) {
				l.emitText(text[:at])
				l.emit(lexeme{markerLexeme, marker})
				text, at = text[at+len(marker):], -1
				break
			}
			if strings.HasPrefix(marker, text[at:]) {
				text, l.held = text[:at], text[at:]
				break
			}
		}
	}
	l.emitText(text)
}

func (l *lexer) emitText(text string) {
	if text != "" {
		l.emit(lexeme{textLexeme, text})
	}
}

// endsWith reports whether nothing but white space follows marker at the end of prompt.
func (l *lexer) endsWith(prompt []int, marker string) bool {
	tail := ""
	for _, id := range slices.Backward(prompt) {
		if token, found := l.tokens[id]; found {
			return token == marker && tail == ""
		}
		tail = strings.TrimRight(l.pieces.At(id).Bytes+tail, pyjson.Space)
		if len(tail) >= len(marker) {
			break
		}
	}
	return slices.Contains(l.spelled, marker) && strings.HasSuffix(tail, marker)
}
