package speculative

import (
	"context"
	"errors"
	"slices"

	"github.com/eaglet/eaglet/internal/clock"
	"github.com/eaglet/eaglet/speculative/internal/depth"
)

// A turn is one generation's part in a round.
type turn struct {
	*Generation
	settled  int      // tokens of text in the step: a prefill chunk, or the last one emitted
	budget   int      // the most tokens that the draft was asked for
	deferred int      // tokens that a [LazySequence] would have to run first
	proposal Proposal // follows them in the step
	copy     copied
	copies   bool // the proposal is that copy
	prefill  bool // the step belongs to the prompt
	seen     Observation
	round    Stats
}

// Round advances generations that this decoder started, in one pass of the target. Each advances by a chunk of its
// prompt, or by one token plus the accepted proposals. Generations that are done are skipped. A prompt may wait for a
// later round if [Options.PrefillChunk] is used up, or while its images are encoded.
//
// A fault ends only the generation that it belongs to, as [Generation.Err] reports. Cancelling ctx ends them all.
func (d *Decoder) Round(ctx context.Context, generations ...*Generation) {
	turns := d.encodeImages(ctx, d.turns(ctx, generations))
	start := clock.Now()
	turns = shareChunk(turns, d.opts.PrefillChunk)

	load, plan := loadOf(turns), depth.Plan{Budget: d.opts.DraftTokens}
	adapts := d.adapts(load, len(turns))
	var copier depth.Copier
	if adapts {
		plan, copier = d.depth.Choose(load), d.depth.Copier()
	}
	planCopies(turns, copier, plan.Speed)
	turns = d.propose(ctx, turns, plan)
	drafting := clock.Since(start)

	for i, result := range d.forward(ctx, turns) {
		t := turns[i]
		if err := t.settle(ctx, result); err != nil || t.finish != "" {
			t.end(err)
		}
	}
	// The draft observes only after every turn is settled, because a draft that runs on the target itself overwrites
	// the target's results.
	for _, t := range turns {
		if err := t.observe(ctx); err != nil {
			t.end(draftError(err))
		}
	}
	d.lastRound = clock.Since(start)
	if d.account(ctx, turns, d.lastRound); adapts {
		d.depth.Record(report(turns, load, plan.Rows != nil, drafting, d.lastRound-drafting))
	}
}

// settle verifies the proposal, then emits and commits the accepted tokens.
func (t *turn) settle(ctx context.Context, result Result) error {
	if result.Err != nil || t.Done() {
		return result.Err
	}
	if err := t.learnQueued(ctx, result.Queued); err != nil {
		return err
	}
	kept, scores := Chain(0, t.settled), &Scores{logits: result.Logits, proposal: t.proposal, sampler: t.sampler, row: t.decoder.row}
	if t.scoresPrompt() {
		if err := t.scorePrompt(ctx, result.Logits); err != nil {
			return err
		}
		scores.first = t.settled - 1
	}
	if t.scored() {
		verdict, err := t.decoder.opts.Verifier.Verify(ctx, t.proposal, scores)
		if err != nil {
			return err
		}
		accepted, err := t.emitVerdict(ctx, verdict, scores)
		if err != nil {
			return err
		}
		for _, node := range verdict.Path[:accepted] {
			kept = append(kept, t.settled+node)
		}
		if !t.prefill {
			t.round = roundStats(t.proposal, accepted)
		}
		if t.budget == 0 && !t.copies {
			t.countExpected(accepted)
		}
	}
	if t.Done() { // Request.Stop closed it
		return nil
	}
	t.committed += len(kept)
	t.seen = Observation{Prefill: t.prefill, Hidden: result.Hidden, HiddenRows: kept}
	return t.target.Commit(ctx, kept)
}

// emitVerdict emits token by token, so that a limit or a stop inside the accepted path acts as it does without a
// draft. It returns the number of tokens emitted before the last.
func (t *turn) emitVerdict(ctx context.Context, verdict Verdict, scores *Scores) (int, error) {
	if !IsPath(t.proposal.Parents, verdict.Path) || verdict.Next < 0 || verdict.Next >= len(scores.row) {
		return 0, invalidf("the verifier returned path %v and token %d; a path lists indices into the proposal, whose parents are %v, and the vocabulary is %d",
			verdict.Path, verdict.Next, t.proposal.Parents, len(scores.row))
	}
	for i, node := 0, Root; ; i++ {
		token := Token{ID: verdict.Next, Drafted: i < len(verdict.Path)}
		if token.Drafted {
			token.ID = t.proposal.Tokens[verdict.Path[i]]
		}
		if t.request.Logprobs || t.request.TopLogprobs > 0 {
			if err := scores.read(ctx, node); err != nil {
				return 0, err
			}
			if err := token.setLogprobs(scores.row, t.request.TopLogprobs); err != nil {
				return 0, err
			}
		}
		if err := t.emit(token); err != nil || t.finish != "" || t.Done() || !token.Drafted {
			return i, err
		}
		node = verdict.Path[i]
	}
}

// failDraft returns the generation's error for a fault in its proposal, or nil if it goes on without the draft.
func (t *turn) failDraft(ctx context.Context, err error) error {
	d := t.decoder
	if !d.opts.OptionalDraft || !errors.Is(err, ErrNotFinite) {
		return draftError(err)
	}
	if !d.draftFailed && d.opts.Logger != nil {
		d.opts.Logger.WarnContext(ctx, "decoding goes on without the draft, whose logits are not finite")
	}
	d.draftFailed, t.proposal, t.budget = true, Proposal{}, 0
	return t.releaseDraft()
}

// observe tells the draft of the tokens just committed, or releases it once the text fills its context.
func (t *turn) observe(ctx context.Context) error {
	if t.draft == nil {
		return nil
	}
	if len(t.text) >= t.decoder.draftInfo.MaxContext {
		return t.releaseDraft()
	}
	seen := t.seen
	seen.Tokens, seen.Next = slices.Clip(t.text[t.committed-len(seen.HiddenRows):t.committed]), t.text[t.committed]
	return t.draft.Observe(t.within(ctx), seen)
}

// scored reports whether the step reaches the end of the text, and so yields a token.
func (t *turn) scored() bool { return t.committed+t.settled == len(t.text) }
