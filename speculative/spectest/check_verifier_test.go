package spectest_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// textbook is rejection sampling on chains, with mistakes that can be switched on.
type textbook struct {
	leniency   float64 // added to the ratio p/q
	noResidual bool    // after a rejection, draw from p itself
}

func (textbook) Info() speculative.VerifierInfo { return speculative.VerifierInfo{Probabilities: true} }

func (v textbook) Verify(ctx context.Context, proposal speculative.Proposal, target *speculative.Scores) (speculative.Verdict, error) {
	for node := 0; ; node++ {
		p, err := target.Probabilities(ctx, node-1)
		if err != nil {
			return speculative.Verdict{}, err
		}
		if node < len(proposal.Tokens) {
			token, q := proposal.Tokens[node], proposal.Probabilities[node]
			if q == nil {
				q = make([]float64, len(p))
				q[token] = 1
			}
			if p[token] > 0 && target.Uniform() < p[token]/q[token]+v.leniency {
				continue
			}
			if !v.noResidual {
				p = residual(p, q)
			}
		}
		next, err := target.Sample(p)
		return speculative.Verdict{Path: speculative.Chain(0, node), Next: next}, err
	}
}

func residual(p, q []float64) []float64 {
	total := 0.0
	for i := range p {
		p[i] = max(p[i]-q[i], 0)
		total += p[i]
	}
	for i := range p {
		p[i] /= total
	}
	return p
}

// blindToSiblings gives the last child of the root a second chance against the whole of p.
type blindToSiblings struct{ speculative.Rejection }

func (blindToSiblings) Verify(ctx context.Context, proposal speculative.Proposal, target *speculative.Scores) (speculative.Verdict, error) {
	verdict, err := speculative.Rejection{}.Verify(ctx, proposal, target)
	last := len(proposal.Tokens) - 1
	if err != nil || len(verdict.Path) > 0 || last < 1 || proposal.Parents[last] != speculative.Root {
		return verdict, err
	}
	p, err := target.Probabilities(ctx, speculative.Root)
	if err == nil && target.Uniform() < p[proposal.Tokens[last]] {
		verdict.Next = proposal.Tokens[last]
	}
	return verdict, err
}

func TestCheckVerifier(t *testing.T) {
	ctx := t.Context()
	assert.NoError(t, spectest.CheckVerifier(ctx, textbook{}))
	assert.ErrorContains(t, spectest.CheckVerifier(ctx, textbook{leniency: 0.05}), "standard deviations")
	assert.ErrorContains(t, spectest.CheckVerifier(ctx, textbook{noResidual: true}), "sampled chains: ")
	assert.ErrorContains(t, spectest.CheckVerifier(ctx, blindToSiblings{}), "sampled trees: ")
	assert.ErrorContains(t, spectest.CheckVerifier(ctx, gullible{}), "greedy: seed 0 gave an output that the target cannot")
}

// gullible accepts every chain.
type gullible struct{ speculative.Block }

func (gullible) Verify(ctx context.Context, proposal speculative.Proposal, target *speculative.Scores) (speculative.Verdict, error) {
	next, err := target.Pick(ctx, len(proposal.Tokens)-1)
	return speculative.Verdict{Path: speculative.Chain(0, len(proposal.Tokens)), Next: next}, err
}
