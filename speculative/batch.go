package speculative

import (
	"context"
	"slices"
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

// shareChunk divides a round's prompt tokens among the turns. The first prompt gets at least half, so that it
// finishes eventually. The rest goes to the shortest prompts, so that a long one does not delay them. Prompts that
// get nothing are left out of the result.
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

// step returns the settled tokens that the target has not run, followed by the proposal.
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
