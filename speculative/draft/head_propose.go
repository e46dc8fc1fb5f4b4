package draft

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/nn"
)

// A headChain is one query's proposal while it grows.
type headChain struct {
	*growth
	sequence *headSequence
}

func (h *head) mayQueue(queries []speculative.Query) bool {
	return h.info.Queue.Device != nil && !slices.ContainsFunc(queries, func(q speculative.Query) bool { return !q.Queued })
}

// startChains returns a chain for each query that needs the head to run, and the cache rows for their backlogs. It
// completes the other queries' proposals. adapt, if set, may change a growth before it starts.
func (h *head) startChains(queries []speculative.Query, proposals []speculative.Proposal, queued bool, adapt func(*growth)) (chains []headChain, batch []cache.Rows) {
	for i, query := range queries {
		s, ok := query.Sequence.(*headSequence)
		if !ok || s.head != h || s.cached == nil || h.closed || len(s.tokens) == 0 || query.Sampler == nil ||
			slices.ContainsFunc(chains, func(other headChain) bool { return other.sequence == s }) {
			proposals[i].Err = fault.Errorf(speculative.ErrInvalid, "the query has no sampler, or does not continue an open sequence of this head")
			continue
		}
		chain := headChain{&growth{query: query, proposal: &proposals[i]}, s}
		if adapt != nil {
			adapt(chain.growth)
		}
		if chain.startTree(&s.memory, &h.calibration, true); chain.finish() {
			continue
		}
		least := 0
		if queued { // the backlog is as long as the last round's accepted path, but a card's graph has one shape
			least = chain.query.Budget + 1
		}
		place, err := s.placeBacklog(least)
		if proposals[i].Err = err; err == nil {
			chains, batch = append(chains, chain), append(batch, place)
		}
	}
	return chains, batch
}

func sequencesOf(chains []headChain) (sequences []*headSequence) {
	for _, chain := range chains {
		sequences = append(sequences, chain.sequence)
	}
	return sequences
}

// endChains gives every proposal the error, if there is one.
func (h *head) endChains(chains []headChain, err error) {
	for _, chain := range chains {
		if chain.proposal.Err = cmp.Or(err, chain.proposal.Err); errors.Is(chain.proposal.Err, speculative.ErrNotFinite) {
			h.weights.Cache.Forget()
		}
		// Even accepted rows go: they were made from the head's own states, not the target's.
		chain.sequence.cached.Keep(0)
	}
}

// choose waits for the logits, which have a row for each output of each chain, and adds the chains' guesses.
func (h *head) choose(ctx context.Context, chains []headChain, logits backend.Tensor) error {
	picks, err := h.pick(ctx, chains, logits)
	if err != nil {
		return err
	}
	end := 0
	for _, chain := range chains {
		first := end
		if end += chain.outputs; picks[first] >= 0 {
			chain.add(picks[first], nil)
		} else if chain.proposal.Err == nil {
			chain.proposal.Err = h.draw(ctx, chain, logits.Slice(first, end))
		}
	}
	return nil
}

// pick waits for the logits, and returns each row's token, or -1 where the host must draw it.
func (h *head) pick(ctx context.Context, chains []headChain, logits backend.Tensor) ([]int, error) {
	picks, asked := nn.Picks{Tokens: h.tokenMap.Vector}, make([]bool, 0, len(chains))
	for _, chain := range chains {
		rule, ok := chain.rule()
		if ok {
			picks.Ask(len(asked), h.scaled(rule))
		}
		asked = append(asked, slices.Repeat([]bool{ok}, chain.outputs)...)
	}
	picked, err := picks.Wait(ctx, h.weights, logits)
	tokens := slices.Repeat([]int{-1}, len(asked))
	for i, token := range picked {
		if asked[i] {
			tokens[i] = token
		}
	}
	return tokens, err
}

// scaled returns the rule for logits that have yet to be multiplied by logit_scale.
func (h *head) scaled(rule speculative.PickRule) speculative.PickRule {
	rule.Temperature /= float64(h.logitScale)
	return rule
}

func (h *head) draw(ctx context.Context, chain headChain, logits backend.Tensor) error {
	for output := range logits.Rows {
		if err := h.weights.Backend.Read(ctx, logits.Slice(output, output+1), h.logits); err != nil {
			return err
		}
		if scale := h.logitScale; scale != 1 {
			for i := range h.logits {
				h.logits[i] *= scale
			}
		}
		if err := chain.draw(output, h.logits, h.tokenMap.IDs); err != nil {
			return err
		}
	}
	return nil
}

// roomForChains reuses its memory, so that a round's other tensors keep their addresses.
func (h *head) roomForChains(chains, longest int) backend.Tensor {
	const usualChains, usualLength = 64, 16
	if b := h.weights.Backend; chains > h.queued.Rows || longest > h.queued.Cols {
		b.Free(h.queued)
		h.queued = b.Alloc(max(chains, h.queued.Rows, usualChains), max(longest, h.queued.Cols, usualLength))
	}
	return h.queued.Slice(0, chains).Columns(0, longest)
}

// queuePicks queues the choice of a token from each row of logits, into column. The tokens are at position step of
// their proposals.
func (h *head) queuePicks(column, logits backend.Tensor, step int, sampler func(row int) *speculative.Sampler) {
	picks := nn.Picks{Tokens: h.tokenMap.Vector}
	for row := range logits.Rows {
		rule, _ := sampler(row).Rule(make([]int, step)) // which depends on the path's length alone
		picks.Ask(row, h.scaled(rule))
	}
	picks.Queue(h.weights.Backend, column, logits)
}

// queuedRow returns the first count tokens in one row of the tensor from roomForChains.
func (h *head) queuedRow(tokens backend.Tensor, row, count int) speculative.Rows {
	return queuedTokens{backend.Handle{Backend: h.weights.Backend, Tensor: tokens.Slice(row, row+1).Columns(0, count)}, h}
}

// queuedTokens is a [speculative.Proposal.Queued].
type queuedTokens struct {
	backend.Handle
	head *head
}

func (q queuedTokens) Read(ctx context.Context, row int, dst []float32) error {
	err := q.Handle.Read(ctx, row, dst)
	if err == nil && slices.Min(dst) < 0 {
		q.head.weights.Cache.Forget()
		return speculative.ErrNotFinite
	}
	return err
}
