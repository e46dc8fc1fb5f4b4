package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/eaglet/eaglet/speculative"
)

// A RoundPlan is the work of one round of one request. It assumes that the previous round accepted all its
// proposals, which gives the draft the most tokens to catch up on.
type RoundPlan struct {
	// DraftTokens is the number of tokens that the draft proposes.
	DraftTokens int
	// Draft is the work of proposing them, for each rank.
	Draft []Work
	// Verify is the work of the model's forward pass over them, for each rank.
	Verify []Work
}

// Work counts the bytes that one device reads and sends.
type Work struct {
	// WeightsRead is the bytes of weights that are read, not counting biases and embedding rows. It assumes
	// that tokens choose their experts uniformly and independently, so real text reads somewhat less.
	WeightsRead int64
	// CacheRead is the bytes of cache that layers with full attention read for each token of context.
	CacheRead int64
	// WindowRead is the same for layers with a sliding window, which read at most Window tokens.
	WindowRead int64
	// Window is the longest sliding window, in tokens.
	Window int64
	// States is the bytes of recurrent state that are read and written, including the records kept for
	// rollback.
	States int64
	// Sent is the bytes sent to other ranks.
	Sent int64
	// Exchanges is the number of exchanges with other ranks.
	Exchanges int64
}

// CacheBytes returns the bytes of cache that are read when the context has the given number of tokens.
func (w Work) CacheBytes(tokens int64) int64 {
	return tokens*w.CacheRead + min(tokens, w.Window)*w.WindowRead
}

func (w Work) less(part Work) Work {
	return Work{
		WeightsRead: w.WeightsRead - part.WeightsRead, CacheRead: w.CacheRead - part.CacheRead, WindowRead: w.WindowRead - part.WindowRead, Window: w.Window,
		States: w.States - part.States, Sent: w.Sent - part.Sent, Exchanges: w.Exchanges - part.Exchanges,
	}
}

// countWork runs real rounds on the dry-run backend, so that its counts always match the code of the model and
// the draft.
func (o *opening) countWork(ctx context.Context, plan *Plan, draft speculative.Draft) error {
	const usualDraftTokens = 3
	if draft != nil && len(o.parts) == 1 { // a draft without weights is free, but might propose nothing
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

// planRounds stops at the largest number of tokens that the draft can propose.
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

// freeDraft proposes token 0. That is always accepted in a plan, where all logits are 0.
func freeDraft() speculative.Draft {
	return speculative.DraftFunc(func(_ context.Context, query speculative.Query) speculative.Proposal {
		return speculative.Proposal{Tokens: make([]int, query.Budget)}
	})
}

// workOfRound counts the work of a request's third round, since the first two are not typical.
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
