package depth

import "math"

// prompts estimates the time that a lazy draft takes to run a prompt that it has deferred.
type prompts struct {
	// seconds and tokens are decaying sums, so a long prompt counts for more than a short one.
	seconds, tokens float64
	// since counts the rounds since the latest prompt.
	since int
}

func (p *prompts) record(r Round) {
	if p.since++; r.Deferred > 0 {
		*p = prompts{promptMemory*p.seconds + r.DraftSeconds, promptMemory*p.tokens + float64(r.Deferred), 0}
	}
}

// A Gate decides for which generations a lazy draft runs its prompt. The zero value admits all.
type Gate struct {
	// All are in plain steps. token is the cost of one prompt token, gain is the time saved on each later token of
	// output, and spare is the time that a trial may lose.
	token, gain, spare float64
}

// gate returns the gate for a round, given an optimistic speed-up from drafting.
func (p *prompts) gate(c *costs, b Batch, speed float64) Gate {
	return Gate{
		token: max(p.seconds/math.Exp(c.target.mean[0])/(p.tokens+freePromptTokens), leastPromptCost),
		gain:  (1 - 1/speed) / float64(b.Drafting),
		spare: float64(p.since) * catchUpShare / float64(b.sequences()*b.Drafting),
	}
}

// Admits reports whether the draft should run its deferred tokens, for a generation that has emitted some tokens and
// has room for more. A long output is expected to continue for as long again.
func (g Gate) Admits(deferred, emitted, room int) bool {
	return float64(deferred)*g.token <= max(g.gain*float64(min(max(emitted, usualOutput), room)), g.spare)
}
