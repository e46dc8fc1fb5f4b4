package draft

// odds learn how often guesses of each kind are right. The zero value takes a draft's shares at their word.
type odds struct {
	right, tried [kinds]float64
	// These average the chance of a step's best guess.
	best, steps float64
}

// A kind sorts guesses by their share, and by what the earlier text says of them.
type kind int

const (
	// leastMatch is the shortest that says anything, and longMatch one that says much.
	leastMatch, longMatch = 2, 5
	// There is no match, or a short or long one that agrees or does not.
	matchKinds = 5
	// unasked is a guess from a long match alone.
	unasked = kind(matchKinds * len(shareEdges))
	kinds   = unasked + 1
)

var shareEdges = [...]float64{0.06, 0.15, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.96, 1}

func kindOf(share float64, matched int, agrees bool) (k kind) {
	for int(k) < len(shareEdges)-1 && share > shareEdges[k] {
		k++
	}
	match := 0
	if matched >= longMatch {
		match = 3
	} else if matched >= leastMatch {
		match = 1
	}
	if agrees {
		match++
	}
	return k*matchKinds + kind(match)
}

// prior moves the odds of the share's middle by what a match usually means.
func (k kind) prior() float64 {
	if k == unasked {
		return 0.9
	}
	share := shareEdges[k/matchKinds]
	if k >= matchKinds {
		share += shareEdges[k/matchKinds-1]
	}
	share /= 2
	favoured := share * [matchKinds]float64{1, 0.8, 1.8, 0.5, 3}[k%matchKinds]
	return favoured / (favoured + 1 - share)
}

func (o *odds) chance(k kind) float64 {
	const priorWeight = 8
	return (o.right[k] + priorWeight*k.prior()) / (o.tried[k] + priorWeight)
}

// fading keeps about the last hundred of each.
const fading = 0.99

func (o *odds) learn(k kind, right bool) {
	if o.right[k], o.tried[k] = fading*o.right[k], fading*o.tried[k]+1; right {
		o.right[k]++
	}
}

func (o *odds) noteBest(k kind) { o.best, o.steps = fading*o.best+o.chance(k), fading*o.steps+1 }

// usual is the chance to expect of a guess that is not yet made. It is hopeful, since a poor one need not be verified.
func (o *odds) usual() float64 {
	const prior, priorWeight, hope = 0.7, 8, 0.3
	mean := (o.best + priorWeight*prior) / (o.steps + priorWeight)
	return mean + hope*mean*(1-mean)
}
