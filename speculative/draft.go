package speculative

import (
	"context"
	"math"
)

// A Draft guesses the tokens that the target will choose. A wrong guess costs
// time and never changes the output.
type Draft interface {
	// Info returns the same value for the life of the draft.
	Info() DraftInfo
	// Open starts a sequence, which will not observe its first reused tokens, at most
	// opts.MaxReused. Returning 0 is always right, but makes the target run the whole prompt
	// too. A draft that keeps no state, or can take it from opts.Prompt, returns the limit.
	Open(ctx context.Context, opts SequenceOptions) (seq DraftSequence, reused int, err error)
	// Propose returns a proposal for each query, in order. It is not called in
	// every round, so work can be put off from Observe until here.
	Propose(ctx context.Context, queries []Query) []Proposal
}

// DraftInfo says what a draft needs. The zero value fits any target.
type DraftInfo struct {
	// Vocabulary, if set, must equal the target's.
	Vocabulary int
	// MaxContext, if set, is the length at which decoding goes on without the draft.
	MaxContext int
	// Taps lists the target's hidden states that the draft observes, as in
	// [SequenceOptions.Taps]. Each has HiddenSize values.
	Taps       []int
	HiddenSize int
	// MixedTaps asks for [SequenceOptions.MixedTaps].
	MixedTaps bool
	// Heuristic is set if low acceptance is normal, and so raises no warning.
	Heuristic bool
	// Weighs is set if the draft sizes its proposals by [Query.Prices].
	Weighs bool
	// Queue is set by a draft that can answer with [Proposal.Queued].
	Queue Queue
}

// A DraftSequence is a draft's state for one text.
type DraftSequence interface {
	// Observe is told of every prefill chunk and every round's commit, in order,
	// whether or not the draft proposed, until the generation's last round.
	Observe(ctx context.Context, seen Observation) error
	// Close releases the sequence. Further calls do nothing.
	Close() error
}

// A LazySequence runs nothing until it is first asked to propose. Depth control then asks only
// where the prompt is likely to pay for itself, and does not take its time for a proposal's.
type LazySequence interface {
	DraftSequence
	// Deferred returns how many tokens the first proposal has to catch up on, and 0 after that proposal.
	Deferred() int
}

// An Observation holds tokens that the target has just committed.
type Observation struct {
	Tokens []int
	// Next follows Tokens. It is settled, but the target has not run it yet, so it comes
	// again as the first of the next observation's Tokens.
	Next int
	// Prefill is set if Tokens belong to the prompt.
	Prefill bool
	// Hidden holds the draft's taps; row HiddenRows[i] belongs to Tokens[i].
	// It is nil for a draft without taps.
	Hidden     Rows
	HiddenRows []int
}

// A Query asks for one sequence's proposal.
type Query struct {
	// Context ends with the round, and has the values of the request's context. Open and Observe get
	// those values in their ctx. Propose gets them in its ctx only if there is a single query.
	Context context.Context
	// Sequence is what this draft's Open returned.
	Sequence DraftSequence
	// Tokens is the whole text so far. It ends with the last observation's Next.
	Tokens []int
	// Budget is the most tokens to propose, at least 1.
	Budget int
	// Trees is set if the proposal may branch.
	Trees bool
	// Sampler chooses from the draft's logits as the target will from its own.
	Sampler *Sampler
	// Prices is set for a draft with [DraftInfo.Weighs], unless [Options.DraftTokens] is set or the verifier
	// reads probabilities. The budget is then generous, and the draft proposes only what is worth its price.
	Prices *Prices
	// Queued is set if the proposal may stay on the device. The sampler then has a [Sampler.Rule].
	Queued bool
}

// Prices give measured times in tokens: as many as that time would usually yield. A proposal
// pays if the chances of its tokens' being accepted add up to more than its price.
type Prices struct {
	// Rows[i] is for verifying i+1 tokens, up to the budget.
	Rows []float64
	// Pass is for running the draft once more.
	Pass float64
}

// A Proposal is a chain or tree of guesses that continue a query's text. It may
// be empty. The draft must leave its slices alone until its next Propose.
type Proposal struct {
	Tokens []int
	// Parents gives each token's parent: [Root] or an earlier token.
	// Nil means a chain. A [Verifier] always finds it filled in.
	Parents []int
	// Probabilities[i] is the distribution, by target token id, from which
	// Tokens[i] was drawn, as [Sampler.Draw] returns it. Nil, as a whole or for
	// one token, means that the token was certain. A [Verifier] finds an entry for
	// each token, which may be nil.
	Probabilities [][]float64
	// Queued, in place of all the above, is one row with a chain of tokens that the device has yet to
	// pick. If one turns out to be invalid, the row is read, and the error of that is taken for the cause.
	Queued Rows
	// Passes is how often the draft ran. For a query without prices, 0 stands for once for each token of the budget.
	Passes int
	// Err, if set, fails this sequence's generation.
	Err error
}

// certainChain returns a checked proposal of tokens that were not sampled.
func certainChain(tokens []int, passes int) Proposal {
	return Proposal{Tokens: tokens, Parents: Chain(Root, len(tokens)), Probabilities: make([][]float64, len(tokens)), Passes: passes}
}

// checked returns p with its optional fields filled in, if it is a valid answer to query.
func (p Proposal) checked(query Query, vocabulary int) (Proposal, error) {
	if count := queuedCount(p.Queued); count != 0 && p.Err == nil {
		if count < 0 || count > query.Budget || !query.Queued {
			return p, invalidf("the queued tokens are not one row within the budget of %d, or the query allows none", query.Budget)
		}
		p = Proposal{Tokens: make([]int, count), Queued: p.Queued, Passes: p.Passes}
	}
	n := len(p.Tokens)
	if p.Parents == nil {
		p.Parents = Chain(Root, n)
	}
	if p.Probabilities == nil {
		p.Probabilities = make([][]float64, n)
	}
	switch {
	case p.Err != nil:
		return p, p.Err
	case n > query.Budget:
		return p, invalidf("%d tokens proposed on a budget of %d", n, query.Budget)
	case len(p.Parents) != n || len(p.Probabilities) != n:
		return p, invalidf("%d tokens proposed with %d parents and %d distributions", n, len(p.Parents), len(p.Probabilities))
	case !query.Trees && !isChain(Root, p.Parents):
		return p, invalidf("a tree was proposed where the query allows only a chain")
	}
	if err := checkTokens("proposed", p.Tokens, vocabulary); err != nil {
		return p, err
	}
	for i, parent := range p.Parents {
		if parent < Root || parent >= i {
			return p, invalidf("proposed token %d has parent %d, which is not before it", i, parent)
		}
		if q := p.Probabilities[i]; q != nil && (len(q) != vocabulary || !(q[p.Tokens[i]] > 0) || !isDistribution(q)) {
			return p, invalidf("proposed token %d cannot have been drawn from the distribution given for it", i)
		}
	}
	return p, nil
}

// isDistribution allows for float32 rounding. Anything further off would bias the output.
func isDistribution(q []float64) bool {
	total := 0.0
	for _, chance := range q {
		if chance < 0 {
			return false
		}
		total += chance
	}
	return math.Abs(total-1) < 1e-4
}

// tokensTo returns the tokens on the way from the root to node, node included.
func (p Proposal) tokensTo(node int) []int {
	if node == Root {
		return nil
	}
	return append(p.tokensTo(p.Parents[node]), p.Tokens[node])
}

// depth returns the length of the longest path.
func (p Proposal) depth() int {
	deepest := 0
	for node := range p.Tokens {
		deepest = max(deepest, len(p.tokensTo(node)))
	}
	return deepest
}
