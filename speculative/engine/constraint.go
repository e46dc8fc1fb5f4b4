package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
	core "github.com/eaglet/eaglet/speculative/internal/grammar"
)

// A conversation holds the inputs from which a chat prompt was rendered.
type conversation struct {
	template *chat.Template
	messages []chat.Message
	opts     chat.TemplateOptions

	// The latest constraint is cached for other answers to the prompt. content is the grammar that it was built from.
	mu         sync.Mutex
	content    *grammar.Grammar
	constraint *chat.Constraint
}

func (c *conversation) constrain(ctx context.Context, prompt []int, content *grammar.Grammar) (_ *chat.Constraint, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.constraint == nil || c.content != content {
		c.content = content
		c.constraint, err = c.template.NewConstraint(ctx, prompt, c.messages, c.opts, content)
	}
	return c.constraint, err
}

func (c *conversation) hasTools() bool { return c != nil && len(c.opts.Tools) > 0 }

// limitsCalls reports whether the tool choice can be enforced only with a mask.
func (c *conversation) limitsCalls() bool {
	if !c.hasTools() {
		return false
	}
	choice := c.opts.ToolChoice
	return choice.Mode == chat.ToolsRequired || choice.Name != "" || choice.OneCall && choice.Mode != chat.ToolsNone
}

// Compile builds the grammar for req and the prompt's tools, and tokenizes req.Prediction. Calling it is
// optional, since [Prompt.Generate] does the same work when needed.
//
// It returns the grammar's approximate size in bytes, or 0 if there is none. All answers to the prompt share
// that grammar, so a server can use the size to limit its memory before it queues them.
func (p *Prompt) Compile(ctx context.Context, req Request) (bytes int, err error) {
	if p == nil || p.engine == nil {
		return 0, errZeroPrompt
	}
	if _, err := p.prediction.encode(ctx, p.engine, req.Prediction); err != nil {
		return 0, err
	}
	_, mask, err := p.startAnswer(ctx, req)
	switch {
	case err != nil || mask == nil || req.Mask != nil:
		return 0, err
	case p.conversation == nil:
		return (*core.Grammar)(req.Grammar).Size(), nil
	}
	constraint, err := p.conversation.constrain(ctx, p.tokens, req.Grammar)
	if err != nil {
		return 0, err
	}
	return (*core.Grammar)(constraint.Grammar()).Size(), nil
}

// startAnswer returns the reader of one answer and its mask, either of which may be nil. It compiles
// grammars, and so must not run on the scheduler's goroutine.
func (p *Prompt) startAnswer(ctx context.Context, req Request) (tokenReader, speculative.Mask, error) {
	explicit := req.Grammar != nil || p.conversation.limitsCalls()
	obstacle := p.engine.obstacleToGrammar(req)
	switch {
	case explicit && obstacle != nil:
		return nil, nil, invalid(fmt.Errorf("a grammar or a tool choice cannot be enforced, since %w", obstacle))
	case obstacle != nil, !explicit && !p.conversation.hasTools():
		return p.newReader(), req.Mask, nil
	}
	reader, mask, err := p.startConstrained(ctx, req.Grammar)
	if ctx.Err() != nil {
		return nil, nil, ctx.Err()
	} else if err != nil {
		return nil, nil, invalid(err)
	}
	return reader, mask, nil
}

func (e *Engine) obstacleToGrammar(req Request) error {
	switch {
	case e.tokenizer == nil:
		return e.noTokenizer
	case req.Mask != nil:
		return errors.New("the request has a Mask of its own")
	case req.IgnoreEnd:
		return errors.New("the request ignores end tokens")
	case len(e.info.Defaults.EndTokens) == 0:
		return errors.New("the model has no end token")
	}
	return nil
}

func (p *Prompt) startConstrained(ctx context.Context, content *grammar.Grammar) (tokenReader, speculative.Mask, error) {
	vocabulary := p.engine.vocabulary
	if p.conversation == nil {
		mask, err := vocabulary().NewMaskAfter(content, p.tokens)
		return p.newReader(), mask, err
	}
	constraint, err := p.conversation.constrain(ctx, p.tokens, content)
	if err != nil {
		return nil, nil, err
	} else if constraint.Grammar() == nil {
		return constraint.NewParser(), nil, nil
	}
	mask, err := vocabulary().NewMask(constraint.Grammar())
	return constraint.NewParser(), mask, err
}
