// Package parser divides a model's answer into reasoning, content and tool calls as its tokens arrive. It also
// builds the grammar that keeps those calls valid. Package chat exports it.
//
// A lexer turns tokens into text and markers. An inlineReader or a sectionReader divides those into the parts of
// the answer. Each format of calls is in the files that bear its name.
package parser

import (
	"strings"
	"sync"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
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

// HasSections reports whether special tokens divide the whole answer, reasoning included.
func (s Syntax) HasSections() bool { return s.Calls != nil && s.Calls.sections != nil }

// Within returns the syntax that a tokenizer can express. A format with sections is dropped unless each of its
// markers has a token.
func (s Syntax) Within(tokens *tokenizer.Tokenizer) Syntax {
	switch {
	case !s.HasSections():
	case !tokens.HasMarkers(s.Calls.markers...):
		s.Calls = nil
	default:
		s.Reasons = true
	}
	return s
}

// A Request is what an answer responds to. It must not change until the parser is flushed.
type Request struct {
	Prompt []int
	// Without Tools, calls stay in the text.
	Tools []message.Tool
	// History returns the conversation. It is called only once the answer has a call.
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
	lexer  lexer
	reader answerReader
	out    answer
}

// An answerReader divides lexemes into the parts of an [answer].
type answerReader interface {
	read(lexeme)
	// end passes on whatever is held.
	end(truncated bool)
}

// Start begins the answer to a request.
func (p *Parser) Start(tokens *tokenizer.Tokenizer, syntax Syntax, request Request) {
	if f := syntax.Calls; f != nil && request.mayCall() {
		p.out.ids = sync.OnceValue(func() callIDs { return f.newIDs(request.Prompt, request.History()) })
	}
	p.lexer = newLexer(tokens, syntax.markers(), func(l lexeme) { p.reader.read(l) })
	if syntax.HasSections() {
		p.reader = newSectionReader(&p.out, syntax.Calls.sections, syntax.Calls.sections.first(tokens, request), request)
	} else {
		p.reader = newInlineReader(&p.out, &p.lexer.decoder, syntax, syntax.firstPhase(tokens, request), request)
	}
}

// Next takes one token, and returns the output that is now certain.
func (p *Parser) Next(id int) Output {
	p.out.seen++
	p.lexer.next(id)
	out := p.out.take()
	if out.Reasoning != "" {
		p.out.countReasoning()
	}
	return out
}

// ReasoningTokens returns how many tokens, from the first on, are known to be reasoning or its markers.
func (p *Parser) ReasoningTokens() int { return p.out.reasoned }

// Flush ends the answer, which was cut off if truncated, and returns what was held back.
func (p *Parser) Flush(truncated bool) Output {
	p.lexer.flush()
	p.reader.end(truncated)
	return p.out.take()
}

func isSpace(text string) bool { return strings.TrimLeft(text, pyjson.Space) == "" }
