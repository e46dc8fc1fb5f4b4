package speculative

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/depth"
)

// loadOf describes the turns that are past their prompts.
func loadOf(turns []*turn) (l depth.Load) {
	for _, t := range turns {
		switch {
		case t.prefill:
		case t.room() > 0:
			if l.Drafting++; t.deferred == 0 {
				l.Backlog = max(l.Backlog, t.undrafted)
			}
		case t.copyRoom() > 0:
			l.Drafting++
		default:
			l.Plain++
		}
	}
	return l
}

// adapts reports whether the depth policy plans this round. It does not if the round includes a prompt, since that
// already uses the spare computing power that proposals need.
func (d *Decoder) adapts(load depth.Load, turns int) bool {
	return d.opts.DraftTokens == 0 && load.Drafting > 0 && load.Drafting+load.Plain == turns
}

// propose gives each turn its proposal, and returns the turns in which the draft did not fail.
func (d *Decoder) propose(ctx context.Context, turns []*turn, plan depth.Plan) []*turn {
	var prices *Prices
	if plan.Rows != nil {
		prices = &Prices{Rows: plan.Rows, Pass: plan.Step}
	}
	var asking []*turn
	var queries []Query
	trees := d.targetInfo.Trees && d.opts.Verifier.Info().Trees
	for _, t := range turns {
		budget := 0
		if t.worthDrafting(plan.Gate) {
			budget = min(plan.Budget, t.room())
		}
		if t.copy.preferred && t.proposeCopy() {
			continue
		}
		// A draft that gets [Prices] proposes a grammar's expected tokens itself, among its own guesses.
		weighs := prices != nil && budget > 0
		if !weighs && t.proposeExpected(budget) {
			continue
		}
		if budget > 0 {
			t.budget, asking = budget, append(asking, t)
		} else {
			t.proposeCopy()
		}
	}
	// A grammar can steer the draft only if the host waits after each step. That would slow the
	// other requests, so the proposals stay on the device if any request is unconstrained here.
	queues := d.queues && slices.ContainsFunc(turns, func(t *turn) bool { return t.sampler.isFree(nil) })
	for _, t := range asking {
		t.sampler.queued = queues && t.sampler.hasRules()
		queries = append(queries, Query{
			Context: t.within(ctx), Sequence: t.draft, Tokens: slices.Clip(t.text),
			Budget: t.budget, Trees: trees, Sampler: t.sampler, Prices: prices, Queued: t.sampler.queued,
		})
	}
	if len(queries) == 0 {
		return turns
	} else if len(queries) == 1 {
		ctx = queries[0].Context
	}
	proposals := d.opts.Draft.Propose(ctx, queries)
	for i, t := range asking {
		var err error
		if len(proposals) != len(queries) {
			err = invalidf("%d proposals for %d queries", len(proposals), len(queries))
		} else {
			t.proposal, err = proposals[i].checked(queries[i], d.targetInfo.Vocabulary)
		}
		if err != nil {
			if err = t.failDraft(ctx, err); err != nil {
				t.end(err)
			}
			continue
		}
		room := 0
		if prices == nil {
			room = t.budget
		}
		if t.proposal = t.sampler.applyGrammar(t.proposal, room); len(t.proposal.Tokens) == 0 {
			t.proposeCopy()
		}
	}
	return slices.DeleteFunc(turns, (*turn).Done)
}
