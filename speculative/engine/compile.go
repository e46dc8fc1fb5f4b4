package engine

import (
	"context"

	"github.com/eaglet/eaglet/speculative/grammar"
)

// Compile builds the grammar that req and the prompt's tools call for, which the first generation would
// otherwise do. It returns about the bytes that this holds, once for all generations, or 0 if there is none.
// So a server can limit that work and memory before it queues anything. It stops when ctx ends.
func (p *Prompt) Compile(ctx context.Context, req Request) (bytes int, err error) {
	if p == nil || p.engine == nil {
		return 0, errZeroPrompt
	}
	_, mask, err := p.startAnswer(ctx, req)
	if compiled, ok := mask.(*grammar.Mask); ok && err == nil {
		return compiled.GrammarSize(), nil
	}
	return 0, err
}
