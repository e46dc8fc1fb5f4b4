package depth

import "math"

// prompts estimates what a lazy draft takes to run the text that it has put off.
type prompts struct {
	// seconds and tokens are faded sums, so a long prompt counts for more than a short one.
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
	// In plain steps, a token of the prompt takes token, a token of output then saves gain, and a trial may lose spare.
	token, gain, spare float64
}

// gate takes the speed to hope for from drafting.
func (p *prompts) gate(c *costs, b Batch, speed float64) Gate {
	return Gate{
		token: max(p.seconds/math.Exp(c.target.mean[0])/(p.tokens+freePromptTokens), leastPromptCost),
		gain:  (1 - 1/speed) / float64(b.Drafting),
		spare: float64(p.since) * catchUpShare / float64(b.sequences()*b.Drafting),
	}
}

// Admits reports whether to run so many deferred tokens for a generation that has emitted some, and has room for more.
// An output that has grown long is expected to go on for as long again.
func (g Gate) Admits(deferred, emitted, room int) bool {
	return float64(deferred)*g.token <= max(g.gain*float64(min(max(emitted, usualOutput), room)), g.spare)
}
