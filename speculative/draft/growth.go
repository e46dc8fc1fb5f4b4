package draft

import (
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

// A growth is a proposal that is being built. It is a tree if the query has Prices, and otherwise a chain that fills
// the budget.
type growth struct {
	query    speculative.Query
	proposal *speculative.Proposal
	tree     *tree
	// skips is set if the draft can run several consecutive tokens in one pass, and so need not guess those that a
	// grammar expects.
	skips bool
	// These describe the draft's next pass. It runs tokens, and token i follows row parents[i], counted over all the
	// rows after the text. The last outputs tokens need logits, and output i follows output from[i] of the previous
	// pass. The first pass continues from the end of the text.
	tokens, parents, from []int
	outputs               int
	ran                   int // rows before this pass's
}

// startTree must be called first. It does nothing for a query without Prices. Set branches only if the draft can run
// trees.
func (g *growth) startTree(m *memory, c *calibration, branches bool) {
	if g.isPriced() {
		g.tree = newTree(g.query, m, c, branches, g.skips)
	}
}

func (g *growth) isPriced() bool {
	return g.query.Prices != nil && len(g.query.Prices.Rows) >= g.query.Budget
}

// rule returns the rule for a chain's next guess, if that guess can be chosen on the device.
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
	if g.proposal.Err != nil {
		return true
	}
	g.ran, g.tokens, g.parents = g.ran+len(g.tokens), nil, nil
	if g.tree == nil {
		return g.finishChain()
	}
	previous := g.tree.beam
	if !g.tree.chooseBeam() {
		g.tree.propose(g.proposal)
		return true
	}
	g.from, g.outputs = nil, len(g.tree.beam)
	for _, n := range g.tree.beam {
		g.place(n.parent)
		g.from = append(g.from, slices.Index(previous, n.parent))
	}
	for _, n := range g.tree.beam {
		g.place(n)
	}
	return false
}

func (g *growth) finishChain() bool {
	p := g.proposal
	if g.skips {
		for _, token := range g.query.Sampler.Expected(p.Tokens, g.query.Budget-len(p.Tokens)) {
			g.add(token, nil)
		}
	}
	g.tokens, g.parents, g.from, g.outputs = p.Tokens[g.ran:], speculative.Chain(g.ran-1, len(p.Tokens)-g.ran), []int{0}, 1
	return len(p.Tokens) >= g.query.Budget
}

// place adds a node to the next pass, after those of its ancestors that have not run.
func (g *growth) place(n *node) {
	if n.unplaced() > 0 {
		g.place(n.parent)
		n.placed, n.row = true, g.ran+len(g.tokens)
		g.tokens, g.parents = append(g.tokens, n.path[len(n.path)-1]), append(g.parents, n.parent.row)
	}
}
