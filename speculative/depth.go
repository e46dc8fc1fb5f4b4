package speculative

// Time below is counted in plain steps: the cost of a round without proposals.
const (
	maxAdaptiveDepth = 16
	// allowance is what a losing draft may waste in a round, on average, catching up
	// included. Catching up alone may take up to freeCatchUp a token and still leave
	// leastAllowance, since otherwise such a draft could never be tried again.
	allowance, leastAllowance, freeCatchUp = 0.0125, 0.003, 0.019
	// startingCredit lets a new generation try the draft; maxCredit limits how
	// long old gains can pay for new losses.
	startingCredit, maxCredit = 1.1, 8
	// Starting credit comes from a reserve that grows by this much in a round, or many short outputs would waste one each.
	reserveGrowth = 0.009
	// A detached draft is tried again at most every probeInterval rounds, and a
	// neighbour of the best depth every exploreInterval rounds.
	probeInterval, exploreInterval = 8, 12
	// exploreDiscount does that for a draft that weighs, so that a width that once seemed dear is tried again.
	exploreDiscount = 0.7
	// A batch drafts only for a gain of this share of its first rows' cost, which noise can make seem that much too low.
	batchMargin = 0.3
)

// depthControl picks the number of proposals that gives the most tokens a second.
//
// Estimates choose the depth, and a ledger bounds the harm when they are wrong:
// accepted tokens and a small allowance pay in, drafting and wider passes pay
// out, and a round may risk only what the ledger holds.
type depthControl struct {
	acceptance      acceptanceModel
	costs           map[batchSize]*costModel
	credit, reserve float64
	rounds          int
	batch           batchSize // of the latest round
	catchUp         median    // see [costModel.anyCatchUp]
	// weighs is set if the draft sizes its own proposals. The depth then only bounds them.
	weighs bool
}

// A batchSize counts the generations that can use the draft, and those that cannot.
type batchSize struct{ drafting, plain int }

func (b batchSize) sequences() int { return b.drafting + b.plain }

// A load describes a round before it runs.
type load struct {
	batch batchSize
	lag   int // the most tokens that the draft has to catch up on
	// prompts is set if the round also runs some.
	prompts bool
}

// A measurement describes a finished round.
type measurement struct {
	load
	attempts            []attempt
	steps               int     // the most that a draft that weighs took
	drafting, verifying float64 // seconds
	// typical is set unless a prompt, a fault or the end of an output had a part in the times.
	typical bool
}

// An attempt is one generation's query, with what came of it.
type attempt struct {
	budget int
	round  Stats
}

func newDepthControl() *depthControl {
	return &depthControl{costs: make(map[batchSize]*costModel), reserve: startingCredit}
}

// admit notes a new generation, whose text may suit the draft better or worse than the last.
// A whole batch pays for a trial, so each of its members brings only its share of the credit.
func (c *depthControl) admit() {
	grant := max(min(startingCredit/float64(max(c.batch.sequences(), 1)), startingCredit-c.credit, c.reserve), 0)
	c.credit, c.reserve = c.credit+grant, c.reserve-grant
	c.acceptance.doubt()
}

// resize keeps a small batch's gains from paying for the trials of a larger one, whose steps are dearer.
func (c *depthControl) resize(batch batchSize) {
	if batch.sequences() > c.batch.sequences() && c.credit > startingCredit {
		c.credit, c.costsAt(c.batch).savings = startingCredit, c.credit-startingCredit
	}
	costs := c.costsAt(batch)
	c.batch, c.credit, costs.savings = batch, min(c.credit+costs.savings, maxCredit), 0
}

func (c *depthControl) costsAt(batch batchSize) *costModel {
	if c.costs[batch] == nil {
		c.costs[batch] = &costModel{sequences: batch.drafting, anyCatchUp: &c.catchUp}
	}
	return c.costs[batch]
}

