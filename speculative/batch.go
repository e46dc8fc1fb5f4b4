package speculative

import (
	"context"
	"slices"
	"time"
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
			turns = append(turns, &turn{Generation: g, prefill: g.prefilling(), settled: min(len(g.text)-g.committed, d.opts.PrefillChunk)})
		}
	}
	return turns
}

// budget returns the most proposals that each turn gets in this round.
func (d *Decoder) budget(load load) int {
	if d.opts.DraftTokens > 0 || load.batch.drafting == 0 {
		return d.opts.DraftTokens
	}
	return d.depth.choose(load)
}

// loadOf describes the turns that are past their prompts.
func loadOf(turns []*turn) load {
	var l load
	for _, t := range turns {
		switch {
		case t.prefill:
		case t.room() > 0:
			l.batch.drafting++
			l.lag = max(l.lag, t.undrafted)
		default:
			l.batch.plain++
		}
	}
	return l
}

// propose gives turns their proposals, and returns those that the draft did not fail.
func (d *Decoder) propose(ctx context.Context, turns []*turn, budget int) []*turn {
	var asking []*turn
	var queries []Query
	trees := d.targetInfo.Trees && d.opts.Verifier.Info().Trees
	for _, t := range turns {
		if t.budget = min(budget, t.room()); t.budget > 0 {
			asking = append(asking, t)
			queries = append(queries, Query{Sequence: t.draft, Tokens: slices.Clip(t.text), Budget: t.budget, Trees: trees, Sampler: t.sampler})
		}
	}
	if len(queries) == 0 {
		return turns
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
			t.end(draftError(err))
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
	}
	for _, parent := range t.proposal.Parents {
		step.Parents = append(step.Parents, t.settled+parent)
	}
	if t.scored() {
		step.Outputs, step.Picks = 1+len(t.proposal.Tokens), t.sampler.rules(t.proposal)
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

// account books a finished round to its generations and to the depth control.
func (d *Decoder) account(ctx context.Context, turns []*turn, load load, drafting, elapsed time.Duration) {
	m := measurement{load: load, drafting: drafting.Seconds(), verifying: (elapsed - drafting).Seconds()}
	m.typical = len(turns) == load.batch.drafting+load.batch.plain
	for _, t := range turns {
		m.typical = m.typical && !t.prefill && !t.Done()
		if t.prefill {
			t.count(ctx, Stats{Prefill: elapsed})
			continue
		}
		t.round.Decode = elapsed
		t.count(ctx, t.round)
		if t.undrafted++; t.budget > 0 {
			t.undrafted = 0
		}
		// A round that ends the output may have been cut short.
		if t.budget > 0 && !t.Done() {
			m.attempts = append(m.attempts, attempt{t.budget, t.round})
		}
	}
	if d.opts.DraftTokens == 0 && load.batch.drafting > 0 {
		d.depth.record(m)
	}
}
