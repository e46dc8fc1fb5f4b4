package speculative

import "context"

// Block is block verification (Sun et al., arXiv 2403.10444). It judges each prefix of a chain as a whole, so a
// likely token can make up for an unlikely one before it. On average it accepts at least as many tokens as
// [Rejection], but it takes no trees. The output has the target's exact distribution, but the text for a given seed
// depends on the draft and the depth.
type Block struct{}

// Info implements [Verifier].
func (Block) Info() VerifierInfo { return VerifierInfo{Probabilities: true} }

// Verify implements [Verifier].
func (Block) Verify(ctx context.Context, proposal Proposal, target *Scores) (Verdict, error) {
	var next []float64
	accepted, weight := 0, 1.0
	for length := 0; length <= len(proposal.Tokens) && weight > 0; length++ {
		p, err := target.Probabilities(ctx, length-1)
		if err != nil {
			return Verdict{}, err
		}
		rest, threshold := p, weight
		if length < len(proposal.Tokens) {
			var mass float64
			rest, mass = proposal.residual(length, weight, p)
			if threshold = 0; mass > 0 {
				threshold = mass / (mass + 1 - weight)
			}
			token := proposal.Tokens[length]
			weight = min(1, weight*p[token]/proposal.chance(length, token))
		}
		// The longest prefix that passes wins, whatever failed before it.
		if length == 0 || target.Uniform() < threshold {
			accepted, next = length, rest
		}
	}
	token, err := target.Sample(next)
	return Verdict{Path: Chain(0, accepted), Next: token}, err
}
