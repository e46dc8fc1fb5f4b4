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
	"github.com/eaglet/eaglet/speculative/grammar"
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

// padding returns what the template puts around reasoning, and so is no part of the answer.
func (s Syntax) padding() string {
	if s.Calls == nil {
		return "\n"
	}
	return s.Calls.reasoningPadding
}

// firstPhase returns the phase in which the answer to a request begins.
func (s Syntax) firstPhase(tokens *tokenizer.Tokenizer, r Request) phase {
	if !s.Reasons || r.continuesContent() {
		return answering
	}
	switch l := newLexer(tokens, s.markers(), nil); {
	case r.Continues == message.InReasoning:
		return reasoning
	case l.endsWith(r.Prompt, tokenizer.ThinkEnd):
		return answering
	case l.endsWith(r.Prompt, tokenizer.ThinkBegin):
		return reasoning
	}
	return undecided
}

func (s Syntax) markers() (markers []string) {
	if s.Calls != nil {
		markers = slices.Clip(s.Calls.markers)
	}
	if s.Reasons {
		markers = append(markers, tokenizer.ThinkBegin, tokenizer.ThinkEnd)
	}
	return markers
}

// A Request is what an answer responds to. It is read until the parser is flushed.
type Request struct {
	Prompt []int
	// Without Tools, calls stay in the text.
	Tools []message.Tool
	// History returns the conversation. It is not asked for until the answer has a call.
	History func() []message.Message
	Choice  message.ToolChoice
	// Continues says where the prompt has left its last message open.
	Continues message.Continuation
	// Content, if set, is the grammar of the content.
	Content *grammar.Grammar
	// Masked is true if the answer is held to the request's [Grammar].
	Masked bool
}

func (r Request) mayCall() bool { return len(r.Tools) > 0 && r.Choice.Mode != message.ToolsNone }

func (r Request) continuesContent() bool { return r.Continues == message.InContent }

// hasContent reports whether the answer may be content that has a grammar.
func (r Request) hasContent() bool { return r.Content != nil && !r.Choice.Requires() }

// isFree reports whether the answer may be any text.
func (r Request) isFree() bool { return r.Content == nil && !r.Choice.Requires() }

// A Parser reads one answer, as chat.Parser describes. It must not be copied after [Parser.Start].
type Parser struct {
	lexer lexer
	phase phase
	// leading is the white space so far, while phase is undecided.
	leading []byte
	// padding is that of the [Syntax].
	padding string
	// These are the [Format]'s, if calls are looked for.
	innerMarker string
	openers     []string
	// masked is that of the [Request]. An answer is bound if it is masked and is not free text, and
	// verbatim if it may then have content.
	masked, bound, verbatim bool
	// bare is true if a verbatim answer may be a call without an opener.
	bare bool
	// callsCount is true once an opener is a real call to the mask, whatever the phase.
	callsCount bool
	// lookahead is nil unless a marker within a JSON string awaits its verdict.
	lookahead *lookahead
	// calls reads the current phase. It is made by newReader.
	calls     callReader
	newReader func(sink) callReader
	thought   reasoningSink
	out       answer
	// seen counts the tokens so far, and reasoned those up to the last that is known to be reasoning.
	seen, reasoned int
}

type phase int

const (
	undecided phase = iota // the model may yet open its reasoning
	reasoning
	answering
)

