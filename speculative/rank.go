package speculative

import (
	"cmp"
	"slices"
)

// A Guess is a token that the target may choose.
type Guess struct {
	// ID is the target's id for the token.
	ID int
	// Share is the draft's estimate of the chance that the target chooses it; see [Sampler.Rank].
	Share float64
}

// IsEndToken reports whether a token ends the output. Proposing one gains nothing, since the target chooses a round's
// last token itself.
func (s *Sampler) IsEndToken(token int) bool { return s != nil && slices.Contains(s.endTokens, token) }

// Rank is the counterpart of Draw for a query with [Prices], and takes the same arguments. It returns up to most
// guesses, the likeliest first, or none if the settings ban every token that the draft knows.
//
// The shares are the softmax of the logits, after adding the same noise that the target will use. For a well-trained
// draft, a share is close to the chance of acceptance.
func (s *Sampler) Rank(logits []float32, ids, path []int, most int) ([]Guess, error) {
	dist, ok, err := s.draftDistribution(logits, ids, path)
	if !ok {
		return nil, err
	}
	// Skip logits this far below the best. Noise rarely makes up such a gap, and they would add little to the total.
	const reach = 9
	least, key := max(dist.cutoff, dist.logits[dist.best]-float32(reach*max(dist.temperature, 1))), s.sharedKey(path)
	guesses := s.guesses[:0]
	for i, logit := range dist.logits {
		if logit < least {
			continue
		}
		guess := Guess{dist.token(i), float64(logit)}
		if dist.temperature > 0 {
			guess.Share += dist.temperature * gumbel(tokenHash(key, guess.ID))
		}
		guesses = append(guesses, guess)
	}
	s.guesses = guesses
	var best []Guess
	falling := func(a, b Guess) int { return cmp.Compare(b.Share, a.Share) }
	top, total := slices.MinFunc(guesses, falling).Share, 0.0
	for _, guess := range guesses {
		guess.Share = expNonPositive(guess.Share - top)
		if total += guess.Share; len(best) < most || most > 0 && guess.Share > best[most-1].Share {
			best = append(best, guess)
			slices.SortStableFunc(best, falling)
			best = best[:min(len(best), most)]
		}
	}
	for i := range best {
		best[i].Share /= total
	}
	return best, nil
}
