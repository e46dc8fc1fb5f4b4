package parser

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// An answer's grammar has one reading of each answer, which is the one that a [Parser] gives when
// [Request.Masked] is set. The two must change together.

// mostPadding is how many times the padding may follow reasoning, before an answer that is not free text.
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
	return a.bound(start)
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
	// spelledStarts has the first character of each opener that has no token, as in a pattern.
	spelledStarts string
	// bare is a call without an opener, or nothing.
	bare *grammar.Grammar
}

// free is an answer whose content is any text. It may end within its reasoning.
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

// textAndCalls has none of the markers before its first call.
func (a answerGrammar) textAndCalls(markers ...string) *grammar.Grammar {
	first := a.textUntil(markers...)
	switch {
	case a.calls == nil && a.spelledStarts != "" && !a.continuesContent():
		// A model that wants to call would spell most of the opener, and then go astray.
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

// bound is an answer that must have calls or constrained content, and so cannot end within its
// reasoning. A call there ends the reasoning, since its model will want to stop after it.
func (a answerGrammar) bound(start phase) (*grammar.Grammar, error) {
	body, err := a.body()
	if err != nil || start == answering {
		return body, err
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
		return reasoned, nil
	}
	unreasoned, err := a.body(tokenizer.ThinkBegin)
	return grammar.Either(grammar.Sequence(grammar.Marker(tokenizer.ThinkBegin), reasoned), unreasoned), err
}

// body is calls or content. The content cannot be mistaken for calls, or for one of the markers.
func (a answerGrammar) body(markers ...string) (*grammar.Grammar, error) {
	if !a.hasContent() {
		return grammar.Either(a.calls, a.bare), nil
	}
	if a.calls == nil {
		return notBeginning(a.Content, markers)
	}
	content, err := notBeginning(a.Content, slices.Concat(markers, a.openers))
	return grammar.Either(a.calls, a.bare, content), err
}

func optional(g *grammar.Grammar) *grammar.Grammar { return grammar.Repeat(g, 0, 1) }
