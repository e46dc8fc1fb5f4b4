package parser

import (
	"regexp"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

// listReader reads calls that are JSON objects after a marker, alone or in a list:
//
//	MARKER[{"name": "NAME", "arguments": JSON}, ...]
//
// Each of its format's markers opens such a list. The brackets and commas may be missing.
type listReader struct {
	out sink
	// layout is that of each [jsonCall].
	layout *regexp.Regexp
	state  listState
	// held is what was written since the marker or the latest call.
	held []byte
	// call is nil between objects.
	call *jsonCall
}

type listState int

const (
	outsideList listState = iota
	beforeList
	beforeItem
	afterItem
)

func (r *listReader) read(l lexeme) {
	switch {
	case l.kind == markerLexeme:
		r.end()
		r.state, r.held = beforeList, []byte(l.text)
	case l.kind == textLexeme:
		r.write(l.text)
	case r.call != nil:
		r.call.writeSpecial(l.text)
	}
}

func (r *listReader) write(text string) {
	for text != "" {
		switch {
		case r.state == outsideList:
			r.out.text(text)
			return
		case r.call != nil:
			text = r.writeItem(text)
		case text[0] == '{':
			r.call, r.held = &jsonCall{out: r.out, body: r.held, layout: r.layout}, nil
		case r.punctuation(text[0]):
			text = text[1:]
		default:
			r.end()
		}
	}
}

func (r *listReader) writeItem(text string) (rest string) {
	switch rest = r.call.writeObject(text); {
	case r.call.failed():
		r.end()
	case r.call.state == afterObject:
		r.end()
		r.state = afterItem
	}
	return rest
}

// punctuation takes a byte between objects, if it may stand there.
func (r *listReader) punctuation(b byte) bool {
	switch {
	case isSpaceByte(b):
	case r.state == beforeList && b == '[', r.state == afterItem && (b == ',' || b == ';'):
		r.state = beforeItem
	case r.state == afterItem && b == ']':
		r.out.source(drain(&r.held) + "]")
		r.state = outsideList
		return true
	default:
		return false
	}
	r.held = append(r.held, b)
	return true
}

func (r *listReader) position() (jsonScanner, bool) { return r.call.position() }

func (r *listReader) end() {
	if r.call != nil {
		r.call.end("")
	}
	r.out.text(drain(&r.held))
	r.state, r.call = outsideList, nil
}

func writeJSONList(calls []message.ToolCall) string {
	texts := make([]string, len(calls))
	for i, call := range calls {
		texts[i] = writeJSONCall(call)
	}
	return "[" + strings.Join(texts, ", ") + "]"
}

// jsonListGrammar has up to most calls, or any number if that is negative. The last has a grammar of its own.
func jsonListGrammar(call, last *grammar.Grammar, most int) *grammar.Grammar {
	space := optional(grammar.Text(" "))
	earlier := grammar.Repeat(grammar.Sequence(call, grammar.Text(","), space), 0, max(most-1, -1))
	return grammar.Sequence(space, grammar.Text("["), earlier, last, grammar.Text("]"))
}
