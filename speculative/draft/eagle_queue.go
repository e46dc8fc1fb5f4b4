package draft

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// A queuedChain is a chain whose tokens are picked and run on the device, with no wait in between.
type queuedChain struct {
	eagleChain
	// output is the row of its first state, and rows has a place in the cache for each step after the first.
	output int
	rows   cache.Rows
}

// queueChains leaves each chain's tokens in a row of e.queued. Chain i starts from row lastRows[i] of states.
// The target's wait reports any fault, unless there are no tokens to give it.
func (e *Eagle) queueChains(ctx context.Context, chains []eagleChain, states backend.Tensor, lastRows []int) error {
	b, growing := e.weights.Backend, placeChains(chains, lastRows)
	if len(growing) == 0 {
		return e.weights.Sync(ctx)
	}
	tokens := e.roomForChains(len(growing), growing[0].query.Budget)
	if tokens.Buffer == nil {
		return e.weights.Sync(ctx)
	}
	outputs, rows := b.Alloc(len(growing), states.Cols), make([]int, len(growing))
	defer b.Free(outputs)
	for i, chain := range growing {
		rows[i] = chain.output
		chain.proposal.Queued = queuedTokens{backend.Handle{Backend: b, Tensor: tokens.Slice(i, i+1).Columns(0, chain.query.Budget)}, e}
	}
	b.Gather(outputs, states, rows)
	for step := range tokens.Cols {
		growing = slices.DeleteFunc(growing, func(chain queuedChain) bool { return chain.query.Budget <= step })
		e.queueStep(growing, step, outputs.Slice(0, len(growing)), tokens.Slice(0, len(growing)))
	}
	return nil
}

// placeChains returns the chains that the cache has room for, longest first, so that those which go on are always the first.
func placeChains(chains []eagleChain, lastRows []int) (placed []queuedChain) {
	for i, chain := range chains {
		queued := queuedChain{eagleChain: chain, output: lastRows[i]}
		if steps := chain.query.Budget - 1; steps > 0 {
			queued.rows, chain.proposal.Err = chain.sequence.cached.Extend(make([]int, steps), speculative.Chain(speculative.Root, steps), 0)
		}
		if chain.proposal.Err == nil {
			placed = append(placed, queued)
		}
	}
	slices.SortStableFunc(placed, func(a, b queuedChain) int { return b.query.Budget - a.query.Budget })
	return placed
}

// roomForChains reuses its memory, so that a round's other tensors keep their addresses.
func (e *Eagle) roomForChains(chains, longest int) backend.Tensor {
	const usualChains, usualLength = 64, 16
	if b := e.weights.Backend; chains > e.queued.Rows || longest > e.queued.Cols {
		b.Free(e.queued)
		e.queued = b.Alloc(max(chains, e.queued.Rows, usualChains), max(longest, e.queued.Cols, usualLength))
	}
	return e.queued.Slice(0, chains).Columns(0, longest)
}

// queueStep runs the tokens of the step before, and picks this one's.
func (e *Eagle) queueStep(chains []queuedChain, step int, outputs, tokens backend.Tensor) {
	if step > 0 {
		batch := make([]cache.Rows, len(chains))
		for i, chain := range chains {
			batch[i] = chain.rows.Slice(step-1, step)
		}
		e.advance(outputs, nn.Tokens{OnDevice: tokens.Columns(step-1, step)}, batch)
	}
	b, picks := e.weights.Backend, nn.Picks{Tokens: e.net.TokenMap.Vector}
	logits := b.Alloc(outputs.Rows, len(e.logits))
	defer b.Free(logits)
	e.net.Predict(logits, outputs)
	for i, chain := range chains {
		rule, _ := chain.query.Sampler.Rule(make([]int, step)) // which depends on the path's length alone
		picks.Ask(i, e.scaled(rule))
	}
	picks.Queue(b, tokens.Columns(step, step+1), logits)
}

// queuedTokens is a [speculative.Proposal.Queued].
type queuedTokens struct {
	backend.Handle
	head *Eagle
}

func (q queuedTokens) Read(ctx context.Context, row int, dst []float32) error {
	err := q.Handle.Read(ctx, row, dst)
	if err == nil && slices.Min(dst) < 0 {
		q.head.weights.Cache.Forget()
		return speculative.ErrNotFinite
	}
	return err
}
