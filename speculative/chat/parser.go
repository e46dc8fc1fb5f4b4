package chat

import "strings"

// Output is what a token adds to the assistant's answer. Every string is valid UTF-8.
type Output struct {
	Reasoning, Content string
	ToolCalls          []ToolCallDelta
}

// A ToolCallDelta begins or continues a tool call.
type ToolCallDelta struct {
	// Index counts the calls of this answer from zero.
	Index int
	// ID and Name are set in a call's first delta, and in no other.
	ID, Name string
	// Arguments is the next piece. The pieces join to what the model wrote, so a malformed or
	// cut-off call has arguments that are not valid JSON.
	Arguments string
}

// A Parser divides the tokens of one answer into reasoning, content and tool calls. What it returns
// joins to the same answer however the text between markers is cut into tokens. It is not safe for
// concurrent use.
//
// A marker that the tokenizer has as a token counts only as that token: spelled in others, it is
// text. A marker that has no token counts wherever it is spelled, but for Hermes' JSON strings.
type Parser struct {
	lexer lexer
	phase phase
	// leading is the white space so far, while phase is undecided.
	leading []byte
	// padding is what the template puts around reasoning, and so is no part of the answer.
	padding string
	// calls is nil when no tools were given.
	calls callParser
	out   answer
}

type phase int

const (
	undecided phase = iota // the model may yet open its reasoning
	reasoning
	answering
)

// A callParser reads everything after the reasoning, and writes content and calls to an answer.
type callParser interface {
	text(text string)
	marker(marker string, spelled bool)
	inCall() bool
	flush()
}

// NewParser starts the answer to prompt, which [Template.Encode] made of messages and opts. The
// template decides the format. Calls are looked for only if opts has tools: otherwise they stay in
// the text, markers included.
func (t *Template) NewParser(prompt []int, messages []Message, opts TemplateOptions) *Parser {
	p := &Parser{phase: answering, padding: "\n"}
	var markers []string
	switch t.dialect.calls {
	case kimiFormat:
		markers = []string{kimiSectionBegin, kimiSectionEnd, kimiCallBegin, kimiArguments, kimiCallEnd}
		p.padding = ""
		if len(opts.Tools) > 0 {
			p.calls = newKimiParser(&p.out, messages, opts.Tools)
		}
	case hermesFormat:
		markers = []string{hermesBegin, hermesEnd}
		if len(opts.Tools) > 0 {
			p.calls = newHermesParser(&p.out, prompt, messages)
		}
	}
	if t.dialect.reasons {
		markers = append(markers, thinkBegin, thinkEnd)
		p.phase = undecided
	}
	p.lexer = newLexer(t.tokenizer, markers, p.text, p.marker)
	if t.dialect.reasons && p.lexer.endsWith(prompt, thinkBegin) {
		p.beginReasoning()
	}
	return p
}

// Next takes one token, which is not an end token, and returns what it settles. An incomplete
// character, a possible marker and white space that may be layout are held back.
func (p *Parser) Next(id int) Output {
	p.lexer.next(id)
	return p.out.take()
}

// Flush ends the answer and returns what was held back.
func (p *Parser) Flush() Output {
	p.lexer.flush()
	p.beginAnswer()
	if p.calls != nil {
		p.calls.flush()
	}
	p.out.flush()
	return p.out.take()
}

func (p *Parser) text(text string) {
	if p.phase == undecided {
		if strings.Trim(text, jsonSpace) == "" {
			p.leading = append(p.leading, text...)
			return
		}
		p.beginAnswer()
	}
	switch {
	case p.phase == reasoning:
		p.out.addReasoning(text)
	case p.calls != nil:
		p.calls.text(text)
	default:
		p.out.addContent(text)
	}
}

func (p *Parser) marker(marker string, spelled bool) {
	switch {
	case marker == thinkBegin || marker == thinkEnd:
		p.thinkMarker(marker)
	case p.calls == nil:
		p.text(marker)
	case marker == hermesBegin || marker == kimiSectionBegin || marker == kimiCallBegin:
		p.beginAnswer() // a model may call a tool without closing its reasoning
		p.calls.marker(marker, spelled)
	case p.phase == answering:
		p.calls.marker(marker, spelled)
	}
}

// thinkMarker drops a marker that is out of place, except from a call, whose meaning that would
// change.
func (p *Parser) thinkMarker(marker string) {
	switch {
	case p.phase == undecided && marker == thinkBegin:
		p.beginReasoning()
	case p.phase != answering && marker == thinkEnd:
		p.leading = nil
		p.beginAnswer()
		p.out.content.skip = p.padding
	case p.calls != nil && p.calls.inCall():
		p.calls.text(marker)
	}
}

func (p *Parser) beginReasoning() {
	p.phase, p.leading = reasoning, nil
	p.out.reasoning = trimmer{skip: p.padding, hold: p.padding}
}

func (p *Parser) beginAnswer() {
	p.out.addContent(string(p.leading))
	p.phase, p.leading = answering, nil
}
