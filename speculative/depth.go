package speculative

// Time below is counted in plain steps: the cost of a round without proposals.
const (
	maxAdaptiveDepth = 16
	// allowance is what a losing draft may waste in each round, on average.
	allowance = 0.0125
	// startingCredit lets a new generation try the draft; maxCredit limits how
	// long old gains can pay for new losses.
	startingCredit, maxCredit = 1.5, 8
	// A detached draft is tried again at most every probeInterval rounds, and a
	// neighbour of the best depth every exploreInterval rounds.
	probeInterval, exploreInterval = 8, 12
)

// depthControl picks the number of proposals that gives the most tokens a second.
//
// Estimates choose the depth, and a ledger bounds the harm when they are wrong:
// accepted tokens and a small allowance pay in, drafting and wider passes pay
// out, and a round may risk only what the ledger holds.
type depthControl struct {
	acceptance acceptanceModel
	costs      map[int]*costModel // by batch size
	credit     float64
	rounds     int
}

// A measurement describes a finished round.
type measurement struct {
	batch               int
	lag                 int     // tokens that the draft was behind
	drafting, verifying float64 // seconds
	rounds              []Stats // of the generations that have a draft
}

func newDepthControl() *depthControl { return &depthControl{costs: make(map[int]*costModel)} }

// admit notes a new generation, whose text may suit the draft better than the last.
func (c *depthControl) admit() { c.credit = max(c.credit, startingCredit) }

func (c *depthControl) costsAt(batch int) *costModel {
	if c.costs[batch] == nil {
		c.costs[batch] = new(costModel)
	}
	return c.costs[batch]
}

// choose returns the budget of the next round.
func (c *depthControl) choose(batch, lag int) int {
	costs := c.costsAt(batch)
	if !costs.knowsPlain() {
		return 0
	}
	best, bestSpeed, limit := 0, 1.0, costs.deepestToTry()
	for depth := 1; depth <= limit; depth++ {
		if speed := c.acceptance.tokens(depth) / costs.round(depth, 0); speed > bestSpeed {
			best, bestSpeed = depth, speed
		}
	}
	switch {
	case best == 0 && lag >= probeInterval:
		best = 1
	case best > 0 && c.rounds%exploreInterval == 0:
		best = min(best+1-2*(c.rounds/exploreInterval%2), limit)
	}
	for best > 0 && costs.round(best, lag)-1 > c.credit {
		best--
	}
	return best
}

func (c *depthControl) record(budget int, m measurement) {
	c.rounds++
	c.acceptance.age()
	var total Stats
	for _, round := range m.rounds {
		c.acceptance.record(round)
		total.Add(round)
	}
	// A pass shared with prompts or plain requests says little about the cost of proposals.
	if len(m.rounds) < m.batch || budget > maxAdaptiveDepth {
		return
	}
	costs := c.costsAt(m.batch)
	proposed := (total.Drafted + m.batch - 1) / m.batch
	costs.recordPass(proposed, m.verifying)
	if !costs.knowsPlain() {
		return
	}
	spent := costs.pass(proposed) - 1
	if budget > 0 {
		spent += costs.recordDraft(budget, m.lag, m.drafting)
	}
	c.credit = min(c.credit+allowance+ratio(total.Accepted, m.batch)-spent, maxCredit)
}

// acceptanceModel estimates, for each position, the chance that a proposal is
// accepted once those before it are. Old rounds fade.
type acceptanceModel struct {
	tried, accepted [maxAdaptiveDepth]float64
}

func (a *acceptanceModel) age() {
	const kept = 0.985
	for i := range a.tried {
		a.tried[i] *= kept
		a.accepted[i] *= kept
	}
}

func (a *acceptanceModel) record(round Stats) {
	for i := range min(len(round.AcceptedAt), round.Accepted+1, maxAdaptiveDepth) {
		a.tried[i]++
		a.accepted[i] += float64(round.AcceptedAt[i])
	}
}

// tokens returns the expected output of a round. A position with little evidence
// leans on the one before it.
func (a *acceptanceModel) tokens(depth int) float64 {
	chance, priorWeight := 0.6, 1.0
	expected, survival := 1.0, 1.0
	for i := range depth {
		chance = (a.accepted[i] + priorWeight*chance) / (a.tried[i] + priorWeight)
		survival *= chance
		expected += survival
		priorWeight = 6
	}
	return expected
}
