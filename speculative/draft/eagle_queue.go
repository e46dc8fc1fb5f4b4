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
	headChain
	// output is the row of its first state, and rows has a place in the cache for each step after the first.
	output int
	rows   cache.Rows
}

// queueChains leaves each chain's tokens in a row of e.queued. Chain i starts from row lastRows[i] of states.
// The target's wait reports any fault, unless there are no tokens to give it.
func (e *Eagle) queueChains(ctx context.Context, chains []headChain, states backend.Tensor, lastRows []int) error {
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
		chain.proposal.Queued = e.queuedRow(tokens, i, chain.query.Budget)
	}
	b.Gather(outputs, states, rows)
	for step := range tokens.Cols {
		growing = slices.DeleteFunc(growing, func(chain queuedChain) bool { return chain.query.Budget <= step })
		e.queueStep(growing, step, outputs.Slice(0, len(growing)), tokens.Slice(0, len(growing)))
	}
	return nil
}

// placeChains returns the chains that the cache has room for, longest first, so that those which go on are always the first.
func placeChains(chains []headChain, lastRows []int) (placed []queuedChain) {
	for i, chain := range chains {
		queued := queuedChain{headChain: chain, output: lastRows[i]}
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

// queueStep runs the tokens of the step before, and picks this one's.
func (e *Eagle) queueStep(chains []queuedChain, step int, outputs, tokens backend.Tensor) {
	if step > 0 {
		batch := make([]cache.Rows, len(chains))
		for i, chain := range chains {
			batch[i] = chain.rows.Slice(step-1, step)
		}
		e.advance(outputs, nn.Tokens{OnDevice: tokens.Columns(step-1, step)}, batch)
	}
	b := e.weights.Backend
	logits := b.Alloc(outputs.Rows, len(e.logits))
	defer b.Free(logits)
	e.net.Predict(logits, outputs)
	e.queuePicks(tokens.Columns(step, step+1), logits, step, func(i int) *speculative.Sampler { return chains[i].query.Sampler })
}
