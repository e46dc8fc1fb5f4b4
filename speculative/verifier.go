package speculative

import (
	"context"
	"math/rand/v2"
)

// A Verifier decides which of a proposal's tokens to accept, and which token follows them. It is called in every
// round, even if the proposal is empty.
//
// A verifier is the only part that can change the distribution of the output, and the decoder cannot detect that.
// Always test one with spectest.CheckVerifier.
type Verifier interface {
	// Info returns the same value for the life of the verifier.
	Info() VerifierInfo
	// Verify must return a verdict whose tokens follow the target's own distribution. The Scores are valid only
	// during the call.
	Verify(ctx context.Context, proposal Proposal, target *Scores) (Verdict, error)
}

// VerifierInfo says what a verifier takes.
type VerifierInfo struct {
	// Trees is set if proposals may branch.
	Trees bool
	// Probabilities is set if the verifier reads [Proposal.Probabilities]. Drafts then sample with their own random
	// numbers instead of the target's.
	Probabilities bool

	_ [0]func() // no ==, so that fields of any type can be added
}

// A Verdict is the outcome of a round.
type Verdict struct {
	// Path lists the accepted tokens by their index in the proposal, from the root down.
	// For the first n of a chain, that is Chain(0, n).
	Path []int
	// Next is the token that follows them.
	Next int
}

// Scores gives a verifier the target's choices and probabilities, and seeded random numbers. A node is the index of a
// proposed token, or [Root] for the end of the text so far. Only the logits that a verifier asks about are read. Only
// a [Decoder] can make Scores.
type Scores struct {
	logits   Rows
	first    int // the root's row
	proposal Proposal
	sampler  *Sampler
	row      []float32
	random   *rand.Rand
}

// Pick returns the token that decoding without a draft would choose after node. It reads no logits if the target has
// already chosen on its device.
func (s *Scores) Pick(ctx context.Context, node int) (int, error) {
	if err := s.check(node); err != nil {
		return 0, err
	}
	if path, mask := s.proposal.tokensTo(node), s.sampler.mask; s.sampler.choosesFreely(path) {
		if token, err := s.pick(ctx, node, false); err != nil || mask == nil || mask.seek(append(path, token)) {
			return token, err
		}
	}
	return s.pick(ctx, node, true)
}

func (s *Scores) pick(ctx context.Context, node int, masked bool) (int, error) {
	if picked, ok := s.logits.(PickedRows); ok && s.sampler.hasRules() && !masked {
		switch token := picked.Picked(s.first + node + 1); {
		case token >= len(s.row):
			return 0, invalidf("the target picked token %d from a vocabulary of %d", token, len(s.row))
		case token >= 0: // otherwise read the logits, to report what is wrong with them
			return token, nil
		}
	}
	dist, err := s.distribution(ctx, node, masked)
	if err != nil {
		return 0, err
	}
	return dist.pick(s.sampler.sharedKey(s.proposal.tokensTo(node))), nil
}

// Probabilities returns the distribution after node, by token id, with all of
// [Sampling] applied. The caller owns the slice.
func (s *Scores) Probabilities(ctx context.Context, node int) ([]float64, error) {
	if err := s.check(node); err != nil {
		return nil, err
	}
	dist, err := s.distribution(ctx, node, s.sampler.mask != nil)
	if err != nil {
		return nil, err
	}
	return dist.probabilities(len(s.row)), nil
}

// Uniform returns a random number in [0, 1) that is determined by the seed. It is independent of the draft's random
// numbers and of earlier calls.
func (s *Scores) Uniform() float64 {
	if s.random == nil {
		s.random = s.sampler.verifierRandom()
	}
	return s.random.Float64()
}

// Sample draws an index from probabilities, using [Scores.Uniform]. They must sum to 1.
func (s *Scores) Sample(probabilities []float64) (int, error) {
	if !isDistribution(probabilities) {
		return 0, invalidf("the probabilities to sample from must sum to 1, and none may be negative")
	}
	rest, chosen := s.Uniform(), 0
	for i, p := range probabilities {
		if p > 0 {
			chosen = i
			if rest -= p; rest < 0 {
				break
			}
		}
	}
	return chosen, nil
}

func (s *Scores) distribution(ctx context.Context, node int, masked bool) (distribution, error) {
	if err := s.read(ctx, node); err != nil {
		return distribution{}, err
	}
	path := s.proposal.tokensTo(node)
	dist, err := s.sampler.distribution(s.row, nil, path, masked)
	if err == nil || !masked || s.sampler.bias == nil {
		return dist, err
	}
	if _, own := argmax(s.row); own != nil {
		return dist, err
	}
	// The output may end before this node, so the verifier goes on.
	s.sampler.mask.fail(path, invalidf("the bias bans every token that the mask allows"))
	return s.sampler.distribution(s.row, nil, path, false)
}

func (s *Scores) check(node int) error {
	if s.logits == nil {
		return invalidf("the scores did not come from a Decoder")
	}
	if node < Root || node >= len(s.proposal.Tokens) {
		return invalidf("node %d is not in a proposal of %d tokens", node, len(s.proposal.Tokens))
	}
	return nil
}

// read loads the logits after node into s.row.
func (s *Scores) read(ctx context.Context, node int) error {
	return s.logits.Read(ctx, s.first+node+1, s.row)
}
