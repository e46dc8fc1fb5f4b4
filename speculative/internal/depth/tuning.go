// Package depth chooses how many tokens a draft may propose in each round of speculative decoding.
//
// It has three parts. Costs estimates what the target's pass and the draft take, acceptance
// estimates what a budget yields, and the [Policy] chooses from both while it bounds the loss.
// Time is counted in plain steps: the time of a round without proposals. The package reads no clock.
package depth

const (
	// Max is the largest budget of a draft.
	Max = 16
	// MaxCopy is the most tokens in a proposal that is copied from a text.
	MaxCopy = 63
)

// knots are the widths whose costs are estimated. Those beyond Max give passes whose rows fill whole tiles.
var knots = vector{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, Max, 23, 31, 47, MaxCopy}

// These tune the estimate of acceptance.
const (
	// memory is the number of recent trials that a rate rests on. It gives a chance to within about 0.05.
	memory = 100.0
	// priorRate is the acceptance expected of an unknown draft. It is that of a modest trained one.
	priorRate = 0.65
	// priorTrials is the number of trials that such a guess is worth. It is small, so that a useless draft soon shows.
	priorTrials = 2.0
	// similarTrials is the number of trials that a similar case is worth: the previous position, the
	// previous text, or the draft's own probability. Such cases differ in chance by about 0.13.
	similarTrials = 12.0
)

// These tune the estimate of costs.
const (
	// rowCost is what one more row is expected to add to a pass, in plain steps, and the standard deviation of
	// costs that are not yet measured. A row adds next to nothing on a GPU, and about 0.4 to a mixture on a CPU.
	rowCost = 0.2
	// stepCost is what a step of an unknown draft is expected to take, in plain steps. EAGLE heads and small models take 0.01 to 0.1.
	stepCost = 0.03
	// noise is the relative standard deviation of a timing on a quiet machine, and of the change in its speed from round to round.
	noise = 0.04
	// outlier is the number of standard deviations beyond which a timing is not put down to noise.
	outlier = 2.0
)

// These tune the policy.
const (
	// trialShare is the share of time spent on trying a draft that loses, or on timing plain passes beside one
	// that gains. It tries a cheap draft about every 20 tokens.
	trialShare = 0.004
	// Where rows cost more than a priced draft, it gains so little in a round that luck can use up its credit. So savedShare
	// of the time is saved for the next text, up to maxSaved plain steps.
	savedShare, maxSaved = 0.01, 2.0
	// catchUpShare is the share of time that an idle draft may take to catch up. A small model needs up to 0.013,
	// and could not be tried again without it.
	catchUpShare = 0.02
	// maxCredit is the most plain steps of past gains that may be lost again. It outlasts a hard stretch of text.
	maxCredit = 8.0
	// reach is how far a budget may exceed the widest pass that was timed, since a pass's cost can turn sharply upwards.
	reach = 2
)

// These tune when a lazy draft runs its prompt.
const (
	// usualOutput is the number of tokens in which a prompt must pay for itself, unless the output is known to be shorter or longer.
	usualOutput = 256
	// leastPromptCost is the least that a token of a prompt is taken to cost, in plain steps. A small model on a CPU takes about 0.01.
	leastPromptCost = 0.001
	// freePromptTokens are added to those measured, so that a short prompt on a cold draft does not rule out long ones.
	freePromptTokens = 256
	// promptMemory is the weight that earlier prompts keep when another is measured.
	promptMemory = 0.75
)
