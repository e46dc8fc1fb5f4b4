package depth

// CopyLimit returns the longest copy for one of so many open generations. They share the rows that exceed
// a draft's, which bounds a round's time. It also bounds the memory that a recurrent model holds from one
// round to the next, and so those that sit out a round count too.
func CopyLimit(generations int) int { return max(MaxCopy/max(generations, 1), Max) }

// MostProposed returns the most tokens that the latest proposals of so many generations can have together.
func MostProposed(generations int) int64 {
	tokens := int64(generations) * Max
	for open := 1; open <= generations && CopyLimit(open) > Max; open++ { // each may have proposed before the next one began
		tokens += int64(CopyLimit(open) - Max)
	}
	return tokens
}

// A Copier sizes a round's proposals that are copied from a text. They take no time to make, and the
// chance of each token is known without trying it, so they need no credit. The zero value proposes none.
type Copier struct {
	costs       *costs
	share       float64
	likely, low vector
}

// Copier is for the round that [Policy.Choose] has just planned.
func (p *Policy) Copier() Copier {
	c := p.costs[p.batch]
	if !c.hasBaseline(p.batch) {
		return Copier{}
	}
	return Copier{c, p.batch.share(), c.curve(0), c.curve(1)}
}

// Choose takes the chance of each token's being accepted. It returns how many to verify, and the speed that
// this is expected to give. In a batch it supposes that all do the same, so that no one delays the others for little gain.
func (c Copier) Choose(chances []float64) (count int, speed float64) {
	if c.costs == nil {
		return 0, 1
	}
	// The rows may double from one pass to the next. Among the widths that pay, uncertain ones are taken to be cheap, so that they get measured.
	tokens, best, speed := 1.0, 0.0, 1.0
	for i, chance := range chances[:min(len(chances), 2*c.costs.widest+reach+1)] {
		tokens += c.share * chance
		knot, part := knotOf(float64(i + 1))
		if part > 0 && i+1 < len(chances) {
			continue // a cost can jump anywhere between two knots
		}
		if likely, high := tokens/c.likely.at(knot, part), tokens/c.low.at(knot, part); likely > 1+noise && high > best {
			count, speed, best = i+1, likely, high
		}
	}
	if c.costs.wantsPlainPass(speed) {
		return 0, 1
	}
	return count, speed
}
