package speculative

import "context"

// Rejection is speculative sampling (Leviathan et al., arXiv 2211.17192). If the target gives a proposed token the
// probability p and the draft gave it q, it is accepted with probability p/q. After a rejection, the next sibling is
// tried against the remaining distribution, or else a token is drawn from that. The output has the target's exact
// distribution, but the text for a given seed depends on the draft and the depth.
type Rejection struct{}

// Info implements [Verifier].
func (Rejection) Info() VerifierInfo { return VerifierInfo{Trees: true, Probabilities: true} }

// Verify implements [Verifier].
func (Rejection) Verify(ctx context.Context, proposal Proposal, target *Scores) (Verdict, error) {
	var path []int
	node := Root
	p, err := target.Probabilities(ctx, node)
	for child := 0; err == nil && child < len(proposal.Tokens); child++ {
		if proposal.Parents[child] != node {
			continue
		}
		token := proposal.Tokens[child]
		if target.Uniform()*proposal.chance(child, token) < p[token] {
			node, path = child, append(path, child)
			p, err = target.Probabilities(ctx, node)
		} else {
			p, _ = proposal.residual(child, 1, p)
		}
	}
	if err != nil {
		return Verdict{}, err
	}
	next, err := target.Sample(p)
	return Verdict{Path: path, Next: next}, err
}

// chance returns the probability that the draft had of putting token at node.
func (p Proposal) chance(node, token int) float64 {
	if q := p.Probabilities[node]; q != nil {
		return q[token]
	}
	if token == p.Tokens[node] {
		return 1
	}
	return 0
}

// residual returns max(weight·target − q, 0), normalized, and its sum before normalizing. Here q is the draft's
// distribution at node. If the sum is 0, which only rounding can cause, it returns target.
func (p Proposal) residual(node int, weight float64, target []float64) ([]float64, float64) {
	rest := make([]float64, len(target))
	for token := range rest {
		rest[token] = max(weight*target[token]-p.chance(node, token), 0)
	}
	mass := normalize(rest)
	if mass == 0 {
		return target, 0
	}
	return rest, mass
}
