package draft

import (
	"context"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// Propose implements [speculative.Draft]. It takes one pass for each position, and waits after
// each unless all the proposals may stay on the device.
func (e *Eagle) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals, queued := make([]speculative.Proposal, len(queries)), e.mayQueue(queries)
	chains, batch := e.startChains(queries, proposals, queued, nil)
	if len(chains) == 0 {
		return proposals
	}
	states, lastRows := e.runBacklogs(sequencesOf(chains), batch)
	defer e.weights.Backend.Free(states)
	var err error
	if queued {
		err = e.queueChains(ctx, chains, states, lastRows)
	} else {
		err = e.growChains(ctx, chains, states, lastRows)
	}
	e.endChains(chains, err)
	return proposals
}

// growChains brings each step's tokens to the host. Chain i starts from row lastRows[i] of states.
func (e *Eagle) growChains(ctx context.Context, chains []headChain, states backend.Tensor, lastRows []int) (err error) {
	b := e.weights.Backend
	outputs := b.Alloc(len(chains), states.Cols)
	b.Gather(outputs, states, lastRows)
	for err == nil && len(chains) > 0 {
		chains, err = e.grow(ctx, chains, &outputs)
	}
	b.Free(outputs)
	return err
}

// grow draws from each chain's rows of outputs. It returns the chains
// that want more, and replaces outputs with those of their new tokens.
func (e *Eagle) grow(ctx context.Context, chains []headChain, outputs *backend.Tensor) ([]headChain, error) {
	b := e.weights.Backend
	logits := b.Alloc(outputs.Rows, len(e.logits))
	defer b.Free(logits)
	e.net.Predict(logits, *outputs)
	if err := e.choose(ctx, chains, logits); err != nil {
		return nil, err
	}

	var growing []headChain
	var rows, tokens []int
	var batch []cache.Rows
	end := 0
	for _, chain := range chains {
		first := end
		if end += chain.outputs; chain.finish() {
			continue
		}
		place, err := chain.sequence.cached.Extend(chain.tokens, chain.parents, 0)
		if chain.proposal.Err = err; err != nil {
			continue
		}
		growing, tokens, batch = append(growing, chain), append(tokens, chain.tokens...), append(batch, place)
		for _, output := range chain.from {
			rows = append(rows, first+output)
		}
	}
	if len(growing) > 0 {
		states := b.Alloc(len(rows), outputs.Cols)
		b.Gather(states, *outputs, rows)
		b.Free(*outputs)
		*outputs = states
		e.advance(states, nn.Tokens{IDs: tokens}, batch)
	}
	return growing, nil
}

func (e *Eagle) catchUp(sequences []*headSequence, batch []cache.Rows) {
	states, _ := e.runBacklogs(sequences, batch)
	e.weights.Backend.Free(states)
}

// runBacklogs runs and commits the sequences' waiting rows in one pass, at their places in batch.
// It returns a new tensor with the outputs, and the last row of each sequence that is not padding.
func (e *Eagle) runBacklogs(sequences []*headSequence, batch []cache.Rows) (states backend.Tensor, lastRows []int) {
	b := e.weights.Backend
	lastRows = e.withBacklogs(sequences, batch, func(taps backend.Tensor, ids []int) {
		states = b.Alloc(len(ids), e.width)
		tokens := e.tokensFor(ids)
		defer b.Free(tokens.OnDevice)
		e.net.Fuse(states, taps)
		e.advance(states, tokens, batch)
	})
	return states, lastRows
}

// advance runs the network on one token for each row. The pass can be replayed if its tokens are on the device.
func (e *Eagle) advance(states backend.Tensor, tokens nn.Tokens, batch []cache.Rows) {
	var key any
	if tokens.IDs == nil {
		key = e
	}
	e.run(batch, key, []backend.Tensor{states, tokens.OnDevice}, func(p *nn.Pass) { e.net.Advance(p, states, tokens) })
}