// choose returns the budget of the next round.
func (c *depthControl) choose(l load) int {
	c.resize(l.batch)
	costs := c.costsAt(l.batch)
	if !costs.knowsPlain() || costs.plainIsDue() {
		return 0
	}
	if l.lag >= probeInterval && l.lag < 2*probeInterval && costs.catchUp.count == 0 {
		return 1 // to learn what catching up costs while there is little of it
	}
	proposed, accepted := c.acceptance.survival()
	var extra [maxAdaptiveDepth + 1]float64 // a round's expected cost beyond a plain step
	best, bestSpeed, tokens, limit := 0, 1.0, 1.0, costs.deepestToTry()
	if l.batch.drafting > 1 {
		bestSpeed += batchMargin * (costs.pass(1) - 1)
	}
	for depth := 1; depth <= limit; depth++ {
		tokens += accepted[depth-1] * ratio(l.batch.drafting, l.batch.sequences())
		extra[depth] = extra[depth-1] + costs.proposal.value + proposed[depth-1]*(costs.pass(depth)-costs.pass(depth-1))
		if speed := tokens / (1 + extra[depth]); speed > bestSpeed {
			best, bestSpeed = depth, speed
		}
	}
	switch {
	case best == 0 && l.lag >= probeInterval && !costs.saturated():
		best = 1
	case best > 0 && c.weighs:
		best = limit
	case best > 0 && c.rounds%exploreInterval == 0:
		best = min(best-1+2*(c.rounds/exploreInterval%2), limit)
	}
	// Only a single proposal may stake all the credit, so that a few early misses do not detach a good draft.
	for best > 0 && float64(min(best, 2))*extra[best]+catchUpCharge(costs, l.lag) > c.credit {
		best--
	}
	return best
}

// prices returns nil unless the draft weighs.
func (c *depthControl) prices(batch batchSize, budget int) *Prices {
	if !c.weighs || budget == 0 {
		return nil
	}
	costs := c.costsAt(batch)
	// Those that draft must make up for the time that the others lose.
	worth := costs.speed() / ratio(batch.drafting, batch.sequences())
	if c.rounds%exploreInterval == 0 {
		worth *= exploreDiscount
	}
	prices := &Prices{Pass: worth * costs.proposal.value}
	for depth, perRow := 1, 0.0; depth <= budget; depth++ {
		extra := costs.pass(depth) - 1
		// In a batch, one long proposal does not make the pass that wide, so it earns no discount.
		if perRow = max(perRow, extra/float64(depth)); batch.drafting > 1 {
			extra = perRow * float64(depth)
		}
		prices.Rows = append(prices.Rows, worth*extra)
	}
	return prices
}

func (c *depthControl) record(m measurement) {
	c.rounds++
	c.resize(m.batch)
	c.reserve = min(c.reserve+reserveGrowth, startingCredit)
	var total Stats
	budget := 0
	for _, a := range m.attempts {
		c.acceptance.record(a.budget, a.round)
		total.Add(a.round)
		budget = max(budget, a.budget)
	}
	// Rounds in which a lookup found nothing must not wash out the few in which it did.
	if budget == 0 || total.Drafted > 0 {
		c.acceptance.age()
	}
	if !m.typical {
		return
	}
	costs := c.costsAt(m.batch)
	proposed := ratio(total.Drafted, m.batch.drafting)
	costs.recordPass(proposed, m.verifying)
	if !costs.knowsPlain() {
		return
	}
	spent := costs.meanPass(proposed) - 1
	if c.weighs {
		budget = m.steps
	}
	if budget > 0 {
		costs.recordDraft(budget, m.lag, m.drafting)
		spent += float64(budget)*costs.proposal.value + catchUpCharge(costs, m.lag)
	}
	accepted := ratio(total.Accepted, m.batch.sequences())
	costs.recordYield(1+accepted, 1+spent)
	earned := max(allowance-costs.catchUpCost(), leastAllowance) + accepted
	// Debts are forgiven, or one slow round would detach a good draft for long.
	c.credit = min(max(c.credit+earned-spent, 0), maxCredit)
}

// catchUpCharge gives a saturated batch, which has little to hope for, no more than the allowance covers.
func catchUpCharge(costs *costModel, lag int) float64 {
	free := freeCatchUp
	if costs.saturated() {
		free = allowance - leastAllowance
	}
	return float64(lag) * max(costs.catchUpCost()-free, 0)
}
