package depth

// A Rate estimates a chance from recent trials. The zero value has seen none.
type Rate struct{ hits, trials float64 }

// Add counts a trial with a score from 0 to 1, and reduces the weight of the earlier ones.
func (r *Rate) Add(score float64) {
	r.hits, r.trials = (1-1/memory)*r.hits+score, (1-1/memory)*r.trials+1
}

// Count is Add for a trial that hit or missed.
func (r *Rate) Count(hit bool) {
	score := 0.0
	if hit {
		score = 1
	}
	r.Add(score)
}

// Chance returns the estimate. It starts at similar, the chance in a similar case, and moves towards the observed
// rate as trials add up.
func (r Rate) Chance(similar float64) float64 { return r.estimate(similar, similarTrials) }

// Acceptance is Chance for a draft's next token, where no similar case is known.
func (r Rate) Acceptance() float64 { return r.estimate(priorRate, priorTrials) }

func (r Rate) estimate(prior, weight float64) float64 {
	return (r.hits + weight*prior) / (r.trials + weight)
}

// A run models a count that grows until its first failure. Entry i is the chance of passing position i, given that it
// is reached.
type run [Max]Rate

// add counts a run of some length, which could not have gone beyond limit.
func (r *run) add(length, limit int) {
	for i := range min(length+1, limit) {
		r[i].Count(i < length)
	}
}

// acceptance estimates what a budget yields: how many steps the draft takes, how many tokens it
// proposes, and how many of those the target accepts.
type acceptance struct{ steps, proposed, accepted run }

func (a *acceptance) record(o Outcome) {
	a.proposed.add(o.Proposed, o.Budget)
	switch o.Proposed {
	case 0:
	case o.Budget: // a tree that fills its budget does not show how deep it might have been right
		a.accepted.add(o.Accepted, o.Depth)
	default:
		a.accepted.add(o.Accepted, o.Budget)
	}
}

// newText reduces the weight of all earlier trials to that of a similar case, so that a new text soon outweighs them.
func (a *acceptance) newText() {
	for i, r := range a.accepted {
		kept := similarTrials / max(r.trials, similarTrials)
		a.accepted[i] = Rate{kept * r.hits, kept * r.trials}
	}
}

// A forecast holds the chances that a round with an unlimited budget reaches some position with a step of the draft,
// with a proposed token, and with an accepted token.
type forecast struct{ step, proposed, accepted float64 }

// forecast returns a forecast for each position. If there are few trials, it assumes that the draft uses its whole
// budget, and that a position is like the one before it.
func (a *acceptance) forecast() (positions [Max]forecast) {
	f, chance := forecast{1, 1, a.proposed[0].estimate(1, priorTrials)}, a.accepted[0].Acceptance()
	for i := range positions {
		if i > 0 {
			chance = a.accepted[i].Chance(chance)
		}
		f.step *= a.steps[i].estimate(1, priorTrials)
		f.proposed *= a.proposed[i].estimate(1, priorTrials)
		f.accepted = min(f.accepted*chance, f.proposed)
		positions[i] = f
	}
	return positions
}