// Start begins the answer to a request.
func (p *Parser) Start(tokens *tokenizer.Tokenizer, syntax Syntax, request Request) {
	p.padding, p.masked = syntax.padding(), request.Masked
	p.bound, p.verbatim = p.masked && !request.isFree(), p.masked && request.hasContent()
	p.callsCount = p.bound
	p.thought = reasoningSink{out: &p.out, oneCall: request.Choice.OneCall}
	p.newReader = func(out sink) callReader { return textReader{out} }
	if f := syntax.Calls; f != nil && request.mayCall() {
		p.innerMarker, p.openers = f.innerMarker, f.openers
		tools := request.Tools
		if f.bare != nil && request.continuesContent() {
			tools = nil // whose names could begin a call without an opener
		}
		p.newReader = func(out sink) callReader { return f.newReader(out, tools) }
		p.out.ids = sync.OnceValue(func() callIDs { return f.newIDs(request.Prompt, request.History()) })
		p.out.content.hold = f.spaceBeforeCall
	}
	p.lexer = newLexer(tokens, syntax.markers(), p.follow)
	if p.verbatim {
		p.out.content.hold, p.bare = "", syntax.Calls.allowsBare(request)
	}
	switch syntax.firstPhase(tokens, request) {
	case answering:
		p.beginAnswer("")
	case reasoning:
		p.beginReasoning()
	}
	// White space in the middle of a text is no layout.
	if request.Continues == message.InReasoning || request.continuesContent() && !p.bound {
		p.lexer.decoder.KeepSpace()
		p.out.reasoning.skip = ""
	}
}

// Next takes one token, and returns what it settles.
func (p *Parser) Next(id int) Output {
	p.seen++
	p.lexer.next(id)
	out := p.out.take()
	if out.Reasoning != "" {
		p.reasoned = p.seen
	}
	return out
}

// ReasoningTokens returns how many tokens, from the first on, are known to be reasoning or its markers.
func (p *Parser) ReasoningTokens() int { return p.reasoned }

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
	if p.phase == reasoning && p.out.calls == 0 {
		p.reasoned = p.seen
	}
	p.out.text(string(p.leading))
	p.leading = nil
	p.out.flush()
	if truncated && p.bound && (!p.verbatim || p.out.calls > 0) {
		p.out.content = trimmer{} // which has only the start of a call
	}
	return p.out.take()
}

// follow begins the answer where the mask has, and then reads l.
//
// To a mask, the first </think> ends the reasoning. It may still prove to be within a string of a
// call there, so the parser keeps its own view for as long as both have only free text.
func (p *Parser) follow(l lexeme) {
	switch {
	case !p.masked || p.phase == answering:
	case p.bound && p.phase == undecided && !l.is(tokenizer.ThinkBegin):
		p.beginAnswer("")
	case l.is(tokenizer.ThinkEnd):
		p.callsCount = true
	case p.callsCount && slices.ContainsFunc(p.openers, l.is):
		for p.lookahead != nil {
			p.settle(unquoted)
		}
		if p.phase == reasoning {
			p.endReasoning()
		}
	}
	p.read(l)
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
		case at.inString && (l.is(p.innerMarker) || p.masked && p.phase == answering):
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
		p.reasoned = p.seen
		p.beginReasoning()
	case l.is(tokenizer.ThinkEnd):
		p.reasoned = p.seen
		p.endReasoning()
	case p.phase != undecided:
		p.calls.read(l)
	case isSpace(l.visible()):
		p.leading = append(p.leading, l.visible()...)
	default:
		p.beginAnswer("")
		p.calls.read(l)
	}
}

func (p *Parser) beginReasoning() {
	p.phase, p.leading, p.calls = reasoning, nil, p.newReader(&p.thought)
	if p.bound {
		p.calls = textReader{&p.thought}
	}
	p.out.reasoning = trimmer{skip: p.padding, hold: p.padding}
}

// endReasoning also takes a </think> at the very start, with which some models skip their reasoning.
func (p *Parser) endReasoning() {
	if p.phase == reasoning {
		p.calls.end()
		p.thought.release()
	}
	if p.verbatim {
		p.lexer.decoder.KeepSpace()
	}
	p.leading = nil
	p.beginAnswer(p.padding)
}

// beginAnswer is given the padding that may come first.
func (p *Parser) beginAnswer(padding string) {
	p.out.text(string(p.leading))
	p.phase, p.leading, p.calls = answering, nil, p.newReader(&p.out)
	if p.verbatim {
		p.calls = &contentReader{callReader: p.calls, out: &p.out, openers: p.openers, bare: p.bare, padding: strings.Repeat(padding, mostPadding)}
	} else {
		p.out.content.skip = padding
	}
}

func isSpace(text string) bool { return strings.TrimLeft(text, pyjson.Space) == "" }
