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

// Queue asks b, which must be a [backend.Picker], to write a token for each row of logits to the column dst.
func (p *Picks) Queue(b backend.Backend, dst, logits backend.Tensor) {
	p.cover(logits.Rows)
	b.(backend.Picker).Pick(dst, logits, p.Tokens, p.rules)
}

// Wait waits for the backend at the end of a pass, and returns a token or -1 for each row. It returns nil if no rule
// was set, or if the backend is not a [backend.Picker].
func (p *Picks) Wait(ctx context.Context, w *Model, logits backend.Tensor) ([]int, error) {
	if _, picks := w.Backend.(backend.Picker); !picks || len(p.rules) == 0 || ctx.Err() != nil { // a cancelled pass may have no logits
		return nil, w.Sync(ctx)
	}
	picked := w.Backend.Alloc(logits.Rows, 1)
	defer w.Backend.Free(picked)
	return p.WaitIn(ctx, w, picked, logits)
}

// WaitIn is like Wait, but needs a picker, and picks into the first rows of column. It returns all the tokens in
// column.
func (p *Picks) WaitIn(ctx context.Context, w *Model, column, logits backend.Tensor) ([]int, error) {
	p.Queue(w.Backend, column.Slice(0, logits.Rows), logits)
	values := make([]float32, column.Rows)
	if err := w.Read(ctx, column, values); err != nil {
		return nil, err
	}
	tokens := make([]int, len(values))
	for i, value := range values {
		tokens[i] = int(value)
	}
	return tokens, nil
}
