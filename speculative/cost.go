package speculative

import (
	"math"
	"slices"
)

// costModel learns what rounds cost at one batch size.
//
// The machine's speed drifts with the context and with other work, so a pass is
// modelled as level × shape[proposals]. Every pass updates the level, and only the
// first two after a change of width update the shape, so an idle width stays comparable.
type costModel struct {
	sequences      int // that draft
	level          median
	firstLevel     float64 // as of its first full set of samples
	drifted        int     // passes in a row with the level far from that
	shape          [maxAdaptiveDepth + 1]median
	width, repeats int // of the latest passes
	// passes counts them all, and lastRun holds that count as of each width's latest.
	passes  int
	lastRun [maxAdaptiveDepth + 1]int

	// In plain steps: one proposal, and one token of the draft's catching up.
	proposal, catchUp median
	// anyCatchUp is that token in seconds, for one sequence of a batch of any size.
	anyCatchUp *median
	// These are fading sums, over rounds, of a sequence's tokens and of plain steps.
	tokens, steps float64
	// savings is credit that waits for this batch size to return.
	savings float64
}

func (m *costModel) knowsPlain() bool { return m.shape[0].count > 0 }

// plainIsDue reports whether to time a plain pass again, since the other widths drift away from it
// together. The less that drafting gains, the more that matters, and the less a plain round forgoes.
func (m *costModel) plainIsDue() bool {
	const leastWait, waitPerStepForgone = 6, 200
	wait := leastWait + waitPerStepForgone*(1-1/m.speed())
	// A batch's whole gain may be the illusion of one interrupted pass, so the first samples come soon.
	if m.sequences > 1 {
		wait = min(wait, math.Exp2(float64(m.shape[0].count)))
	}
	return float64(m.passes-m.lastRun[0]) >= wait
}

// measured reports whether a width's figure is still trusted. One that seems dear is not run, so
// an interrupted pass would otherwise bar it for good. Each sample doubles the wait.
func (m *costModel) measured(depth int) bool {
	const firstWait, mostDoublings = 32, 6
	samples := m.shape[depth].count
	return samples > 0 && (depth == 0 || m.passes-m.lastRun[depth] < firstWait<<min(samples-1, mostDoublings))
}

// measuredBelow returns the widest measured pass that is narrower than depth, or 0.
func (m *costModel) measuredBelow(depth int) int {
	for below := depth - 1; below > 0; below-- {
		if m.measured(below) {
			return below
		}
	}
	return 0
}

// deepestToTry keeps guesses near what has been measured.
func (m *costModel) deepestToTry() int {
	return min(m.measuredBelow(maxAdaptiveDepth+1)+3, maxAdaptiveDepth)
}

// pass returns the cost in plain steps of verifying depth tokens.
func (m *costModel) pass(depth int) float64 { return m.shapeAt(depth) / m.shapeAt(0) }

// meanPass is pass for a batch whose proposals have that mean length.
func (m *costModel) meanPass(mean float64) float64 {
	below, above := m.pass(int(mean)), m.pass(int(math.Ceil(mean)))
	return below + (above-below)*(mean-math.Floor(mean))
}

// shapeAt corrects slow outliers by the rule that a wider pass is never cheaper.
func (m *costModel) shapeAt(depth int) float64 {
	shape := m.shape[depth].value
	if !m.measured(depth) {
		shape = m.guess(depth)
	}
	for _, wider := range m.shape[depth+1:] {
		if wider.count > 0 {
			shape = min(shape, wider.value)
		}
	}
	return shape
}

// guess returns a shape for a width that is not measured, from the slope of the
// nearest that were. It is hopeful, so that the width gets tried.
func (m *costModel) guess(depth int) float64 {
	const hope, leastPerRow = 0.7, 0.03
	below := m.measuredBelow(depth)
	other := m.measuredBelow(below)
	for above := maxAdaptiveDepth; above > depth; above-- {
		if m.measured(above) {
			other = above
		}
	}
	growth := leastPerRow * float64(m.sequences) * m.shape[0].value
	if other != below {
		growth = max(growth, hope*(m.shape[other].value-m.shape[below].value)/float64(other-below))
	}
	return m.shape[below].value + growth*float64(depth-below)
}

