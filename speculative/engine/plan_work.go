package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/eaglet/eaglet/speculative"
)

// A RoundPlan is the work of one request's round with so many proposals, for each rank. It takes
// the round before to have been accepted whole, which leaves the draft the most to catch up on.
type RoundPlan struct {
	DraftTokens int
	// Draft is the work of proposing, and Verify that of the model's pass.
	Draft, Verify []Work
}

// Work is what a rank reads and sends, in bytes.
type Work struct {
	// WeightsRead takes each token's choice of experts to be uniform and independent, so it is high for real text.
	// It leaves out biases and the rows of embeddings.
	WeightsRead int64
	// CacheRead is read for each token of context. Layers with a sliding window read WindowRead
	// instead, for no more than Window tokens, which is the longest of their windows.
	CacheRead, WindowRead, Window int64
	// States is read and written of recurrent states and records.
	States int64
	// Sent went to other ranks, in so many Exchanges.
	Sent, Exchanges int64
}

// CacheBytes returns what is read of the cache at a context of so many tokens.
func (w Work) CacheBytes(tokens int64) int64 {
	return tokens*w.CacheRead + min(tokens, w.Window)*w.WindowRead
}

func (w Work) less(part Work) Work {
	return Work{
		WeightsRead: w.WeightsRead - part.WeightsRead, CacheRead: w.CacheRead - part.CacheRead, WindowRead: w.WindowRead - part.WindowRead, Window: w.Window,
		States: w.States - part.States, Sent: w.Sent - part.Sent, Exchanges: w.Exchanges - part.Exchanges,
	}
}

// countWork runs real rounds, so that it cannot drift from the code of the model or of any draft.
func (o *opening) countWork(ctx context.Context, plan *Plan, draft speculative.Draft) error {
	const usualDraftTokens = 3
	if draft != nil && len(o.parts) == 1 { // it costs the devices nothing, but may propose nothing
		draft = freeDraft()
	}
	plain, _, err := o.workOfRound(ctx, nil, 0)
	round := plain
	if err == nil && draft != nil {
		round, plan.DraftTokens, err = o.workOfRound(ctx, draft, cmp.Or(o.DraftTokens, usualDraftTokens))
	}
	if err != nil {
		return err
	}
	for i := range plan.Ranks {
		plan.Ranks[i].Plain, plan.Ranks[i].Round = plain[i], round[i]
	}
	if draft != nil {
		plan.Rounds, err = o.planRounds(ctx, draft)
	}
	return err
}

// planRounds goes no further than the draft does.
func (o *opening) planRounds(ctx context.Context, draft speculative.Draft) (rounds []RoundPlan, err error) {
	budgets := []int{1, 2, 3, 7, 15}
	if o.DraftTokens > 0 {
		budgets = []int{o.DraftTokens}
	}
	most := 0
	for _, budget := range budgets {
		whole, proposed, err := o.workOfRound(ctx, draft, budget)
		if err != nil || proposed <= most {
			return rounds, err
		}
		round := RoundPlan{DraftTokens: proposed}
		if round.Verify, _, err = o.workOfRound(ctx, freeDraft(), proposed); err != nil {
			return nil, err
		}
		for rank, verify := range round.Verify {
			round.Draft = append(round.Draft, whole[rank].less(verify))
		}
		rounds, most = append(rounds, round), proposed
	}
	return rounds, nil
}

// freeDraft is always right in a plan, in which all logits are 0.
func freeDraft() speculative.Draft {
	return speculative.DraftFunc(func(_ context.Context, query speculative.Query) speculative.Proposal {
		return speculative.Proposal{Tokens: make([]int, query.Budget)}
	})
}

// workOfRound counts one that follows the prompt and another round, as most do.
func (o *opening) workOfRound(ctx context.Context, draft speculative.Draft, budget int) (work []Work, proposed int, err error) {
	decoder, err := speculative.NewDecoder(o.target, speculative.Options{Draft: draft, DraftTokens: budget})
	if err != nil {
		return nil, 0, err
	}
	g, err := decoder.Start(ctx, speculative.Request{Prompt: []int{0}})
	if err != nil {
		return nil, 0, err
	}
	decoder.Round(ctx, g)
	decoder.Round(ctx, g)
	before, drafted := usageOf(o.Backend), g.Stats().Drafted
	decoder.Round(ctx, g)
	for rank, usage := range usageOf(o.Backend) {
		work = append(work, Work(usage.Work).less(Work(before[rank].Work)))
	}
	return work, g.Stats().Drafted - drafted, errors.Join(g.Err(), g.Close())
}
