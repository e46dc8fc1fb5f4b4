package draft

import (
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/depth"
)

const (
	// shareBins is the number of equal ranges into which shares are sorted.
	shareBins = 20
	// leastMatch is the shortest match in the earlier text that says anything, and longMatch one that says much.
	leastMatch, longMatch = 2, 5
)

// A calibration learns how often guesses are right, by their share and by what the earlier text says of them.
type calibration struct {
	guesses [shareBins][5]depth.Rate
	// copies is for tokens that follow a long match, expected for those that a grammar expects, and best is the chance of a step's best guess.
	copies, expected, best depth.Rate
}

// guess starts from the middle of the share's bin, and adjusts that by a likelihood ratio: for no
// match, then for a short one that disagrees or agrees, and then for a long one.
func (c *calibration) guess(token int, share float64, matched int, agrees bool) candidate {
	bin, match := min(int(share*shareBins), shareBins-1), 0
	if matched >= longMatch {
		match = 3
	} else if matched >= leastMatch {
		match = 1
	}
	if agrees {
		match++
	}
	middle, rate := (float64(bin)+0.5)/shareBins, &c.guesses[bin][match]
	favoured := middle * [...]float64{1, 0.8, 1.8, 0.5, 3}[match]
	return candidate{token: token, rate: rate, chance: rate.Chance(favoured / (favoured + 1 - middle))}
}

func (c *calibration) copied(token int) candidate {
	return candidate{token: token, rate: &c.copies, chance: c.copies.Chance(copyPrior)}
}

func (c *calibration) expectedToken(token int) candidate {
	return candidate{token: token, rate: &c.expected, chance: c.expected.Chance(expectedPrior)}
}

// reweigh makes a confidence the share of the first guess. The others shrink with that, or to make room for it.
func reweigh(guesses []speculative.Guess, confidence float64) {
	if len(guesses) == 0 {
		return
	}
	scale := confidence / guesses[0].Share
	if scale > 1 {
		scale = (1 - confidence) / (1 - guesses[0].Share)
	}
	for i := range guesses {
		guesses[i].Share *= scale
	}
	guesses[0].Share = confidence
}
