package depth

import (
	"math"
	"slices"
)

// costs estimates the time of rounds at one batch size. A pass's width is the mean number of proposed tokens for each
// sequence that drafts.
type costs struct {
	// target holds the logarithm of a pass's seconds at each knot. All widths depend on the machine's speed, and
	// similar widths have similar costs, so timing one width also corrects the others.
	target filter
	// size is the logarithm of each knot's rows over those of a plain pass.
	size vector
	// draft holds, in plain steps, the draft's fixed cost, that of a step, and a correction to that of catching up.
	draft filter
	// row is the share of a step that the draft is expected to need for each token of backlog.
	row float64

	// passes counts those that were timed, sincePlain those since the last without proposals, and widest is the largest width.
	passes, sincePlain, widest int
}

func newCosts(b Batch) *costs {
	c := &costs{widest: 1}
	for i, width := range knots {
		rows := float64(b.sequences()) + width*float64(b.Drafting)
		c.size[i], c.target.mean[i] = math.Log(rows/float64(b.sequences())), math.Log(1+rowCost*(rows-1))
	}
	for i, u := range c.size {
		for j, v := range c.size {
			// The terms are for the machine's speed, the curve's slope, and its bends.
			c.target.prior[i][j] = 1 + rowCost*rowCost*(u*v+min(u, v))
		}
	}
	c.draft.prior[0][0], c.draft.prior[1][1], c.draft.prior[2][2] = 1, rowCost*rowCost, rowCost*rowCost
	c.draft.mean[1] = stepCost
	c.target.covariance, c.draft.covariance, c.row = c.target.prior, c.draft.prior, c.pass(1)-1
	return c
}

// knotOf returns the first knot that is at least width. The width lies the fraction part of the way from that knot
// back to the previous one.
func knotOf(width float64) (knot int, part float64) {
	if knot, _ = slices.BinarySearch(knots[:], width); knot > 0 {
		part = (knots[knot] - width) / (knots[knot] - knots[knot-1])
	}
	return knot, part
}

// at interpolates between knots.
func (v *vector) at(knot int, part float64) float64 { return (1-part)*v[knot] + part*v[max(knot-1, 0)] }

// atWidth returns the weights that interpolate between the knots at a width.
func atWidth(width float64) (weights vector) {
	knot, part := knotOf(width)
	weights[max(knot-1, 0)] = part
	weights[knot] = 1 - part
	return weights
}

// hasBaseline reports whether enough plain passes have been timed. A batch has less to gain from drafting, so it
// needs two: a single interrupted pass could make a loss look like a gain.
func (c *costs) hasBaseline(b Batch) bool { return c.passes >= min(b.sequences(), 2) }

// wantsPlainPass reports whether it is time to measure a plain pass again. That is so once trialShare of the rounds
// since the last one covers the time lost by not drafting at the given speed-up.
func (c *costs) wantsPlainPass(speed float64) bool {
	return float64(c.sincePlain)*trialShare > 1-1/speed
}

func (c *costs) recordPass(width, seconds float64) {
	value := math.Log(max(seconds, 1e-9)) // a coarse clock may not have moved
	if c.passes++; c.passes == 1 {
		level := value - c.target.mean[0]
		for i := range c.target.mean {
			c.target.mean[i] += level
		}
	}
	if c.sincePlain++; width == 0 {
		c.sincePlain = 0
	}
	c.widest = max(c.widest, int(math.Ceil(width)))
	c.target.observe(atWidth(width), value, noise)
	// A pass of n rows cannot cost more than n separate passes, even if interrupted timings suggest so.
	for i, size := range c.size {
		c.target.mean[i] = min(c.target.mean[i], c.target.mean[0]+size)
	}
}

func (c *costs) recordDraft(steps, backlog int, seconds float64) {
	cost, catchingUp := seconds/math.Exp(c.target.mean[0]), c.row*float64(backlog)
	c.draft.observe(vector{1, float64(steps) + catchingUp, catchingUp}, cost, noise*(cost+rowCost))
}

// pass returns the likeliest cost of a pass, in plain steps.
func (c *costs) pass(width float64) float64 {
	weights := atWidth(width)
	return max(math.Exp(c.target.mean.dot(&weights)-c.target.mean[0]), 1)
}

// curve returns the cost of a pass at each knot, minus the given number of standard deviations. The costs never fall
// as the width grows.
func (c *costs) curve(deviations float64) (curve vector) {
	least := 0.0
	for width, mean := range c.target.mean {
		least = max(least, math.Exp(mean-c.target.mean[0]-deviations*math.Sqrt(c.target.covariance[width][width])))
		curve[width] = least
	}
	return curve
}

func (c *costs) step() float64 { return max(c.draft.mean[1], 0) }

func (c *costs) drafting(steps float64) float64 { return max(c.draft.mean[0]+steps*c.draft.mean[1], 0) }

// rowsDominate reports whether verifying a proposal costs more than making it.
func (c *costs) rowsDominate() bool { return c.drafting(1) < c.pass(1)-1 }

// catchUp returns the cost of a token of backlog.
func (c *costs) catchUp() float64 { return c.row * (c.draft.mean[1] + c.draft.mean[2]) }
