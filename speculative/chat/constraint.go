package chat

import (
	"context"
	"errors"

	"github.com/eaglet/eaglet/speculative/chat/internal/parser"
	"github.com/eaglet/eaglet/speculative/grammar"
	core "github.com/eaglet/eaglet/speculative/internal/grammar"
)

// A Constraint is the grammar of a whole answer: its reasoning, content and tool calls. The engine makes one for
// each request with tools or a grammar. It is safe for concurrent use.
//
// Reasoning is free text. After it, every call names a tool that may be called, and has a JSON object as its
// arguments. The arguments follow the tool's schema if the tool is strict. They also do if a call is required, or
// if the template has no tools of its own, provided that the schema can be enforced. With such a template, an
// answer ends at its first call.
//
// If the answer must have a call or constrained content, it cannot end within its reasoning, and a call there ends
// the reasoning. In any other answer, a call within reasoning that is never closed is not constrained.
type Constraint struct {
	template *Template
	request  parser.Request
	grammar  *core.Grammar
}

// NewConstraint returns the constraint on the answer to prompt, which [Template.Encode] made from messages and
// opts. If content is not nil, the answer is either calls or content that matches it. NewConstraint stops when ctx
// ends. The constraint keeps its arguments, which must not change while it is in use.
//
// The error wraps [errors.ErrUnsupported] if a strict schema cannot be enforced, or if content is given and the
// answer continues a message that already has content. It wraps [grammar.ErrTooComplex] if the grammars of the
// tools take more than 64 MiB together, or if more than four schemas that are not strict prove too complex.
func (t *Template) NewConstraint(ctx context.Context, prompt []int, messages []Message, opts TemplateOptions, content *grammar.Grammar) (*Constraint, error) {
	if t == nil || t.tokenizer == nil {
		return nil, errors.New("the template did not come from LoadTemplate")
	}
	c := &Constraint{template: t, request: t.newRequest(prompt, messages, opts)}
	err := t.inner.CheckTools(c.request.Tools, c.request.Choice)
	if c.request.Content = (*core.Grammar)(content); err == nil {
		c.grammar, err = parser.Grammar(ctx, &t.tokenizer.inner, t.inner.Answers(len(c.request.Tools) > 0), c.request)
	}
	if err != nil {
		return nil, err
	}
	c.request.Masked = c.grammar != nil
	return c, nil
}

// Grammar returns the grammar for the mask of the answer. It is nil if any answer is allowed.
func (c *Constraint) Grammar() *grammar.Grammar { return (*grammar.Grammar)(c.grammar) }

// NewParser returns a parser for one answer that follows the grammar. It returns constrained content byte for byte.
func (c *Constraint) NewParser() *Parser { return c.template.newParser(c.request) }
