package speculative

import "context"

// Gumbel is the default [Verifier]. At each position it samples the target's token, and accepts a proposed token that
// equals it. The output therefore does not depend on the draft (Daliri, Musco and Suresh, arXiv 2408.07978).
type Gumbel struct{}

// Info implements [Verifier].
func (Gumbel) Info() VerifierInfo { return VerifierInfo{Trees: true} }

// Verify implements [Verifier].
func (Gumbel) Verify(ctx context.Context, proposal Proposal, target *Scores) (Verdict, error) {
	var path []int
	node := Root
	pick, err := target.Pick(ctx, node)
	// Children come after their parents, so one sweep finds the whole path.
	for child := 0; err == nil && child < len(proposal.Tokens); child++ {
		if proposal.Parents[child] == node && proposal.Tokens[child] == pick {
			node, path = child, append(path, child)
			pick, err = target.Pick(ctx, node)
		}
	}
	return Verdict{Path: path, Next: pick}, err
}
