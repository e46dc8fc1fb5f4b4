// Package parser divides a model's answer into reasoning, content and tool calls as its tokens
// arrive. Each format of calls has the files that bear its name. Package chat is its public face.
package parser

import (
	"slices"
	"strings"
	"sync"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// Output is what a token adds to the answer. chat.Output documents the fields.
type Output struct {
	Reasoning, Content string
	ToolCalls          []ToolCallDelta
}

// A ToolCallDelta begins or continues a tool call.
type ToolCallDelta struct {
	Index               int
	ID, Name, Arguments string
}

// Syntax is how a model writes its answers.
type Syntax struct {
	// Reasons is true if the model may write reasoning between <think> and </think>.
	Reasons bool
	// Calls is nil if the model writes calls in no known format.
	Calls *Format
}

// A Request is what an answer responds to. It is read until the parser is flushed.
type Request struct {
	Prompt []int
	// Without Tools, calls stay in the text.
	Tools []message.Tool
	// History returns the conversation. It is not asked for until the answer has a call.
	History func() []message.Message
}

// A Parser reads one answer, as chat.Parser describes. It must not be copied after [Parser.Start].
type Parser struct {
	lexer lexer
	phase phase
	// leading is the white space so far, while phase is undecided.
	leading []byte
	// padding is what the template puts around reasoning, and so is no part of the answer.
	padding string
	// innerMarker is that of the [Format].
	innerMarker string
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

// Start begins the answer to a request.
func (p *Parser) Start(tokens *tokenizer.Tokenizer, syntax Syntax, request Request) {
	p.padding, p.thought.out = "\n", &p.out
	p.newReader = func(out sink) callReader { return textReader{out} }
	var markers []string
	if f := syntax.Calls; f != nil {
		markers, p.innerMarker, p.padding = slices.Clip(f.markers), f.innerMarker, f.reasoningPadding
		if len(request.Tools) > 0 {
			p.newReader = func(out sink) callReader { return f.newReader(out, request.Tools) }
			p.out.ids = sync.OnceValue(func() callIDs { return f.newIDs(request.Prompt, request.History()) })
			p.out.content.hold = f.spaceBeforeCall
		}
	}
	if syntax.Reasons {
		markers = append(markers, tokenizer.ThinkBegin, tokenizer.ThinkEnd)
	}
	p.lexer = newLexer(tokens, markers, p.read)
	switch {
	case !syntax.Reasons || p.lexer.endsWith(request.Prompt, tokenizer.ThinkEnd):
		p.beginAnswer()
	case p.lexer.endsWith(request.Prompt, tokenizer.ThinkBegin):
		p.beginReasoning()
	}
}

// Next takes one token, and returns what it settles.
func (p *Parser) Next(id int) Output {
	p.lexer.next(id)
	return p.out.take()
}

// Flush ends the answer, which was cut off if truncated, and returns what was held back.
func (p *Parser) Flush(truncated bool) Output {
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
	if l.is(tokenizer.ThinkBegin) && p.phase != undecided || l.is(tokenizer.ThinkEnd) && p.phase == answering {
		l = l.asText()
	}
	if l.kind == markerLexeme && p.phase != undecided {
		switch at, begun := p.calls.position(); {
		case at.inString && l.is(p.innerMarker):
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
	case l.is(tokenizer.ThinkBegin):
		p.beginReasoning()
	case l.is(tokenizer.ThinkEnd):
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

func isSpace(text string) bool { return strings.TrimLeft(text, pyjson.Space) == "" }
