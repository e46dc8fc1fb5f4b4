package parser

import (
	"slices"
	"strings"
)

// contentReader is the callReader of an answer whose content has a grammar. The answer is calls if it
// begins with one of openers. Otherwise all of it is content, whatever markers it has.
type contentReader struct {
	// callReader is the one for calls until the answer proves to be content.
	callReader
	out     sink
	openers []string
	// padding is the white space that may still be skipped before the answer.
	padding string
	// bare is true if callReader also finds a call without an opener. plain is true if the answer began without
	// one.
	bare, begun, plain bool
}

func (r *contentReader) read(l lexeme) {
	if !r.begun {
		for r.padding != "" && strings.HasPrefix(l.text, r.padding[:1]) {
			l.text, r.padding = l.text[1:], r.padding[1:]
		}
		if l.text == "" {
			return
		}
		if r.begun, r.plain = true, !slices.ContainsFunc(r.openers, l.is); r.plain && !r.bare {
			r.callReader = textReader{r.out}
		}
	}
	if r.plain {
		l = l.asText()
	}
	r.callReader.read(l)
}
