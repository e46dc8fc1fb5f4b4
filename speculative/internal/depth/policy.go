package depth

// A Batch counts the generations that can have proposals, and those that cannot.
type Batch struct{ Drafting, Plain int }

func (b Batch) sequences() int { return b.Drafting + b.Plain }

// share is the fraction of the sequences that draft.
func (b Batch) share() float64 { return float64(b.Drafting) / float64(b.sequences()) }

// A Load describes a round before it runs. At least one of its generations can have proposals.
type Load struct {
	Batch
	// Backlog is the most tokens that the draft must catch up on in any generation whose prompt it has already run.
	Backlog int
}

// A Plan gives the budget and the costs for each of a round's queries.
type Plan struct {
	Budget int
	// Rows and Step become speculative.Prices, for a draft that sizes its own proposals. Rows[i] is the cost of
	// verifying i+1 tokens, and Step that of one more pass of the draft. Both are in tokens.
	Rows []float64
	Step float64
	// Gate excludes generations whose prompts are not worth running through the draft.
	Gate Gate
	// Speed is the draft's expected speed-up over plain decoding.
	Speed float64
}

// An Outcome is the result of one query. Depth is the length of the proposal's longest path.
type Outcome struct{ Budget, Steps, Proposed, Depth, Accepted int }

// A Round describes a round after it ran.
type Round struct {
	Load
	Outcomes                  []Outcome
	DraftSeconds, PassSeconds float64
	// Copied counts the tokens that were proposed by copying a text, and CopiesAccepted those of them that were accepted.
	Copied, CopiesAccepted int
	// Deferred counts the tokens that a lazy draft had put off, and ran in this round.
	Deferred int
	// Timed is set if the times can be learned from. A prompt, a fault or the end of an output makes them unusable.
	Timed bool
}

// A Policy chooses the budget with the most expected tokens a second. It assumes that each pass costs one standard
// deviation less than its estimate, so that uncertain widths get measured.
//
// A credit limits the loss if the estimates are wrong. The credit starts at one plain step. It grows by the time
// saved over plain decoding, and by trialShare of all time. A round may risk losing no more than the credit. A draft
// that slows decoding down therefore goes idle, and is retried whenever the credit covers one proposal.
type Policy struct {
	priced     bool
	acceptance acceptance
	prompts    prompts
	costs      map[Batch]*costs
	batch      Batch // of the latest round
	credit     float64
	// saved is the minimum credit for the next generation, even if the current one uses up its own.
	saved float64
	// tried is set once the draft has run. admitted is set from the start of a generation until the draft next runs.
	tried, admitted bool
}

// New returns a policy without any measurements. Set priced if the draft sizes its own proposals from [Plan.Rows] and
// [Plan.Step].
func New(priced bool) *Policy { return &Policy{priced: priced, costs: map[Batch]*costs{}, credit: 1} }

// Admit notes a new generation, whose text may suit the draft better or worse than the last.
func (p *Policy) Admit() {
	p.acceptance.newText()
	p.admitted, p.credit, p.saved = true, max(p.credit, p.saved), 0
}

// resize returns the costs for a batch. A new batch size starts from the draft's costs at the previous size. Credit
// above one step shrinks as the batch grows, since a step then represents more work.
func (p *Policy) resize(b Batch) *costs {
	if p.costs[b] == nil {
		p.costs[b] = newCosts(b)
		if last := p.costs[p.batch]; last != nil {
			p.costs[b].draft.mean, p.costs[b].row = last.draft.mean, max(last.row, p.costs[b].row)
		}
	}
	p.credit = min(p.credit, max(p.credit*float64(p.batch.sequences())/float64(b.sequences()), 1))
	p.batch = b
	return p.costs[b]
}

// An option is the forecast for one budget. It has a sequence's expected tokens, its tokens if every proposal is
// accepted, and the round's likeliest and optimistic costs.
type option struct{ tokens, ifRight, cost, lowCost float64 }

func (o option) speed() float64     { return o.tokens / o.cost }
func (o option) highSpeed() float64 { return o.tokens / o.lowCost }

// options returns an option for each budget. It also returns the fastest budget above 0 by the likeliest costs, and
// the fastest by the optimistic costs. Speed has a single peak, so the second is limited to one more than the first.
func (p *Policy) options(c *costs, b Batch) (options [Max + 1]option, likeliest, best int) {
	likely, low := c.curve(0), c.curve(1)
	o, steps := option{1, 1, 1, low[0]}, 0.0
	options[0], likeliest, best = option{1, 1, 1, 1}, 1, 1
	for i, f := range p.acceptance.forecast() {
		o.tokens, o.ifRight, steps = o.tokens+b.share()*f.accepted, o.ifRight+b.share()*f.proposed, steps+f.step
		o.cost, o.lowCost = o.cost+f.proposed*(likely[i+1]-likely[i]), o.lowCost+f.proposed*(low[i+1]-low[i])
		options[i+1] = option{o.tokens, o.ifRight, o.cost + c.drafting(steps), (o.lowCost + c.drafting(steps)) / low[0]}
		if options[i+1].speed() > options[likeliest].speed() {
			likeliest = i + 1
		}
	}
	for budget := 2; budget <= min(likeliest+1, Max); budget++ {
		if options[budget].highSpeed() > options[best].highSpeed() {
			best = budget
		}
	}
	return options, likeliest, best
}

