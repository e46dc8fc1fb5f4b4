package chat

import (
	"slices"
	"strings"
)

// lexer turns tokens into valid text and markers.
type lexer struct {
	decoder *Decoder
	// tokens are the markers that have one, and spelled the others.
	tokens  map[int]string
	spelled []string
	// held may be the beginning of a spelled marker.
	held     string
	onText   func(text string)
	onMarker func(marker string, spelled bool)
}

func newLexer(t *Tokenizer, markers []string, onText func(string), onMarker func(string, bool)) lexer {
	l := lexer{decoder: t.NewDecoder(DecoderOptions{}), tokens: map[int]string{}, onText: onText, onMarker: onMarker}
	for _, marker := range markers {
		if i := slices.IndexFunc(t.markers, func(m *addedToken) bool { return m.Content == marker }); i >= 0 {
			l.tokens[t.markers[i].ID] = marker
		} else {
			l.spelled = append(l.spelled, marker)
		}
	}
	return l
}

func (l *lexer) next(id int) {
	if marker, found := l.tokens[id]; found {
		l.flush()
		l.onMarker(marker, false)
	} else {
		l.scan(l.decoder.Next(id))
	}
}

func (l *lexer) flush() {
	l.emit(l.held + l.decoder.Flush())
	l.held = ""
}

func (l *lexer) scan(text string) {
	text, l.held = l.held+text, ""
	for at := 0; at < len(text); at++ {
		for _, marker := range l.spelled {
			if strings.HasPrefix(text[at:], marker) {
				l.emit(text[:at])
				l.onMarker(marker, true)
				text, at = text[at+len(marker):], -1
				break
			}
			if strings.HasPrefix(marker, text[at:]) {
				text, l.held = text[:at], text[at:]
				break
			}
		}
	}
	l.emit(text)
}

func (l *lexer) emit(text string) {
	if text != "" {
		l.onText(text)
	}
}

// endsWith reports whether nothing but white space follows marker at the end of prompt.
func (l *lexer) endsWith(prompt []int, marker string) bool {
	tail := ""
	for _, id := range slices.Backward(prompt) {
		if token, found := l.tokens[id]; found {
			return token == marker && tail == ""
		}
		if id >= 0 && id < len(l.decoder.pieces) {
			tail = strings.TrimRight(l.decoder.pieces[id].bytes+tail, jsonSpace)
		}
		if len(tail) >= len(marker) {
			break
		}
	}
	return slices.Contains(l.spelled, marker) && strings.HasSuffix(tail, marker)
}
