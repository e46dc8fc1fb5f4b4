// Package depth chooses each round's budget, which is the most tokens that a draft may propose.
//
// It has three parts. The cost model estimates the time of the target's pass for each number of proposals and each
// batch size. It estimates the draft's time as a fixed part, a part for each of its passes (steps), and a part for
// each token that it missed while idle (its backlog). The acceptance model estimates how many tokens a budget yields.
// The [Policy] chooses the fastest budget, and limits the time lost if the estimates are wrong.
//
// Time is counted in plain steps. A plain step is the time of a round without proposals. A row is one token in a pass
// of the target. The package reads no clock, so its tests can replay recorded and simulated runs. Run them with -v to
// see how the policy compares with the best fixed depth.
package depth

const (
	// Max is the largest budget of a draft.
	Max = 16
	// MaxCopy is the most tokens in a proposal that is copied from a text.
	MaxCopy = 63
)

// knots are the numbers of proposals at which the cost of a pass is estimated. Other numbers are interpolated. The
// knots above Max give passes whose rows fill the kernels' tiles exactly.
var knots = vector{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, Max, 23, 31, 47, MaxCopy}

// These tune the estimate of acceptance.
const (
	// memory is roughly the number of recent trials that a rate averages. That gives a chance to within about 0.05.
	memory = 100.0
	// priorRate is the acceptance expected of an unknown draft. It is that of a modest trained one.
	priorRate = 0.65
	// priorTrials is the weight of priorRate, in trials. It is small, so that a useless draft is soon recognized.
	priorTrials = 2.0
	// similarTrials is the weight, in trials, of an estimate from a similar case: the previous position, the previous
	// text, or the draft's own probability. Such estimates are off by about 0.13.
	similarTrials = 12.0
)

// These tune the estimate of costs.
const (
	// rowCost is the initial estimate of what one more row adds to a pass, in plain steps. It is also the standard
	// deviation of costs that are not yet measured. A row adds almost nothing on a GPU, and about 0.4 for a mixture
	// of experts on a CPU.
	rowCost = 0.2
	// stepCost is what a step of an unknown draft is expected to take, in plain steps. EAGLE heads and small models take 0.01 to 0.1.
	stepCost = 0.03
	// noise is the relative standard deviation of a timing on a quiet machine, and of the change in its speed from round to round.
	noise = 0.04
	// outlier is the number of standard deviations beyond which a timing is not treated as noise.
	outlier = 2.0
)

// These tune the policy.
const (
	// trialShare is the share of time spent on retrying a draft that slows decoding down, or on timing plain passes
	// while a draft is in use. A cheap draft is then retried about every 20 tokens.
	trialShare = 0.004
	// A selective draft (see [Policy.isSelective]) gains so little in a round that bad luck can use up its credit. So
	// savedShare of the time is set aside for the next generation, up to maxSaved plain steps.
	savedShare, maxSaved = 0.01, 2.0
	// catchUpShare is the share of time that an idle draft may spend on its backlog without using credit. A small
	// model needs up to 0.013, and could never be retried without this allowance.
	catchUpShare = 0.02
	// maxCredit limits the credit, in plain steps. It is enough to keep drafting through a hard stretch of text.
	maxCredit = 8.0
	// reach is how far a budget may exceed the largest that has been timed, since the cost of a pass can rise
	// sharply.
	reach = 2
)

// These tune when a lazy draft runs its prompt.
const (
	// usualOutput is the assumed number of remaining output tokens, unless the output is known to be shorter or
	// longer. Drafting those must save more time than the prompt takes.
	usualOutput = 256
	// leastPromptCost is the minimum assumed cost of a prompt token, in plain steps. A small model on a CPU takes
	// about 0.01.
	leastPromptCost = 0.001
	// freePromptTokens are added to the measured tokens at no cost, so that one slow start on a short prompt does not
	// rule out long prompts.
	freePromptTokens = 256
	// promptMemory is the weight that earlier prompts keep when another is measured.
	promptMemory = 0.75
)
