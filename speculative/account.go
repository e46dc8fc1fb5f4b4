package speculative

import (
	"context"
	"time"

	"github.com/eaglet/eaglet/speculative/internal/depth"
)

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

// report describes a finished round to the depth policy. It takes the turns in which the draft did not fail.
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
