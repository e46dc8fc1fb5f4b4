package speculative

import (
	"context"
	"math"
)

// A Draft guesses the tokens that the target will choose. A wrong guess costs time and never changes the output.
//
// [DraftFunc] makes a Draft from a function of the text. Implement the full interface to keep state for each text, or
// to read the target's hidden states. A draft that computes logits should choose from them with [Sampler.Draw], which
// applies the request's settings and the random numbers that the verifier expects. Test a draft with
// spectest.CheckDraft.
type Draft interface {
	// Info returns the same value for the life of the draft.
	Info() DraftInfo
	// Open starts a sequence. It returns as reused the number of leading prompt tokens that the sequence does not
	// need to observe, at most opts.MaxReused. Returning 0 is always correct, but makes the target run the whole
	// prompt too. A draft that keeps no state should return opts.MaxReused. So should one that can build its state
	// from opts.Prompt[:reused]. Observe then delivers the rest of the prompt.
	Open(ctx context.Context, opts SequenceOptions) (seq DraftSequence, reused int, err error)
	// Propose returns a proposal for each query, in order. It is not called in every round, so a draft can save work
	// by deferring it from Observe to Propose.
	Propose(ctx context.Context, queries []Query) []Proposal
}

// DraftInfo says what a draft needs. The zero value fits any target.
type DraftInfo struct {
	// Vocabulary, if set, must equal the target's.
	Vocabulary int
	// MaxContext, if set, is the length at which decoding goes on without the draft.
	MaxContext int
	// Taps lists the target's hidden states that the draft observes, as in [SequenceOptions.Taps].
	Taps []int
	// HiddenSize must equal the target's if there are Taps.
	HiddenSize int
	// MixedTaps asks for [SequenceOptions.MixedTaps].
	MixedTaps bool
	// Heuristic is set if low acceptance is normal, and so raises no warning.
	Heuristic bool
	// Weighs is set if the draft decides the size of its own proposals, by comparing each guess's chance with its
	// cost in [Query.Prices].
	Weighs bool
	// Queue is set by a draft that can answer with [Proposal.Queued].
	Queue Queue
}

// A DraftSequence is a draft's state for one text.
type DraftSequence interface {
	// Observe receives the tokens that have become final, in order, after each chunk of the prompt and each round
	// but the last. It is called whether or not the draft proposed. Observed tokens are never taken back.
	Observe(ctx context.Context, seen Observation) error
	// Close releases the sequence. Further calls do nothing.
	Close() error
}

// A LazySequence is a [DraftSequence] that does not process the prompt until it is first asked to propose. The
// decoder then asks only if drafting is likely to save more time than the prompt takes, and measures that time
// separately. If you wrap such a sequence, forward Deferred too.
type LazySequence interface {
	DraftSequence
	// Deferred returns how many tokens the first proposal must process before it can guess. It returns 0 after that
	// proposal.
	Deferred() int
}

// An Observation holds tokens that have just become final.
type Observation struct {
	// Tokens are the ids of the new tokens, which the target has run.
	Tokens []int
	// Next is the token after Tokens. It is final, but the target has not run it yet, so it appears again as the
	// first of the next observation's Tokens.
	Next int
	// Prefill is set if Tokens belong to the prompt.
	Prefill bool
	// Hidden holds the hidden states that [DraftInfo.Taps] lists. It is nil for a draft without taps.
	Hidden Rows
	// HiddenRows[i] is the row of Hidden that belongs to Tokens[i].
	HiddenRows []int
}

// A Query asks for one sequence's proposal.
type Query struct {
	// Context is cancelled with the round, and carries the values of the request's context, so a caller can pass
	// hints to its draft. The ctx of Open and Observe carries those values too. The ctx of Propose carries them only
	// if there is a single query.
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
	// Prices is set for a draft with [DraftInfo.Weighs], unless [Options.DraftTokens] is set or the verifier reads
	// probabilities. Budget is then only an upper limit, and the draft should propose just the tokens whose chance of
	// acceptance exceeds their cost.
	Prices *Prices
	// Queued is set if the draft may answer with [Proposal.Queued]. [Sampler.Rule] then always succeeds.
	Queued bool
}

// Prices gives the measured costs of a proposal. Each cost is in tokens: it is the number of tokens that decoding
// currently yields in that much time. A proposal speeds decoding up if the acceptance probabilities of its tokens add
// up to more than its cost.
type Prices struct {
	// Rows[i] is the cost of verifying i+1 proposed tokens. There is an entry for each size up to the budget.
	Rows []float64
	// Pass is the cost of one more pass of the draft.
	Pass float64
}

// A Proposal is a chain or tree of guesses that continue a query's text. It may be empty. The draft must not change
// its slices until the next call of Propose.
type Proposal struct {
	// Tokens holds the guessed token ids, at most [Query.Budget] of them.
	Tokens []int
	// Parents gives each token's parent: [Root] or an earlier token.
	// Nil means a chain. A [Verifier] always finds it filled in.
	Parents []int
	// Probabilities[i] is the distribution, by target token id, from which
	// Tokens[i] was drawn, as [Sampler.Draw] returns it. Nil, as a whole or for
	// one token, means that the token was certain. A [Verifier] finds an entry for
	// each token, which may be nil.
	Probabilities [][]float64
	// Queued replaces Tokens, Parents and Probabilities if [Query.Queued] allows it. It is a single row on the
	// device, which will hold a chain of token ids once the device has chosen them. If one of them turns out to be
	// invalid, the decoder reads the row, and reports the error from Read as the cause.
	Queued Rows
	// Passes is the number of passes that the draft ran, from which the decoder learns its cost. If the query has no
	// Prices, 0 means one pass for each token of the budget.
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
