package depth

// CopyLimit returns the longest copy for each generation, given the number that are open. They share MaxCopy, but
// each may have at least Max. That bounds the time of a round. It also bounds the memory that a recurrent model holds
// between rounds, which is why generations outside the current round count too.
func CopyLimit(generations int) int { return max(MaxCopy/max(generations, 1), Max) }

// MostProposed returns the most tokens that the latest proposals of this many generations can have in total.
func MostProposed(generations int) int64 {
	tokens := int64(generations) * Max
	for open := 1; open <= generations && CopyLimit(open) > Max; open++ { // each may have proposed before the next one began
		tokens += int64(CopyLimit(open) - Max)
	}
	return tokens
}

// A Copier chooses the length of proposals that are copied from a text. Copies take no time to make, and their
// chances are known without trying them, so they use no credit. The zero value proposes nothing.
type Copier struct {
	costs       *costs
	share       float64
	likely, low vector
}

// Copier returns the copier for the round that [Policy.Choose] has just planned.
func (p *Policy) Copier() Copier {
	c := p.costs[p.batch]
	if !c.hasBaseline(p.batch) {
		return Copier{}
	}
	return Copier{c, p.batch.share(), c.curve(0), c.curve(1)}
}

// Choose takes each token's chance of acceptance. It returns how many tokens to verify, and the expected speed-up. In
// a batch it assumes that every generation does the same, so that none delays the others for a small gain.
func (c Copier) Choose(chances []float64) (count int, speed float64) {
	if c.costs == nil {
		return 0, 1
	}
	// A copy may be about twice as long as the largest pass timed so far. Among the lengths that give a speed-up, the
	// choice uses optimistic costs, so that uncertain ones get measured.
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
