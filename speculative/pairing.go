package speculative

import (
	"context"
	"log/slog"
	"math"
)

// A pairing judges whether a draft suits its target, by how often its first proposal is
// accepted over all of a decoder's requests.
type pairing struct {
	requests int
	// rounds and accepted are weighted, so that no request counts for more than roundsPerRequest.
	rounds, accepted float64
	warned           bool
}

const (
	// weakestAcceptance is the lowest average acceptance to expect of a draft that is set up correctly.
	weakestAcceptance = 0.3
	// A good draft can fail on every token of one text, such as one in a language that it was not trained on. This
	// limit on a request's weight means that a warning takes at least four requests.
	roundsPerRequest = 3
)

// firstProposals counts a request's rounds in which the draft proposed, and those in which its first guess was
// accepted.
type firstProposals struct{ tried, accepted int }

// add counts a request that has ended, and warns once if acceptance has collapsed.
func (p *pairing) add(ctx context.Context, request firstProposals, logger *slog.Logger) {
	if request.tried == 0 || p.warned {
		return
	}
	weight := float64(min(request.tried, roundsPerRequest))
	p.requests, p.rounds = p.requests+1, p.rounds+weight
	p.accepted += weight * ratio(request.accepted, request.tried)

	expected := weakestAcceptance * p.rounds
	deviation := math.Sqrt(expected * (1 - weakestAcceptance))
	if p.warned = p.accepted < expected-2*deviation; p.warned {
		logger.WarnContext(ctx,
			"draft acceptance has collapsed; the output is still exact, but check that the draft was made for this model and this kind of text, and an EAGLE head's taps and rope_theta",
			"requests", p.requests, "first_token_acceptance", math.Round(100*p.accepted/p.rounds)/100)
	}
}
