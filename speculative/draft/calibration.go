package draft

import (
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/depth"
)

// shareBins is the number of equal ranges into which shares are sorted.
const shareBins = 20

// matchLevels gives the initial effect of a match in the earlier text, for matches of at least each length.
var matchLevels = [...]struct {
	length int
	// The odds of a guess change by these factors if it agrees with what followed the match, and if it does not.
	agreeing, disagreeing float64
	// missed is how often the match's continuation is right when a head gives it no share. That happens because a
	// head has few layers, and often a reduced vocabulary.
	missed float64
}{{0, 1, 1, 0.1}, {2, 1.8, 0.8, 0.35}, {4, 3, 0.5, 0.58}}

// A calibration learns how often guesses are right, by their share and by whether they agree with the earlier text.
type calibration struct {
	// wholeModel is set for a language model, whose shares already allow for the earlier text.
	wholeModel bool
	guesses    [shareBins][len(matchLevels)][2]depth.Rate
	// copies is for tokens that follow a long match, expected for those that a grammar expects, and best is the chance of a step's best guess.
	copies, expected, best depth.Rate
}

// guess starts from the middle of the share's bin, and adjusts that by what the earlier text says.
func (c *calibration) guess(token int, share float64, matched int, agrees bool) candidate {
	bin, level := min(int(share*shareBins), shareBins-1), len(matchLevels)-1
	for matched < matchLevels[level].length {
		level--
	}
	match, middle, rates := matchLevels[level], (float64(bin)+0.5)/shareBins, &c.guesses[bin][level]
	withOdds := func(factor float64) float64 { return factor * middle / (factor*middle + 1 - middle) }
	rate, prior := &rates[0], withOdds(match.disagreeing)
	if agrees {
		if rate, prior = &rates[1], withOdds(match.agreeing); !c.wholeModel {
			// The lowest bin shows how often the draft misses a correct continuation. It serves as the estimate for
			// the other bins until they have their own trials.
			missed := match.missed
			if bin > 0 {
				missed = c.guesses[0][level][1].Chance(missed)
			}
			prior = max(prior, missed+(1-missed)*middle)
		}
	}
	return candidate{token: token, rate: rate, chance: rate.Chance(prior)}
}

func (c *calibration) copied(token int) candidate {
	return candidate{token: token, rate: &c.copies, chance: c.copies.Chance(copyPrior)}
}

func (c *calibration) expectedToken(token int) candidate {
	return candidate{token: token, rate: &c.expected, chance: c.expected.Chance(expectedPrior)}
}

// reweigh sets the first guess's share to confidence. If that lowers it, the others shrink in proportion. If it
// raises it, they shrink to make room.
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
