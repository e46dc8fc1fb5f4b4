package draft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// An eagleChain is one query's proposal while it grows.
type eagleChain struct {
	*growth
	sequence *eagleSequence
}

// Propose implements [speculative.Draft]. It takes one pass for each position, and waits after
// each unless all the proposals may stay on the device.
func (e *Eagle) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals := make([]speculative.Proposal, len(queries))
	var chains []eagleChain
	var sequences []*eagleSequence
	var batch []cache.Rows
	queued := e.info.Queue.Device != nil && !slices.ContainsFunc(queries, func(q speculative.Query) bool { return !q.Queued })
	for i, query := range queries {
		s, ok := query.Sequence.(*eagleSequence)
		if !ok || s.head != e || s.cached == nil || e.closed || len(s.tokens) == 0 || slices.Contains(sequences, s) || query.Sampler == nil {
			proposals[i].Err = fmt.Errorf("%w: the query has no sampler, or does not continue an open sequence of this head", speculative.ErrInvalid)
			continue
		}
		chain := eagleChain{&growth{query: query, proposal: &proposals[i]}, s}
		if chain.startTree(&s.memory, &e.calibration, true); chain.finish() {
			continue
		}
		least := 0
		if queued { // the backlog is as long as the last round's accepted path, but a card's graph has one shape
			least = query.Budget + 1
		}
		place, err := s.placeBacklog(least)
		if proposals[i].Err = err; err == nil {
			chains, sequences, batch = append(chains, chain), append(sequences, s), append(batch, place)
		}
	}
	if len(chains) == 0 {
		return proposals
	}
	states, lastRows := e.runBacklogs(sequences, batch)
	defer e.weights.Backend.Free(states)
	var err error
	if queued {
		err = e.queueChains(ctx, chains, states, lastRows)
	} else {
		err = e.growChains(ctx, chains, states, lastRows)
	}
	for _, chain := range chains {
		if chain.proposal.Err = cmp.Or(err, chain.proposal.Err); errors.Is(chain.proposal.Err, speculative.ErrNotFinite) {
			e.weights.Cache.Forget()
		}
		// Even accepted rows go: they were made from the head's own states, not the target's.
		chain.sequence.cached.Keep(0)
	}
	return proposals
}

// growChains brings each step's tokens to the host. Chain i starts from row lastRows[i] of states.
func (e *Eagle) growChains(ctx context.Context, chains []eagleChain, states backend.Tensor, lastRows []int) (err error) {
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
func (e *Eagle) grow(ctx context.Context, chains []eagleChain, outputs *backend.Tensor) ([]eagleChain, error) {
	b := e.weights.Backend
	logits := b.Alloc(outputs.Rows, len(e.logits))
	defer b.Free(logits)
	e.net.Predict(logits, *outputs)
	picks, err := e.pick(ctx, chains, logits)
	if err != nil {
		return nil, err
	}

	var growing []eagleChain
	var rows, tokens []int
	var batch []cache.Rows
	end := 0
	for _, chain := range chains {
		first := end
		if end += chain.outputs; picks[first] >= 0 {
			chain.add(picks[first], nil)
		} else {
			chain.proposal.Err = e.draw(ctx, chain, logits.Slice(first, end))
		}
		if chain.finish() {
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

// pick waits for the logits, and returns each row's token, or -1 where the host must draw it.
func (e *Eagle) pick(ctx context.Context, chains []eagleChain, logits backend.Tensor) ([]int, error) {
	picks, asked := nn.Picks{Tokens: e.net.TokenMap.Vector}, make([]bool, 0, len(chains))
	for _, chain := range chains {
		rule, ok := chain.rule()
		if ok {
			picks.Ask(len(asked), e.scaled(rule))
		}
		asked = append(asked, slices.Repeat([]bool{ok}, chain.outputs)...)
	}
	picked, err := picks.Wait(ctx, e.weights, logits)
	tokens := slices.Repeat([]int{-1}, len(asked))
	for i, token := range picked {
		if asked[i] {
			tokens[i] = token
		}
	}
	return tokens, err
}

// scaled returns the rule for logits that have yet to be multiplied by logit_scale.
func (e *Eagle) scaled(rule speculative.PickRule) speculative.PickRule {
	rule.Temperature /= float64(e.config.LogitScale)
	return rule
}

func (e *Eagle) draw(ctx context.Context, chain eagleChain, logits backend.Tensor) error {
	for output := range logits.Rows {
		if err := e.weights.Backend.Read(ctx, logits.Slice(output, output+1), e.logits); err != nil {
			return err
		}
		if scale := e.config.LogitScale; scale != 1 {
			for i := range e.logits {
				e.logits[i] *= scale
			}
		}
		if err := chain.draw(output, e.logits, e.net.TokenMap.IDs); err != nil {
			return err
		}
	}
	return nil
}
