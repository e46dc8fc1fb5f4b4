package speculative

import "math"

// costModel learns what rounds cost at one batch size.
//
// The machine's speed drifts with the context and with other work, so a pass is
// modelled as level × shape[proposals]. Repeating a width updates the level, and
// changing it updates the shape; a width that was not used lately stays comparable.
type costModel struct {
	level    float64
	shape    [maxAdaptiveDepth + 1]float64
	samples  [maxAdaptiveDepth + 1]int
	previous int

	// In plain steps: one proposal, and one token of the draft's catching up.
	proposal, catchUp average
}

func (m *costModel) knowsPlain() bool { return m.samples[0] > 0 }

// deepestToTry keeps guesses near what has been measured.
func (m *costModel) deepestToTry() int {
	deepest := maxAdaptiveDepth
	for m.samples[deepest] == 0 {
		deepest--
	}
	return min(deepest+3, maxAdaptiveDepth)
}

// round returns the cost in plain steps of drafting and verifying depth tokens.
func (m *costModel) round(depth, lag int) float64 {
	catchUp := m.catchUp.value
	if m.catchUp.samples == 0 {
		catchUp = m.proposal.value / 8
	}
	return m.pass(depth) + float64(depth)*m.proposal.value + float64(lag)*catchUp
}

// pass returns the cost in plain steps of verifying depth tokens.
func (m *costModel) pass(depth int) float64 { return m.shapeAt(depth) / m.shapeAt(0) }

// shapeAt is hopeful about widths that were never measured, so that they get
// tried. A wider pass is never cheaper, which corrects slow outliers.
func (m *costModel) shapeAt(depth int) float64 {
	const hopedGrowth = 0.03
	below := depth
	for m.samples[below] == 0 {
		below--
	}
	shape := m.shape[below] * (1 + hopedGrowth*float64(depth-below))
	for wider := depth + 1; wider <= maxAdaptiveDepth; wider++ {
		if m.samples[wider] > 0 {
			shape = min(shape, m.shape[wider])
		}
	}
	return shape
}

func (m *costModel) recordPass(depth int, seconds float64) {
	seconds = max(seconds, 1e-9) // a coarse clock may not have moved
	if m.level == 0 {
		m.level = seconds
	}
	if m.samples[depth] == 0 {
		m.shape[depth] = seconds / m.level
	}
	surprise := seconds / (m.level * m.shape[depth])
	switch damped := min(surprise, 1.5); {
	case depth == m.previous:
		m.level *= math.Pow(damped, 0.4)
	case surprise < 1 && m.samples[depth] < 3:
		m.shape[depth] *= surprise // interruptions only ever add time
	default:
		m.shape[depth] *= math.Pow(damped, 0.25)
		m.level *= math.Pow(damped, 0.15)
	}
	m.samples[depth]++
	m.previous = depth
}

// recordDraft returns the time that the draft took, in plain steps.
func (m *costModel) recordDraft(budget, lag int, seconds float64) float64 {
	steps := seconds / (m.level * m.shapeAt(0))
	if lag <= 1 || m.proposal.samples == 0 {
		m.proposal.add(steps / float64(budget))
	} else if lag >= probeInterval {
		m.catchUp.add(max(steps-float64(budget)*m.proposal.value, 0) / float64(lag))
	}
	return steps
}

// An average follows its samples, falling faster than it rises.
type average struct {
	value   float64
	samples int
}

func (a *average) add(sample float64) {
	switch a.samples++; {
	case a.samples == 1:
		a.value = sample
	case sample < a.value:
		a.value += (sample - a.value) / 2
	default:
		a.value += (sample - a.value) / 6
	}
}