// isSelective reports whether the draft sizes its own proposals, and a row costs more than the draft's pass, as in
// a mixture of experts. Such a draft runs often but proposes only its likeliest guesses.
func (p *Policy) isSelective(c *costs) bool { return p.priced && c.rowsDominate() }

// Choose plans the next round.
func (p *Policy) Choose(l Load) Plan {
	c := p.resize(l.Batch)
	if !c.hasBaseline(l.Batch) {
		return Plan{}
	}
	options, likeliest, best := p.options(c, l.Batch)
	// The first proposed token may risk all the credit, and further ones only half, so that one miss does not stop a
	// good draft. A selective draft risks only its own pass, since it proposes only tokens that it expects to repay
	// their rows.
	risk, selective := options[1].lowCost-1, p.isSelective(c)
	if selective {
		risk = min(risk, c.drafting(1))
	}
	limit, spare := 0, p.credit-backlogCharge(c, l)-risk
	for limit < min(c.widest+reach, Max) && 2*(options[limit+1].cost-options[1].cost) <= spare {
		limit++
	}
	// Credit is measured against plain passes, so those are timed again as often as trialShare allows. A selective
	// draft is exempt for a while, because it often proposes nothing, which times a plain pass anyway.
	speed := max(options[min(likeliest, limit)].speed(), 1)
	if c.wantsPlainPass(speed) && (!selective || c.wantsPlainPass(1+noise)) {
		return Plan{}
	}
	// A draft that seems to slow decoding down is still tried, unless even correct guesses would gain nothing
	// measurable.
	o := options[best]
	if selective { // it may have proposed nothing lately, and still have good guesses now
		o.ifRight = max(o.ifRight, o.lowCost*(1+l.share())/(c.pass(1)+c.drafting(1)))
	}
	if limit == 0 || o.highSpeed() <= 1 && o.ifRight <= (1+noise)*o.lowCost {
		// Only a trial can correct the estimate of the draft's own cost. If that cost is the main obstacle, a new
		// generation gets one trial, provided that there is a step of credit.
		if !p.admitted || c.rowsDominate() || p.credit-backlogCharge(c, l) < 1 {
			return Plan{}
		}
		limit = 1
	}
	plan := Plan{Budget: min(best, limit)}
	if p.priced {
		plan = prices(c, l.Batch, limit, speed)
	}
	plan.Gate, plan.Speed = p.prompts.gate(c, l.Batch, options[best].highSpeed()), speed
	return plan
}

// prices converts costs from time to tokens, at the given speed.
func prices(c *costs, b Batch, budget int, speed float64) Plan {
	worth := speed / b.share() // those that draft must make up for the time that the others lose
	plan, low, perRow := Plan{Budget: budget, Step: worth * c.step()}, c.curve(1), 0.0
	for width := 1; width <= budget; width++ {
		extra := max(low[width]-1, 0)
		// In a batch, one long proposal does not make the mean width that large. So it does not get the lower cost
		// for each row that a wide pass has.
		if perRow = max(perRow, extra/float64(width)); b.Drafting > 1 {
			extra = perRow * float64(width)
		}
		plan.Rows = append(plan.Rows, worth*extra)
	}
	return plan
}

// backlogCharge is the part of the cost of catching up that exceeds catchUpShare. That allowance is divided by the
// batch size, since a batch has less to gain.
func backlogCharge(c *costs, l Load) float64 {
	return float64(l.Backlog) * max(c.catchUp()-catchUpShare/float64(l.sequences()), 0)
}

// Record learns from a round. It charges the estimated costs, so that an interrupted round does not use up the credit.
func (p *Policy) Record(r Round) {
	budget, steps, proposed, accepted := 0, 0, r.Copied, r.CopiesAccepted
	for _, o := range r.Outcomes {
		p.acceptance.record(o)
		budget, steps, proposed, accepted = max(budget, o.Budget), max(steps, o.Steps), proposed+o.Proposed, accepted+o.Accepted
	}
	p.acceptance.steps.add(steps, budget)
	if p.prompts.record(r); !r.Timed {
		return
	}
	c, width := p.resize(r.Batch), float64(proposed)/float64(r.Drafting)
	c.recordPass(width, r.PassSeconds)
	spent := c.pass(width) - 1
	// If the draft ran a prompt, the time of its steps is unknown. The gate has already accounted for that round.
	if budget > 0 && r.Deferred == 0 {
		c.recordDraft(steps, r.Backlog, r.DraftSeconds)
		p.admitted = false
		// One sequence's part of the first trial is free, so that a cold start or one miss does not stop a draft.
		if spent += c.drafting(float64(steps)) + backlogCharge(c, r.Load); !p.tried {
			spent, p.tried = spent-spent/float64(r.sequences()), true
		}
	}
	if p.isSelective(c) {
		p.saved = min(p.saved+savedShare, maxSaved)
	}
	p.credit = min(max(p.credit+trialShare+float64(accepted)/float64(r.sequences())-spent, 0), maxCredit)
}
