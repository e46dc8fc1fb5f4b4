package parser

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/internal/grammar"
)

// A [Parser] with [Request.Masked] set must divide an answer exactly as these grammars do, so the two must change
// together.

// mostPadding is how many times the padding may repeat between the reasoning and constrained content or calls.
const mostPadding = 2

// Grammar returns the grammar of the whole answer to a request, or nil if any answer will do.
func Grammar(ctx context.Context, tokens *tokenizer.Tokenizer, syntax Syntax, request Request) (*grammar.Grammar, error) {
	if len(request.Tools) == 0 && request.Content == nil {
		return nil, nil
	}
	if request.hasContent() && request.continuesContent() {
		return nil, fault.Errorf(errors.ErrUnsupported, "a grammar or schema cannot apply to the rest of a message whose content has begun")
	}
	if syntax.HasSections() {
		return syntax.Calls.sectionGrammar(ctx, tokens, request)
	}
	a := answerGrammar{Request: request, format: syntax.Calls, padding: syntax.padding(), bare: grammar.Either()}
	if len(request.Tools) > 0 {
		a.openers = a.format.openers
		for _, opener := range a.openers {
			if _, found := tokens.MarkerID(opener); !found {
				a.spelledStarts += regexp.QuoteMeta(opener[:1])
			}
		}
	}
	if request.mayCall() {
		tools, calls, err := a.format.allowedCalls(ctx, request)
		if err != nil {
			return nil, err
		}
		if a.calls = calls; a.format.allowsBare(request) {
			a.bare = a.format.bare.grammar(tools)
		}
	}
	start := syntax.firstPhase(tokens, request)
	if request.isFree() {
		return a.free(start), nil
	}
	return a.bound(start), nil
}

// allowedCalls returns the tools that the answer may call, and the grammar of a run of their calls.
func (f *Format) allowedCalls(ctx context.Context, r Request) ([]callable, *grammar.Grammar, error) {
	tools, err := f.callables(ctx, r.Tools, r.Choice)
	if err != nil {
		return nil, nil, err
	}
	calls, err := f.callGrammar(tools, f.mostCalls(r.Choice))
	return tools, calls, err
}

type answerGrammar struct {
	Request
	format  *Format
	padding string
	// openers is empty without tools, and calls is nil if none may be called.
	openers []string
	calls   *grammar.Grammar
	// spelledStarts has the first character of each opener that has no token, quoted for a pattern.
	spelledStarts string
	// bare is a call without an opener, or nothing.
	bare *grammar.Grammar
}

// free matches an answer whose content is any text. It may end within its reasoning.
func (a answerGrammar) free(start phase) *grammar.Grammar {
	if start == answering {
		return a.textAndCalls()
	}
	thought := grammar.AnyText(tokenizer.ThinkEnd)
	if a.calls == nil {
		thought = a.textUntil(tokenizer.ThinkEnd)
	}
	closed := grammar.Sequence(grammar.Marker(tokenizer.ThinkEnd), a.textAndCalls())
	reasoned := grammar.Sequence(thought, optional(closed))
	if start == reasoning {
		return reasoned
	}
	opened := grammar.Either(grammar.Sequence(grammar.Marker(tokenizer.ThinkBegin), reasoned), closed)
	return grammar.Either(
		grammar.Sequence(pattern(`[ \t\r\n]{0,8}`), opened),
		a.textAndCalls(tokenizer.ThinkBegin, tokenizer.ThinkEnd),
	)
}

// textAndCalls matches free text and calls. The given markers are banned before the first call.
func (a answerGrammar) textAndCalls(markers ...string) *grammar.Grammar {
	first := a.textUntil(markers...)
	switch {
	case a.calls == nil && a.spelledStarts != "" && !a.continuesContent():
		// A model that wants to call would spell most of the opener and then write nonsense, so ban its first
		// character.
		return optional(grammar.Sequence(pattern(`\s{0,8}[^\s<`+a.spelledStarts+`]`), first))
	case a.calls == nil:
		return first
	case a.format.bare != nil && a.continuesContent():
		return grammar.Sequence(first, optional(a.calls))
	case a.format.bare != nil:
		text := grammar.Sequence(a.format.bare.contentStart(a.Tools), first)
		return grammar.Either(grammar.Sequence(pattern(`[ \t\r\n]*`), a.bare), grammar.Sequence(optional(text), optional(a.calls)))
	case a.format.untrained: // such a model would go on to make up the result
		return grammar.Sequence(first, optional(a.calls))
	}
	return grammar.Sequence(first, grammar.Repeat(grammar.Sequence(a.calls, a.textUntil()), 0, a.format.mostCalls(a.Choice)))
}

// textUntil is free text that opens no call, and has none of the markers.
func (a answerGrammar) textUntil(markers ...string) *grammar.Grammar {
	return grammar.AnyText(slices.Concat(markers, a.openers)...)
}

// bound matches an answer that must have calls or constrained content, and so cannot end within its reasoning. A
// call there ends the reasoning, since the model will want to stop after it.
func (a answerGrammar) bound(start phase) *grammar.Grammar {
	body := a.body()
	if start == answering {
		return body
	}
	least := 0
	if a.hasContent() && a.padding != "" && mayBegin(a.Content, a.padding) {
		least = mostPadding
	}
	padding := grammar.Repeat(grammar.Text(a.padding), least, mostPadding)
	ends := grammar.Sequence(grammar.Marker(tokenizer.ThinkEnd), padding, body)
	if a.calls != nil && len(a.openers) > 0 {
		ends = grammar.Either(ends, a.calls)
	}
	reasoned := grammar.Sequence(a.textUntil(tokenizer.ThinkEnd), ends)
	if start == reasoning {
		return reasoned
	}
	return grammar.Either(grammar.Sequence(grammar.Marker(tokenizer.ThinkBegin), reasoned), a.body(tokenizer.ThinkBegin))
}

// body is calls or content. The content cannot be mistaken for calls, or for one of the markers.
func (a answerGrammar) body(markers ...string) *grammar.Grammar {
	if !a.hasContent() {
		return grammar.Either(a.calls, a.bare)
	}
	if a.calls == nil {
		return notBeginning(a.Content, markers)
	}
	return grammar.Either(a.calls, a.bare, notBeginning(a.Content, slices.Concat(markers, a.openers)))
}

func optional(g *grammar.Grammar) *grammar.Grammar { return grammar.Repeat(g, 0, 1) }
