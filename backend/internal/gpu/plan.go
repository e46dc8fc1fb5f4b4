package gpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/internal/positions"
)

// A plan reaches launches only through [Backend.usePlan].
type plan struct {
	planBase
	tokens   sharedParam[kernels.Token]
	branches sharedParam[int32]
	pages    []int
	longest  int // the most that a token sees

	// These are made at first use.
	addresses memo[*cache, pageTable]
	turns     memo[*rotary, sharedParam[positions.Turn]]
	schedules memo[blocking, schedule]
}

// Plan implements [backend.Backend].
func (b *Backend) Plan(batch backend.Batch) backend.Plan {
	p := &plan{planBase: planBase{b}}
	if err := batch.Check(); err != nil {
		b.fail(fmt.Errorf("in Plan, %w", err))
		return p
	}
	var tokens, pages int
	for _, s := range batch {
		tokens, pages = tokens+s.New, pages+min(s.New, 1)*len(s.Pages)
	}
	p.tokens.values, p.pages = make([]kernels.Token, 0, tokens), make([]int, 0, pages)
	for _, s := range batch {
		if s.New == 0 {
			continue
		}
		for _, t := range positions.NewTokens(s) {
			p.tokens.values = append(p.tokens.values, kernels.Token{
				Pages: int32(len(p.pages)), Index: int32(t.Index), Span: int32(t.Span), Branch: int32(len(p.branches.values)), Seen: int32(t.Seen()), Later: int32(t.Later),
			})
			p.branches.values, p.longest = append(p.branches.values, narrowed(t.Branch)...), max(p.longest, t.Seen())
		}
		p.pages = append(p.pages, s.Pages...)
	}
	return p
}

// count is for checking shapes.
func (p *plan) count() int { return len(p.tokens.values) }

type rotary struct {
	resourceBase
	backend.RotaryTable
}

// NewRotary implements [backend.Backend].
func (b *Backend) NewRotary(table backend.RotaryTable) (backend.Rotary, error) {
	if b.failure != nil {
		return nil, b.named(b.failure)
	}
	if len(table.Frequencies) == 0 || table.Scale == 0 {
		return nil, b.named(errors.New("the rotary table has no frequencies, or a scale of 0"))
	}
	table.Frequencies = slices.Clone(table.Frequencies)
	return &rotary{resourceBase{owner: b}, table}, nil
}

// Rotate implements [backend.Backend]. The host computes the sines, once for all layers.
func (b *Backend) Rotate(heads backend.Tensor, table backend.Rotary, batch backend.Plan) {
	x, r, p := b.view(heads), held[rotary](b, table), held[plan](b, batch)
	pairs := len(r.Frequencies)
	if !b.require(x.cols == 2*pairs && p.count() > 0 && x.rows%p.count() == 0, "in Rotate, the shape does not fit the table or the plan") || x.rows == 0 {
		return
	}
	if use := b.usePlan(p, planRequest{rotary: r}); b.ok() {
		launch(b, kernels.Rotate, shape{x: use.count, threads: b.threadsFor(x.rows/use.count*pairs, kernels.MostThreads)}, r.args(x, use))
	}
}

// args takes the result of a request for this table.
func (r *rotary) args(x view, use planUse) kernels.RotateArgs {
	return kernels.RotateArgs{X: x.View, Turns: use.turns, Pairs: int32(len(r.Frequencies)), Heads: int32(x.rows / use.count), Adjacent: kernels.FlagOf(r.Adjacent)}
}
