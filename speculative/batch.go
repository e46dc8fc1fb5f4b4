package speculative

import (
	"context"
	"slices"
	"time"

	"github.com/eaglet/eaglet/speculative/internal/depth"
)

// turns returns a turn for each generation that can go on.
func (d *Decoder) turns(ctx context.Context, generations []*Generation) []*turn {
	var turns []*turn
	for i, g := range generations {
		switch {
		case g == nil || g.Done() || slices.Contains(generations[:i], g):
		case g.decoder != d:
			g.end(invalidf("the generation was started by another decoder"))
		case ctx.Err() != nil:
			g.end(ctx.Err())
		default:
			if g.target == nil {
				if err := g.open(ctx); err != nil {
					g.end(err)
					continue
				}
			}
			t := &turn{Generation: g, prefill: g.prefilling, settled: len(g.text) - g.committed}
			if lazy, ok := g.draft.(LazySequence); ok {
				t.deferred = max(lazy.Deferred(), 0)
			}
			turns = append(turns, t)
		}
	}
	return turns
}

// shareChunk cuts the prompts to so many tokens in all. The first is sure of half, so that it
// ends, and the rest goes to the shortest, so that a long prompt holds up no short one. It leaves out those that get none.
func shareChunk(turns []*turn, tokens int) []*turn {
	prompts := slices.DeleteFunc(slices.Clone(turns), func(t *turn) bool { return !t.prefill })
	if len(prompts) == 0 {
		return turns
	}
	first, sure := prompts[0], min(prompts[0].settled, tokens-tokens/2)
	first.settled, tokens = first.settled-sure, tokens-sure
	slices.SortStableFunc(prompts, func(a, b *turn) int { return a.settled - b.settled })
	for _, t := range prompts {
		t.settled = min(t.settled, tokens)
		tokens -= t.settled
	}
	first.settled += sure
	return slices.DeleteFunc(turns, func(t *turn) bool { return t.settled == 0 })
}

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

// adapts reports whether depth control plans a round of so many turns. It leaves out those
// with a prompt, which uses all the spare arithmetic that proposals would.
func (d *Decoder) adapts(load depth.Load, turns int) bool {
	return d.opts.DraftTokens == 0 && load.Drafting > 0 && load.Drafting+load.Plain == turns
}

// propose gives turns their proposals, and returns those that the draft did not fail.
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
		// A draft with prices proposes a grammar's expected tokens itself, among its own guesses.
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
		if t.proposal = t.sampler.obey(t.proposal, room); len(t.proposal.Tokens) == 0 {
			t.proposeCopy()
		}
	}
	return slices.DeleteFunc(turns, (*turn).Done)
}

// forward runs the target once, and returns a result of the right shape or an error for each turn.
func (d *Decoder) forward(ctx context.Context, turns []*turn) []Result {
	if len(turns) == 0 {
		return nil
	}
	steps := make([]Step, len(turns))
	for i, t := range turns {
		steps[i] = t.step()
	}
	results := d.target.Forward(ctx, steps)
	if len(results) != len(steps) {
		err := invalidf("the target returned %d results for %d steps", len(results), len(steps))
		return slices.Repeat([]Result{{Err: err}}, len(steps))
	}
	for i, result := range results {
		if result.Err == nil {
			results[i].Err = checkShape("logits", result.Logits, steps[i].Outputs, d.targetInfo.Vocabulary)
		}
		if results[i].Err == nil && turns[i].draft != nil {
			results[i].Err = checkShape("hidden states", result.Hidden, len(steps[i].Tokens), len(d.draftInfo.Taps)*d.draftInfo.HiddenSize)
		}
	}
	return results
}

// step returns the settled tokens that the target lacks, with the proposal hung on the last.
func (t *turn) step() Step {
	step := Step{
		Sequence: t.target,
		Tokens:   slices.Concat(t.text[t.committed:t.committed+t.settled], t.proposal.Tokens),
		Parents:  Chain(Root, t.settled),
		Settled:  t.settled,
		Queued:   t.proposal.Queued,
	}
	for _, parent := range t.proposal.Parents {
		step.Parents = append(step.Parents, t.settled+parent)
	}
	if t.scored() {
		step.Outputs, step.Picks = 1+len(t.proposal.Tokens), t.sampler.rules(t.proposal)
	}
	if t.scoresPrompt() {
		if step.Picks != nil { // those of the other rows go unread
			step.Picks = append(make([]PickRule, t.settled-1), step.Picks...)
		}
		step.Outputs = t.settled
	}
	return step
}

func checkShape(what string, got Rows, wantRows, wantWidth int) error {
	var rows, width int
	if got != nil {
		rows, width = got.Shape()
	}
	if wantRows*wantWidth > 0 && (rows != wantRows || width != wantWidth) {
		return invalidf("the target returned %d rows of %d %s, not %d of %d", rows, width, what, wantRows, wantWidth)
	}
	return nil
}

// account adds a finished round to its generations' statistics.
func (d *Decoder) account(ctx context.Context, turns []*turn, elapsed time.Duration) {
	for _, t := range turns {
		if t.prefill {
			// After a pause, the token that ends the prompt is not the first.
			resumed := 0
			if !t.prefilling && len(t.output) > 1 {
				resumed = 1
			}
			t.stats.Add(Stats{PrefillTime: elapsed, Rounds: resumed})
			continue
		}
		t.round.DecodeTime = elapsed
		if t.stats.Add(t.round); t.budget > 0 && !t.copies {
			t.firsts.tried, t.firsts.accepted = t.firsts.tried+t.round.DraftRounds, t.firsts.accepted+min(t.round.Accepted, 1)
		}
		if t.Done() && d.opts.Logger != nil && !d.draftInfo.Heuristic {
			d.pairing.add(ctx, t.firsts, d.opts.Logger)
		}
		if t.undrafted += 1 + t.round.Accepted; t.budget > 0 {
			t.undrafted = 0
		}
	}
}

// report describes a finished round to depth control. It gets the turns that the draft did not fail.
func report(turns []*turn, load depth.Load, priced bool, drafting, verifying time.Duration) depth.Round {
	r := depth.Round{Load: load, DraftSeconds: drafting.Seconds(), PassSeconds: verifying.Seconds(), Timed: len(turns) == load.Drafting+load.Plain}
	for _, t := range turns {
		if t.budget > 0 {
			r.Deferred += t.deferred
		}
		drafted := t.round
		if t.copies {
			r.Copied, r.CopiesAccepted, drafted = r.Copied+t.round.Drafted, r.CopiesAccepted+t.round.Accepted, Stats{}
		}
		if t.Done() || t.budget == 0 && drafted.Drafted > 0 { // the round may have been cut short, or had rows that were not planned
			r.Timed = false
		} else if t.budget > 0 {
			o := depth.Outcome{Budget: t.budget, Steps: t.proposal.Passes, Proposed: drafted.Drafted, Depth: len(drafted.AcceptedAt), Accepted: drafted.Accepted}
			if !priced && o.Steps == 0 {
				o.Steps = t.budget
			}
			r.Outcomes = append(r.Outcomes, o)
		}
	}
	return r
}