// saturated reports whether a batch's rows, when last timed, were so dear that even a draft that is always
// right would not be chosen. Trying the real one teaches nothing then, and cheaper rows would show in plain passes.
func (m *costModel) saturated() bool {
	timed := false
	for depth := 1; depth <= maxAdaptiveDepth && m.sequences > 1; depth++ {
		if m.shape[depth].count == 0 {
			continue
		}
		rows, extra := float64(depth), m.shape[depth].value/m.shapeAt(0)-1
		if (1+rows)/(1+extra+rows*m.proposal.value) > 1+batchMargin*extra/rows {
			return false
		}
		timed = true
	}
	return timed
}

// recordPass books a batch of uneven proposals as if each had the mean, rounded up.
func (m *costModel) recordPass(mean, seconds float64) {
	seconds = max(seconds, 1e-9) // a coarse clock may not have moved
	depth := int(math.Ceil(mean))
	if m.knowsPlain() {
		seconds *= m.pass(depth) / m.meanPass(mean)
	}
	if m.level.count == 0 {
		m.level.add(seconds)
	}
	m.passes++
	m.lastRun[depth] = m.passes
	if m.repeats++; depth != m.width {
		m.width, m.repeats = depth, 1
	}
	if m.repeats <= 2 {
		m.shape[depth].add(seconds / m.level.value)
	}
	m.level.add(seconds / m.shape[depth].value)
	if m.watchDrift() {
		*m = costModel{sequences: m.sequences, anyCatchUp: m.anyCatchUp}
	}
}

// watchDrift reports whether to measure all anew, since a change in the cost of a row passes for one
// of the level. A fall counts only where no trials would show it. A batch sits out a short slow
// spell, since figures taken across the spell's end would mislead it.
func (m *costModel) watchDrift() bool {
	const mostDrift, longestSpell = 1.45, 12
	if m.level.count <= len(m.level.latest) {
		m.firstLevel = m.level.value
	}
	if drift := m.level.value / m.firstLevel; drift > mostDrift || drift < 1/mostDrift && m.saturated() {
		m.drifted++
		return m.sequences == 1 || m.drifted >= longestSpell
	}
	m.drifted = 0
	return false
}

func (m *costModel) stepSeconds() float64 { return m.level.value * m.shapeAt(0) }

func (m *costModel) recordDraft(budget, lag int, seconds float64) {
	steps := seconds / m.stepSeconds()
	// Catching up only adds time, so such a round can still lower the cost of a proposal.
	if each := steps / float64(budget); lag <= 1 || m.proposal.count == 0 || each < m.proposal.value {
		m.proposal.add(each)
	} else if lag >= probeInterval {
		token := max(steps-float64(budget)*m.proposal.value, 0) / float64(lag)
		m.catchUp.add(token)
		m.anyCatchUp.add(token * m.stepSeconds() / float64(m.sequences))
	}
}

func (m *costModel) recordYield(tokens, steps float64) {
	const kept = 0.98
	m.tokens, m.steps = kept*m.tokens+tokens, kept*m.steps+steps
}

// speed is a sequence's tokens in the time of a plain step. Plain decoding can always be had.
func (m *costModel) speed() float64 { return max(m.tokens/max(m.steps, 1), 1) }

// catchUpCost discounts a lone sample: were it an outlier, it could prevent a second.
func (m *costModel) catchUpCost() float64 {
	switch m.catchUp.count {
	case 0:
		return m.anyCatchUp.value * float64(m.sequences) / m.stepSeconds()
	case 1:
		return m.catchUp.value / 2
	}
	return m.catchUp.value
}

// A median is that of the latest samples. Of two middle ones it is the lower,
// since an interruption only ever adds time.
type median struct {
	value  float64
	count  int
	latest [7]float64
}

func (m *median) add(sample float64) {
	m.latest[m.count%len(m.latest)] = sample
	m.count++
	all := m.latest
	sorted := all[:min(m.count, len(all))]
	slices.Sort(sorted)
	m.value = sorted[(len(sorted)-1)/2]
}
