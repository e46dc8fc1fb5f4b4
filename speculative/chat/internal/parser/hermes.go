package parser

import (
	"regexp"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

// hermesCallStart needs the brace, since other formats put XML or a bare name after the same marker.
var hermesCallStart = regexp.MustCompile(tokenizer.HermesBegin + `\s*\{+\s*["']`)

func hermesFormat() *Format {
	return &Format{
		shownBy:          func(opening, history string) bool { return hermesCallStart.MatchString(opening + history) },
		markers:          []string{tokenizer.HermesBegin, tokenizer.HermesEnd},
		openers:          []string{tokenizer.HermesBegin},
		WriteCalls:       writeHermesCalls,
		reasoningPadding: "\n",
		spaceBeforeCall:  pyjson.Space,
		callGrammar:      hermesGrammar,
		newReader:        func(out sink, _ []message.Tool) callReader { return &hermesReader{out: out} },
		newIDs:           hashedIDsAfter,
	}
}

func hermesGrammar(tools []callable, most int) (*grammar.Grammar, error) {
	line := optional(grammar.Text("\n"))
	call := grammar.Sequence(grammar.Marker(tokenizer.HermesBegin), line, jsonCallGrammar(tools, grammar.Text("")), line, grammar.Marker(tokenizer.HermesEnd))
	return grammar.Repeat(grammar.Sequence(call, line), 1, most), nil
}

// jsonCallGrammar is an object with a tool's name, its arguments, and then the members of rest.
func jsonCallGrammar(tools []callable, rest *grammar.Grammar) *grammar.Grammar {
	space := optional(grammar.Text(" "))
	named := eitherTool(tools, func(tool callable) *grammar.Grammar {
		return grammar.Sequence(grammar.Text(pyjson.Quote(tool.name, false)+","), space, grammar.Text(`"arguments":`), space, tool.arguments)
	})
	return grammar.Sequence(grammar.Text(`{"name":`), space, named, rest, grammar.Text("}"))
}

func writeHermesCalls(calls []message.ToolCall, seal func(string) string) string {
	texts := make([]string, len(calls))
	for i, call := range calls {
		texts[i] = seal(tokenizer.HermesBegin) + "\n" + writeJSONCall(call) + "\n" + seal(tokenizer.HermesEnd)
	}
	return strings.Join(texts, "\n")
}

func writeJSONCall(call message.ToolCall) string {
	return `{"name": ` + pyjson.Quote(call.Name, false) + `, "arguments": ` + call.Arguments + "}"
}

// hermesReader reads the calls of Hermes and Qwen:
//
//	<tool_call>
//	{"name": "NAME", "arguments": JSON}
//	</tool_call>
//
// The end marker may be missing.
type hermesReader struct {
	out sink
	// call is nil between calls.
	call *jsonCall
}

func (r *hermesReader) read(l lexeme) {
	switch {
	case l.is(tokenizer.HermesBegin):
		r.end()
		r.call = &jsonCall{out: r.out, body: []byte(tokenizer.HermesBegin)}
	case r.call == nil:
		r.out.text(l.visible())
	case l.is(tokenizer.HermesEnd):
		r.endCall(tokenizer.HermesEnd)
	case l.kind == specialLexeme:
		r.call.writeSpecial(l.text)
	default:
		if r.call.write(l.text); r.call.failed() {
			r.end()
		}
	}
}

func (r *hermesReader) position() (jsonScanner, bool) { return r.call.position() }

func (r *hermesReader) end() { r.endCall("") }

func (r *hermesReader) endCall(marker string) {
	if r.call != nil {
		r.call.end(marker)
		r.call = nil
	}
}
