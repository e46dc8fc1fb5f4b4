package speculative

// acceptanceModel estimates what a budget yields: how much of it the draft uses,
// and how much of that the target accepts. Old rounds fade.
type acceptanceModel struct {
	// Each is the chance of getting past a position, once it is reached.
	proposed, accepted [maxAdaptiveDepth]tally
}

type tally struct{ passed, tried float64 }

func (t *tally) add(passed bool) {
	if t.tried++; passed {
		t.passed++
	}
}

// chance counts prior as if it had been seen weight times.
func (t tally) chance(prior, weight float64) float64 {
	return (t.passed + weight*prior) / (t.tried + weight)
}

func (a *acceptanceModel) age() {
	const kept = 0.99
	for i := range maxAdaptiveDepth {
		a.proposed[i] = tally{a.proposed[i].passed * kept, a.proposed[i].tried * kept}
		a.accepted[i] = tally{a.accepted[i].passed * kept, a.accepted[i].tried * kept}
	}
}

// doubt keeps the estimates of acceptance, but lets a few rounds outweigh them.
func (a *acceptanceModel) doubt() {
	const keptRounds = 10
	for i, t := range a.accepted {
		kept := keptRounds / max(t.tried, keptRounds)
		a.accepted[i] = tally{t.passed * kept, t.tried * kept}
	}
}

func (a *acceptanceModel) record(budget int, round Stats) {
	for i := range min(round.Drafted+1, budget) {
		a.proposed[i].add(i < round.Drafted)
	}
	if round.Drafted == 0 {
		return
	}
	// A tree that fills its budget does not show how deep it might have been right.
	if round.Drafted == budget {
		budget = len(round.AcceptedAt)
	}
	for i := range min(round.Accepted+1, budget) {
		a.accepted[i].add(i < round.Accepted)
	}
}

// survival returns, for each i, the chances that a round with budget to spare
// proposes and accepts more than i tokens. Where evidence is thin, the draft is
// taken to fill its budget, and a position to be like the one before it.
func (a *acceptanceModel) survival() (proposed, accepted [maxAdaptiveDepth]float64) {
	const firstChance, firstWeight, laterWeight = 0.75, 5.0, 14.0
	chance, weight := firstChance, firstWeight
	proposing, accepting := 1.0, a.proposed[0].chance(1, 1)
	for i := range maxAdaptiveDepth {
		chance = a.accepted[i].chance(chance, weight)
		proposing *= a.proposed[i].chance(1, 1)
		accepting *= chance
		proposed[i], accepted[i] = proposing, min(accepting, proposing)
		weight = laterWeight
	}
	return proposed, accepted
}
