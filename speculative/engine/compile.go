package engine

import (
	"context"

	core "github.com/eaglet/eaglet/speculative/internal/grammar"
)

// Compile builds the grammar that req and the prompt's tools call for, and encodes req.Prediction, which the first
// generation would otherwise do. It returns the grammar's approximate size in bytes, or 0 if there is none. All generations
// share the grammar, so a server can bound its memory before it queues any. Compile stops when ctx ends.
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
