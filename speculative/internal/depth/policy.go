package depth

// A Batch counts the generations that can have proposals, and those that cannot.
type Batch struct{ Drafting, Plain int }

func (b Batch) sequences() int { return b.Drafting + b.Plain }

// share is the part of the sequences that draft.
func (b Batch) share() float64 { return float64(b.Drafting) / float64(b.sequences()) }

// A Load describes a round before it runs. At least one of its generations can have proposals.
type Load struct {
	Batch
	// Backlog is the most tokens that the draft must catch up on, in a generation whose prompt it has run.
	Backlog int
}

// A Plan is what each generation's query gets.
type Plan struct {
	Budget int
	// Rows and Step are prices in tokens, for a draft that takes them: Rows[i] for verifying
	// i+1 proposals, and Step for running the draft once more.
	Rows []float64
	Step float64
	// Gate keeps the budget from a generation whose prompt is not worth running.
	Gate Gate
	// Speed is what the draft is expected to give, over plain decoding.
	Speed float64
}

// An Outcome is what came of one query. Depth is the length of the proposal's longest path.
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
	// Timed is set unless a prompt, a fault or the end of an output had a part in the times.
	Timed bool
}

// A Policy chooses the budget with the most expected tokens in a given time. It takes each pass to cost one
// standard deviation less than its estimate, so that uncertain widths get measured.
//
// Its credit bounds the loss when the estimates are wrong. Credit is the time saved against plain
// decoding, plus trialShare of all time, and a round may risk only what there is of it. It starts at one plain step.
type Policy struct {
	priced     bool
	acceptance acceptance
	prompts    prompts
	costs      map[Batch]*costs
	batch      Batch // of the latest round
	credit     float64
	// saved is the least credit with which the next text starts, even if this text uses up all of its own.
	saved float64
	// tried is set once the draft has run, and admitted from a new generation until it runs again.
	tried, admitted bool
}

// New returns a policy that knows nothing yet. With priced, the draft sizes its own proposals by the plan's prices.
func New(priced bool) *Policy { return &Policy{priced: priced, costs: map[Batch]*costs{}, credit: 1} }

// Admit notes a new generation, whose text may suit the draft better or worse than the last.
func (p *Policy) Admit() {
	p.acceptance.newText()
	p.admitted, p.credit, p.saved = true, max(p.credit, p.saved), 0
}

// resize returns the costs of a batch. A new size starts from the draft's costs at the last one.
// Credit beyond the first step shrinks as the batch grows, since a step then stands for more work.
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

// An option is what to expect of a budget: a sequence's tokens, their number if every proposal
// is right, and the round's likeliest and optimistic costs.
type option struct{ tokens, ifRight, cost, lowCost float64 }

func (o option) speed() float64     { return o.tokens / o.cost }
func (o option) highSpeed() float64 { return o.tokens / o.lowCost }

// options returns one for each budget, and the two budgets from 1 on that are fastest: by the likeliest costs, and
// by the optimistic ones. Speed has one peak, so the second is at most one more than the first.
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

// Choose plans the next round.
func (p *Policy) Choose(l Load) Plan {
	c := p.resize(l.Batch)
	if !c.hasBaseline(l.Batch) {
		return Plan{}
	}
	options, likeliest, best := p.options(c, l.Batch)
	// The first proposal may risk all the credit and the others half, so that one miss does not stop a good draft.
	// Where a row costs more than the draft's pass, as on a mixture, a priced draft risks only that pass, since
	// it proposes just what it has found to be worth a row. It also often proposes nothing, which times a plain pass.
	risk, choosy := options[1].lowCost-1, p.priced && c.rowsDominate()
	if choosy {
		risk = min(risk, c.drafting(1))
	}
	limit, spare := 0, p.credit-backlogCharge(c, l)-risk
	for limit < min(c.widest+reach, Max) && 2*(options[limit+1].cost-options[1].cost) <= spare {
		limit++
	}
	// Credit is reckoned against plain passes, so they are timed again as often as trialShare pays for.
	speed := max(options[min(likeliest, limit)].speed(), 1)
	if c.wantsPlainPass(speed) && (!choosy || c.wantsPlainPass(1+noise)) {
		return Plan{}
	}
	// A draft that seems to lose is still tried, unless it would gain nothing measurable by being right.
	o := options[best]
	if choosy { // which may have proposed nothing lately, and yet have much to propose now
		o.ifRight = max(o.ifRight, o.lowCost*(1+l.share())/(c.pass(1)+c.drafting(1)))
	}
	if limit == 0 || o.highSpeed() <= 1 && o.ifRight <= (1+noise)*o.lowCost {
		// Only a trial corrects the draft's own cost. Where that is the main obstacle, a new text gets one for a step of credit.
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

// prices turns costs into the tokens that their time would yield at the given speed.
func prices(c *costs, b Batch, budget int, speed float64) Plan {
	worth := speed / b.share() // those that draft must make up for the time that the others lose
	plan, low, perRow := Plan{Budget: budget, Step: worth * c.step()}, c.curve(1), 0.0
	for width := 1; width <= budget; width++ {
		extra := max(low[width]-1, 0)
		// In a batch, one long proposal does not make the pass that wide, so it earns no discount.
		if perRow = max(perRow, extra/float64(width)); b.Drafting > 1 {
			extra = perRow * float64(width)
		}
		plan.Rows = append(plan.Rows, worth*extra)
	}
	return plan
}

// backlogCharge is what catching up costs beyond catchUpShare. A batch divides that share, since it has less to gain.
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
	// A prompt hides what the draft's steps took, and the gate has allowed for the whole of that time.
	if budget > 0 && r.Deferred == 0 {
		c.recordDraft(steps, r.Backlog, r.DraftSeconds)
		p.admitted = false
		// One sequence's part of the first trial is free, so that a cold start or one miss does not stop a draft.
		if spent += c.drafting(float64(steps)) + backlogCharge(c, r.Load); !p.tried {
			spent, p.tried = spent-spent/float64(r.sequences()), true
		}
	}
	if p.priced && c.rowsDominate() {
		p.saved = min(p.saved+savedShare, maxSaved)
	}
	p.credit = min(max(p.credit+trialShare+float64(accepted)/float64(r.sequences())-spent, 0), maxCredit)
}
