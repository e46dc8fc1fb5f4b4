package nn

import (
	"context"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
)

// Picks collects the rules for a pass's rows of logits. The zero value has none.
type Picks struct {
	// Tokens, if set, is a vector with the token of each column.
	Tokens backend.Weight
	rules  []backend.PickRule
}

// Ask sets a row's rule. Rows that get none are picked greedily, so that one call serves all.
func (p *Picks) Ask(row int, rule speculative.PickRule) {
	p.cover(row + 1)
	p.rules[row] = backend.PickRule(rule)
}

func (p *Picks) cover(rows int) {
	for len(p.rules) < rows {
		p.rules = append(p.rules, backend.PickRule{})
	}
}

// Wait ends a pass with its one wait for the backend. It returns a token or -1 for
// each row, or nil if none was asked for or the backend is no [backend.Picker].
func (p *Picks) Wait(ctx context.Context, w *Model, logits backend.Tensor) ([]int, error) {
	picker, ok := w.Backend.(backend.Picker)
	if !ok || len(p.rules) == 0 || ctx.Err() != nil { // a cancelled pass may have no logits
		return nil, w.Sync(ctx)
	}
	p.cover(logits.Rows)
	picked, values := w.Backend.Alloc(len(p.rules), 1), make([]float32, len(p.rules))
	defer w.Backend.Free(picked)
	picker.Pick(picked, logits, p.Tokens, p.rules)
	if err := w.Read(ctx, picked, values); err != nil {
		return nil, err
	}
	tokens := make([]int, len(values))
	for i, value := range values {
		tokens[i] = int(value)
	}
	return tokens, nil
}
