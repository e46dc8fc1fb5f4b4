package chat

import (
	"context"
	"errors"

	"github.com/eaglet/eaglet/speculative/chat/internal/parser"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// A Constraint is the grammar of a whole answer, with parsers that read an answer as that grammar
// does. It is safe for concurrent use.
//
// Reasoning is free text. After it, every call names a tool that may be called, and its arguments are
// a JSON object. They follow the tool's schema if that is strict. So they do for any other schema that
// can be enforced, if calls are required or the template has no format of its own. With such a
// template, an answer ends at its first call.
//
// An answer that must have calls or content cannot end within its reasoning, and a call there ends
// the reasoning. In any other answer, a call in reasoning that is never closed is not constrained.
type Constraint struct {
	template *Template
	request  parser.Request
	grammar  *grammar.Grammar
}

// NewConstraint holds the answer to prompt, which [Template.Encode] made of messages and opts, to the
// tools and the tool choice. Unless content is nil, the answer is either calls or that content.
//
// It stops when ctx ends. The error wraps [errors.ErrUnsupported] for a strict schema that cannot be
// enforced, and for content that the last message has begun. Like a parser, the constraint keeps its
// arguments, which must not change while it is in use.
func (t *Template) NewConstraint(ctx context.Context, prompt []int, messages []Message, opts TemplateOptions, content *grammar.Grammar) (*Constraint, error) {
	if t == nil || t.tokenizer == nil {
		return nil, errors.New("the template did not come from LoadTemplate")
	}
	c := &Constraint{template: t, request: t.newRequest(prompt, messages, opts)}
	err := t.inner.CheckTools(c.request.Tools, c.request.Choice)
	if c.request.Content = content; err == nil {
		c.grammar, err = parser.Grammar(ctx, &t.tokenizer.inner, t.inner.Answers(len(c.request.Tools) > 0), c.request)
	}
	if err != nil {
		return nil, err
	}
	c.request.Masked = c.grammar != nil
	return c, nil
}

// Grammar returns what a mask must hold the answer to. It is nil if any answer will do.
func (c *Constraint) Grammar() *grammar.Grammar { return c.grammar }

// NewParser starts one answer. Content that has a grammar comes out byte for byte.
func (c *Constraint) NewParser() *Parser { return c.template.newParser(c.request) }
