package parser

import (
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

// A Format is one way to write tool calls.
type Format struct {
	// RenameCalls, unless it is nil, returns a copy of messages with the ids that the model expects.
	// perMessage is for a template that ignores a call's id, and counts the calls of each message.
	RenameCalls func(messages []message.Message, perMessage bool) []message.Message
	// WriteCalls, unless it is nil, writes past calls as the model does, for a template that cannot print them. It
	// passes its own markers through seal, so that they become tokens. Text from the calls is never sealed.
	WriteCalls func(calls []message.ToolCall, seal func(string) string) string

	// shownBy reports whether a template uses this format. Its arguments are those of [FindFormat].
	shownBy func(opening, history string) bool
	markers []string
	// sections is nil unless markers divide the whole answer. If it is set, the only fields below that apply are
	// callGrammar and newIDs.
	sections *sectionSyntax
	// openers are the markers with which a call may begin. Free text has none of them.
	openers []string
	// untrained is true if the model knows the format only from its system prompt.
	untrained bool
	// innerMarker, if there is one, comes before a call's arguments. Within a JSON string it is always text.
	innerMarker string
	// These are the characters that the template puts around reasoning, and before a call.
	reasoningPadding, spaceBeforeCall string

	// callGrammar returns the grammar of a run of calls, from its first marker to its last. The run has
	// from one to most calls, or any number if most is negative.
	callGrammar func(tools []callable, most int) (*grammar.Grammar, error)
	// bare is nil unless a call may lack an opener.
	bare      *bareCalls
	newReader func(out sink, tools []message.Tool) callReader
	newIDs    func(prompt []int, history []message.Message) callIDs
}

// bareCalls describes a call that has no opener, and is all of its answer.
type bareCalls struct {
	grammar func(tools []callable) *grammar.Grammar
	// contentStart matches the start of free text, up to where it cannot be such a call.
	contentStart func(tools []message.Tool) *grammar.Grammar
	// clashes reports whether content with a grammar might be taken for one.
	clashes func(content *grammar.Grammar, tools []message.Tool) bool
}

// allowsBare reports whether a masked answer may be a call without an opener.
func (f *Format) allowsBare(r Request) bool {
	return f != nil && f.bare != nil && r.mayCall() && !r.continuesContent() && (!r.hasContent() || !f.bare.clashes(r.Content, r.Tools))
}

// FindFormat returns the format that a template uses, or nil. opening is what the template printed for a question
// with tools, and history is what it printed for conversations with a call.
func FindFormat(opening, history string) *Format {
	for _, f := range []*Format{
		kimiK3Format(), harmonyFormat(), kimiFormat(), hermesFormat(), llamaFormat(), deepSeekV3Format(), deepSeekV31Format(),
		mistralListFormat(), mistralArgumentsFormat(), xmlFormat(),
		graniteFormat("tools", tokenizer.HermesBegin), graniteFormat("available_tools", tokenizer.GraniteCalls),
	} {
		if f.shownBy(opening, history) {
			return f
		}
	}
	return nil
}

// FallbackFormat returns the format for a model whose template shows none.
func FallbackFormat() *Format {
	f := hermesFormat()
	f.untrained = true
	return f
}

// A callReader finds the calls of one format, and writes them and all other text to a sink.
//
// Models damage calls, and a reader loses no text when they do:
//
//   - A complete call without arguments gets {}.
//   - Malformed or cut-off arguments are passed on as written.
//   - A call without its end marker is still a call.
//   - A call without a name, or cut off within its name, is content, markers included.
//   - Other text between calls is content.
type callReader interface {
	read(lexeme)
	// position returns the state of the current call's JSON, and whether that call has begun.
	position() (at jsonScanner, begun bool)
	// end passes on whatever is held.
	end()
}

// A sink receives what a callReader finds. Each byte that is read reaches either text or source.
type sink interface {
	// text receives what is not part of a call.
	text(text string)
	// beginCall starts a call. id is the one that the model wrote, if any.
	beginCall(id, name string)
	// source receives the latest call as it was written, with its markers and white space.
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

// callIDs gives each call of an answer an id that is new to the conversation.
type callIDs func(written, name string) string

func usedCallIDs(history []message.Message) map[string]bool {
	used := map[string]bool{}
	for _, m := range history {
		for _, call := range m.ToolCalls {
			used[call.ID] = true
		}
	}
	return used
}
