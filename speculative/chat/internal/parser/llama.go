package parser

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

var (
	llamaCallStart  = regexp.MustCompile(`<\|start_header_id\|>assistant<\|end_header_id\|>\s*(?:<\|python_tag\|>)?\{"name": "\w+", "parameters"`)
	llamaTypeMember = regexp.MustCompile(`^"type"\s*:\s*"function"$`)
)

// llamaFormat is that of Llama 3.1 to 3.3, which make one call a turn:
//
//	{"name": "NAME", "parameters": JSON}
//
// They may put <|python_tag|> before it, or "type": "function" first in it. Without that marker, a
// call is an answer that begins with the [llamaHeads] of a declared tool. Any other JSON is content.
//
// If the grammar of the content could begin that way too, a call needs the marker.
func llamaFormat() *Format {
	return &Format{
		shownBy:          func(_, history string) bool { return llamaCallStart.MatchString(history) },
		markers:          []string{tokenizer.LlamaCall},
		openers:          []string{tokenizer.LlamaCall},
		reasoningPadding: "\n",
		spaceBeforeCall:  pyjson.Space,
		callGrammar:      llamaGrammar,
		bare:             &bareCalls{grammar: llamaObject, contentStart: llamaContentStart, clashes: llamaClash},
		newReader: func(out sink, tools []message.Tool) callReader {
			return &llamaReader{listReader: listReader{out: out, layout: llamaTypeMember}, heads: llamaHeads(tools)}
		},
		newIDs: hashedIDsAfter,
	}
}

// llamaHeads describes how a call without a marker begins, ignoring white space: with one text from each list in
// turn. No text is a prefix of another in its list.
func llamaHeads(tools []message.Tool) [][]string {
	names := make([]string, len(tools))
	for i, tool := range tools {
		names[i] = withoutSpace(pyjson.Quote(tool.Name, false))
	}
	return [][]string{{`{"name":`, `{"type":"function","name":`}, names, {`,"parameters"`, `,"arguments"`}}
}

var withoutSpace = strings.NewReplacer(" ", "", "\t", "", "\r", "", "\n", "").Replace

// llamaReader holds the start of an answer until it is clear whether it begins a call.
type llamaReader struct {
	listReader
	// heads are the parts of the head that are still due. There are none once that is settled.
	heads [][]string
	// start is all that was written, and part what it has of heads[0].
	start []byte
	part  string
}

func (r *llamaReader) read(l lexeme) {
	if l.kind == markerLexeme {
		r.settle()
	}
	if len(r.heads) == 0 || l.kind != textLexeme {
		r.listReader.read(l)
		return
	}
	r.start = append(r.start, l.text...)
	for _, b := range []byte(withoutSpace(l.text)) {
		r.part += string([]byte{b})
		switch {
		case !slices.ContainsFunc(r.heads[0], func(text string) bool { return strings.HasPrefix(text, r.part) }):
			r.settle()
			return
		case !slices.Contains(r.heads[0], r.part):
		case len(r.heads) == 1:
			call := bytes.TrimLeft(r.start, pyjson.Space)
			r.out.text(string(r.start[:len(r.start)-len(call)]))
			r.state, r.start = beforeItem, call
			r.settle()
			return
		default:
			r.heads, r.part = r.heads[1:], ""
		}
	}
}

func (r *llamaReader) settle() {
	r.heads = nil
	r.write(drain(&r.start))
}

func (r *llamaReader) end() {
	r.settle()
	r.listReader.end()
}
