package parser

import (
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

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
	if s.Reasons && !s.HasSections() {
		markers = append(markers, tokenizer.ThinkBegin, tokenizer.ThinkEnd)
	}
	return markers
}

// inlineReader reads an answer that is text by default. Its reasoning stands between <think> and </think>, and
// calls may begin anywhere.
//
// <think> counts only at the start of the answer, and only if the prompt has not opened or closed the reasoning.
// </think> counts in open reasoning, and where <think> would. Anywhere else they are text. A marker within a call's
// JSON string is text too, unless a [lookahead] finds that the closing quote is missing.
type inlineReader struct {
	decoder *tokenizer.Decoder
	phase   phase
	// leading is the white space so far, while phase is undecided.
	leading []byte
	// padding is that of the [Syntax].
	padding string
	// These are the [Format]'s, if calls are looked for.
	innerMarker string
	openers     []string
	// masked is true if a grammar holds the answer. bound is true if that requires calls or constrained content.
	// verbatim is true if it allows constrained content, which is passed on byte for byte.
	masked, bound, verbatim bool
	// bare is true if a verbatim answer may be a call without an opener.
	bare bool
	// callsCount is true once the grammar takes an opener for a real call, even within reasoning.
	callsCount bool
	// lookahead is not nil while a marker within a JSON string is undecided.
	lookahead *lookahead
	// calls reads the current phase. It is made by newReader.
	calls     callReader
	newReader func(sink) callReader
	thought   reasoningSink
	out       *answer
}

type phase int

const (
	undecided phase = iota // the model may yet open its reasoning
	reasoning
	answering
)

func newInlineReader(out *answer, decoder *tokenizer.Decoder, syntax Syntax, first phase, request Request) *inlineReader {
	r := &inlineReader{out: out, decoder: decoder, padding: syntax.padding(), masked: request.Masked}
	r.bound, r.verbatim = r.masked && !request.isFree(), r.masked && request.hasContent()
	r.callsCount = r.bound
	r.thought = reasoningSink{out: r.out, oneCall: request.Choice.OneCall}
	r.newReader = func(out sink) callReader { return textReader{out} }
	if f := syntax.Calls; f != nil && request.mayCall() {
		r.innerMarker, r.openers = f.innerMarker, f.openers
		tools := request.Tools
		if f.bare != nil && request.continuesContent() {
			tools = nil // whose names could begin a call without an opener
		}
		r.newReader = func(out sink) callReader { return f.newReader(out, tools) }
		r.out.content.hold = f.spaceBeforeCall
	}
	if r.verbatim {
		r.out.content.hold, r.bare = "", syntax.Calls.allowsBare(request)
	}
	switch first {
	case answering:
		r.beginAnswer("")
	case reasoning:
		r.beginReasoning()
	}
	// White space in the middle of a text is no layout.
	if request.Continues == message.InReasoning || request.continuesContent() && !r.bound {
		r.decoder.KeepSpace()
		r.out.reasoning.skip = ""
	}
	return r
}

func (r *inlineReader) end(truncated bool) {
	for r.lookahead != nil {
		r.settle(r.lookahead.end(truncated))
	}
	if r.calls != nil {
		r.calls.end()
	}
	if truncated && r.thought.runEnded {
		r.thought.release()
	} else {
		r.thought.confirm()
	}
	if r.phase == reasoning && r.out.calls == 0 {
		r.out.countReasoning()
	}
	r.out.text(string(r.leading))
	r.leading = nil
	r.out.flush()
	if truncated && r.bound && (!r.verbatim || r.out.calls > 0) {
		r.out.content = trimmer{} // which has only the start of a call
	}
}

// read ends the reasoning where the grammar does, and then passes l to judge.
//
// To the grammar, the first </think> ends the reasoning. The parser may still find that marker to be within a
// string of a call. The two may disagree like this only while the grammar is in free text.
func (r *inlineReader) read(l lexeme) {
	switch {
	case !r.masked || r.phase == answering:
	case r.bound && r.phase == undecided && !l.is(tokenizer.ThinkBegin):
		r.beginAnswer("")
	case l.is(tokenizer.ThinkEnd):
		r.callsCount = true
	case r.callsCount && slices.ContainsFunc(r.openers, l.is):
		for r.lookahead != nil {
			r.settle(unquoted)
		}
		if r.phase == reasoning {
			r.endReasoning()
		}
	}
	r.judge(l)
}

// judge decides whether a marker counts, and waits where that depends on what follows.
func (r *inlineReader) judge(l lexeme) {
	if r.lookahead != nil {
		if v := r.lookahead.add(l); v != unknown {
			r.settle(v)
			r.judge(l)
		}
		return
	}
	if l.is(tokenizer.ThinkBegin) && r.phase != undecided || l.is(tokenizer.ThinkEnd) && r.phase == answering {
		l = l.asText()
	}
	if l.kind == markerLexeme && r.phase != undecided {
		switch at, begun := r.calls.position(); {
		case at.inString && (l.is(r.innerMarker) || r.masked && r.phase == answering):
			l = l.asText()
		case at.inString:
			r.lookahead = newLookahead(l, at, begun && r.phase == answering)
			return
		}
	}
	r.place(l)
}

// settle applies a verdict, and passes on what the lookahead held.
func (r *inlineReader) settle(v verdict) {
	held := r.lookahead.held
	r.lookahead = nil
	for i, l := range held {
		switch {
		case v == quoted:
			r.place(l.asText())
		case i == 0:
			r.place(l)
		default:
			r.judge(l)
		}
	}
}

// place acts on text, or on a marker that judge has accepted.
func (r *inlineReader) place(l lexeme) {
	switch {
	case l.is(tokenizer.ThinkBegin):
		r.out.countReasoning()
		r.beginReasoning()
	case l.is(tokenizer.ThinkEnd):
		r.out.countReasoning()
		r.endReasoning()
	case r.phase != undecided:
		r.calls.read(l)
	case isSpace(l.visible()):
		r.leading = append(r.leading, l.visible()...)
	default:
		r.beginAnswer("")
		r.calls.read(l)
	}
}

func (r *inlineReader) beginReasoning() {
	r.phase, r.leading, r.calls = reasoning, nil, r.newReader(&r.thought)
	if r.bound {
		r.calls = textReader{&r.thought}
	}
	r.out.reasoning = trimmer{skip: r.padding, hold: r.padding}
}

// endReasoning also takes a </think> at the very start, with which some models skip their reasoning.
func (r *inlineReader) endReasoning() {
	if r.phase == reasoning {
		r.calls.end()
		r.thought.release()
	}
	if r.verbatim {
		r.decoder.KeepSpace()
	}
	r.leading = nil
	r.beginAnswer(r.padding)
}

// beginAnswer starts the part after the reasoning. It skips the padding at its start.
func (r *inlineReader) beginAnswer(padding string) {
	r.out.text(string(r.leading))
	r.phase, r.leading, r.calls = answering, nil, r.newReader(r.out)
	if r.verbatim {
		r.calls = &contentReader{callReader: r.calls, out: r.out, openers: r.openers, bare: r.bare, padding: strings.Repeat(padding, mostPadding)}
	} else {
		r.out.content.skip = padding
	}
}
