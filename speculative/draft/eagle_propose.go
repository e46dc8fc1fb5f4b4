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

// Propose implements [speculative.Draft]. It takes one pass for each position.
func (e *Eagle) Propose(ctx context.Context, queries []speculative.Query) []speculative.Proposal {
	proposals := make([]speculative.Proposal, len(queries))
	var chains []eagleChain
	var sequences []*eagleSequence
	var batch []cache.Rows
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
		place, err := s.placeBacklog()
		if proposals[i].Err = err; err == nil {
			chains, sequences, batch = append(chains, chain), append(sequences, s), append(batch, place)
		}
	}
	if len(chains) == 0 {
		return proposals
	}
	outputs := e.runBacklogs(sequences, batch)
	var err error
	for growing := chains; err == nil && len(growing) > 0; {
		growing, err = e.grow(ctx, growing, &outputs)
	}
	e.weights.Backend.Free(outputs)
	for _, chain := range chains {
		if chain.proposal.Err = cmp.Or(err, chain.proposal.Err); errors.Is(chain.proposal.Err, speculative.ErrNotFinite) {
			e.weights.Cache.Forget()
		}
		// Even accepted rows go: they were made from the head's own states, not the target's.
		chain.sequence.cached.Keep(0)
	}
	return proposals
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
		if end += chain.outputs(); picks[first] >= 0 {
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
		e.advance(states, tokens, batch)
	}
	return growing, nil
}

// pick waits for the logits, and returns each row's token, or -1 where the host must draw it.
func (e *Eagle) pick(ctx context.Context, chains []eagleChain, logits backend.Tensor) ([]int, error) {
	picks, asked := nn.Picks{Tokens: e.net.TokenMap.Vector}, make([]bool, 0, len(chains))
	for _, chain := range chains {
		rule, ok := chain.rule()
		if ok {
			rule.Temperature /= float64(e.config.LogitScale)
			picks.Ask(len(asked), rule)
		}
		asked = append(asked, slices.Repeat([]bool{ok}, chain.outputs())...)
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
