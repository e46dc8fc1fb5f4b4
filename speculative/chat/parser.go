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
// A marker counts only where the format allows it, and is text elsewhere. One that the tokenizer
// has as a token counts only as that token.
type Parser struct {
	lexer lexer
	phase phase
	// leading is the white space so far, while phase is undecided.
	leading []byte
	// padding is what the template puts around reasoning, and so is no part of the answer.
	padding string
	// lookahead is nil unless a marker within a JSON string awaits its verdict.
	lookahead *lookahead
	// calls reads the current phase. It is made by newReader.
	calls     callReader
	newReader func(sink) callReader
	thought   reasoningSink
	out       answer
}

type phase int

const (
	undecided phase = iota // the model may yet open its reasoning
	reasoning
	answering
)

// A callReader finds the calls of one format, and writes them and all other text to a sink.
type callReader interface {
	read(lexeme)
	// position returns the state of the current call's JSON, and whether that call has begun.
	position() (at jsonScanner, begun bool)
	// end passes on whatever is held.
	end()
}

// A sink receives what a callReader finds. Each byte that is read reaches either text or source.
type sink interface {
	// text is no part of a call.
	text(text string)
	// beginCall is given the id that the model wrote, if any.
	beginCall(id, name string)
	// source is the latest call as it was written, with its markers and layout.
	source(text string)
	arguments(text string)
	// leftover is a part of the latest call that is neither its name nor its arguments.
	leftover(text string)
	// brokenOff says that the latest call has neither complete arguments nor an end marker.
	brokenOff()
}

// textReader is the callReader of a request without tools.
type textReader struct{ out sink }

func (r textReader) read(l lexeme)               { r.out.text(l.visible()) }
func (textReader) position() (jsonScanner, bool) { return jsonScanner{}, false }
func (textReader) end()                          {}

// NewParser starts the answer to prompt, which [Template.Encode] made of messages and opts. The
// template decides the format. Calls are looked for only if opts has tools: otherwise they stay in
// the text, markers included.
//
// The parser reads prompt, the tools and the messages' calls when it meets a call, so they must not
// change while it is in use.
func (t *Template) NewParser(prompt []int, messages []Message, opts TemplateOptions) *Parser {
	p := &Parser{padding: "\n"}
	p.thought.out = &p.out
	var markers []string
	switch t.dialect.calls {
	case kimiFormat:
		markers = []string{kimiSectionBegin, kimiSectionEnd, kimiCallBegin, kimiArguments, kimiCallEnd}
		p.padding = ""
		p.newReader = func(out sink) callReader { return &kimiReader{out: out, names: newKimiNames(opts.Tools)} }
		p.out.loadIDs = func() callIDs { return kimiIDsAfter(messages) }
	case hermesFormat:
		markers = []string{hermesBegin, hermesEnd}
		p.newReader = func(out sink) callReader { return &hermesReader{out: out} }
		p.out.loadIDs = func() callIDs { return newHermesIDs(prompt, messages) }
	}
	if len(opts.Tools) == 0 || p.newReader == nil {
		p.newReader = func(out sink) callReader { return textReader{out} }
	} else if t.dialect.calls == hermesFormat {
		p.out.content.hold = jsonSpace // the template puts a line break before a call
	}
	if t.dialect.reasons {
		markers = append(markers, thinkBegin, thinkEnd)
	}
	p.lexer = newLexer(t.tokenizer, markers, p.read)
	switch {
	case !t.dialect.reasons || p.lexer.endsWith(prompt, thinkEnd):
		p.beginAnswer()
	case p.lexer.endsWith(prompt, thinkBegin):
		p.beginReasoning()
	}
	return p
}

// Next takes one token, which is not an end token, and returns what it settles. It holds back an
// incomplete character, a possible marker or call, white space that may be layout, and a call
// within reasoning with all that follows it.
func (p *Parser) Next(id int) Output {
	p.lexer.next(id)
	return p.out.take()
}

// Flush ends an answer that the model ended, and returns what was held back. If the reasoning is
// still open, its last calls are real.
func (p *Parser) Flush() Output { return p.flush(false) }

// FlushTruncated is [Parser.Flush] for an answer that was cut off, as by a token limit. Calls within
// open reasoning are real only if they are complete and nothing follows them, since the model may
// have gone on to reject them.
func (p *Parser) FlushTruncated() Output { return p.flush(true) }

func (p *Parser) flush(truncated bool) Output {
	p.lexer.flush()
	for p.lookahead != nil {
		p.settle(p.lookahead.end(truncated))
	}
	if p.calls != nil {
		p.calls.end()
	}
	if truncated && p.thought.runEnded {
		p.thought.release()
	} else {
		p.thought.confirm()
	}
	p.out.text(string(p.leading))
	p.leading = nil
	p.out.flush()
	return p.out.take()
}

// read decides whether a marker counts, and waits where that depends on what follows.
func (p *Parser) read(l lexeme) {
	if p.lookahead != nil {
		if v := p.lookahead.add(l); v != unknown {
			p.settle(v)
			p.read(l)
		}
		return
	}
	if l.is(thinkBegin) && p.phase != undecided || l.is(thinkEnd) && p.phase == answering {
		l = l.asText()
	}
	if l.kind == markerLexeme && p.phase != undecided {
		switch at, begun := p.calls.position(); {
		case at.inString && l.is(kimiArguments): // ends no call, so it cannot end a string
			l = l.asText()
		case at.inString:
			p.lookahead = newLookahead(l, at, begun && p.phase == answering)
			return
		}
	}
	p.place(l)
}

// settle passes on what the lookahead held.
func (p *Parser) settle(v verdict) {
	held := p.lookahead.held
	p.lookahead = nil
	for i, l := range held {
		switch {
		case v == quoted:
			p.place(l.asText())
		case i == 0:
			p.place(l)
		default:
			p.read(l)
		}
	}
}

// place takes text, or a marker that counts as far as the phase and JSON strings go.
func (p *Parser) place(l lexeme) {
	switch {
	case l.is(thinkBegin):
		p.beginReasoning()
	case l.is(thinkEnd):
		p.endReasoning()
	case p.phase != undecided:
		p.calls.read(l)
	case isSpace(l.visible()):
		p.leading = append(p.leading, l.visible()...)
	default:
		p.beginAnswer()
		p.calls.read(l)
	}
}

func (p *Parser) beginReasoning() {
	p.phase, p.leading, p.calls = reasoning, nil, p.newReader(&p.thought)
	p.out.reasoning = trimmer{skip: p.padding, hold: p.padding}
}

// endReasoning also takes a </think> at the very start, with which some models skip their reasoning.
func (p *Parser) endReasoning() {
	if p.phase == reasoning {
		p.calls.end()
		p.thought.release()
	}
	p.leading, p.out.content.skip = nil, p.padding
	p.beginAnswer()
}

func (p *Parser) beginAnswer() {
	p.out.text(string(p.leading))
	p.phase, p.leading, p.calls = answering, nil, p.newReader(&p.out)
}

func isSpace(text string) bool { return strings.TrimLeft(text, jsonSpace) == "" }
