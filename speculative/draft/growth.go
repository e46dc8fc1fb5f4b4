package draft

import (
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

// A growth is a proposal in the making: a chain of the whole budget or, with prices, a tree.
type growth struct {
	query    speculative.Query
	proposal *speculative.Proposal
	tree     *tree
	// The draft's next pass runs these tokens, and has an output for each. Token i follows output from[i] of the last pass,
	// and so row parents[i] among all that have run after the text. The first pass runs only text, and has one output.
	tokens, from, parents []int
	ran                   int // rows before this pass's
}

// startTree must come first. It does nothing for a query without prices. Only a draft that takes trees may be given branches.
func (g *growth) startTree(m *memory, c *calibration, branches bool) {
	if prices := g.query.Prices; prices != nil && len(prices.Rows) >= g.query.Budget {
		g.tree = newTree(g.query, m, c, branches)
	}
}

func (g *growth) outputs() int { return max(len(g.tokens), 1) }

// rule is for the one guess of a chain, if that can be made where the logits lie.
func (g *growth) rule() (rule speculative.PickRule, ok bool) {
	if g.tree != nil {
		return rule, false
	}
	return g.query.Sampler.Rule(g.proposal.Tokens)
}

func (g *growth) add(token int, probabilities []float64) {
	p := g.proposal
	p.Tokens, p.Probabilities = append(p.Tokens, token), append(p.Probabilities, probabilities)
}

// draw takes the logits of one of the pass's outputs.
func (g *growth) draw(output int, logits []float32, ids []int) error {
	if g.tree != nil {
		return g.tree.step(g.tree.beam[output], logits, ids)
	}
	token, probabilities, err := g.query.Sampler.Draw(logits, ids, g.proposal.Tokens)
	g.add(token, probabilities)
	return err
}

// finish completes the proposal and returns true, or else sets up the draft's next pass.
func (g *growth) finish() bool {
	chain, last := g.proposal.Tokens, g.ran
	if g.proposal.Err != nil || g.tree == nil && len(chain) >= g.query.Budget {
		return true
	}
	if g.tokens == nil {
		last = speculative.Root
	}
	g.ran, g.tokens, g.from, g.parents = g.ran+len(g.tokens), nil, nil, nil
	follow := func(path []int, output int) {
		if len(path) > 0 {
			g.tokens, g.from, g.parents = append(g.tokens, path[len(path)-1]), append(g.from, output), append(g.parents, last+output)
		}
	}
	if g.tree == nil {
		follow(chain, 0)
		return false
	}
	previous := g.tree.beam
	if !g.tree.chooseBeam() {
		g.tree.propose(g.proposal)
		return true
	}
	for _, n := range g.tree.beam {
		follow(n.path, slices.Index(previous, n.parent))
	}
	return false
}
