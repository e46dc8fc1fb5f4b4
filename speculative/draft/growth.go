package draft

import "github.com/eaglet/eaglet/speculative"

// A growth is a proposal in the making: a chain of the whole budget or, with prices, a tree.
type growth struct {
	query    speculative.Query
	proposal *speculative.Proposal
	tree     *tree
}

// startTree must come first. It does nothing for a query without prices.
func (g *growth) startTree(m *memory, c *calibration) {
	if prices := g.query.Prices; prices != nil && len(prices.Rows) >= g.query.Budget {
		g.tree = newTree(g.query, m, c)
	}
}

// path returns the tokens that the draft's next guess follows.
func (g *growth) path() []int {
	if g.tree != nil {
		return g.tree.path
	}
	return g.proposal.Tokens
}

// rule is for a guess that can be made where the logits lie.
func (g *growth) rule() (rule speculative.PickRule, ok bool) {
	if g.tree != nil {
		return rule, false
	}
	return g.query.Sampler.Rule(g.path())
}

func (g *growth) add(token int, probabilities []float64) {
	p := g.proposal
	p.Tokens, p.Probabilities = append(p.Tokens, token), append(p.Probabilities, probabilities)
}

func (g *growth) draw(logits []float32, ids []int) error {
	if g.tree != nil {
		return g.tree.step(logits, ids)
	}
	token, probabilities, err := g.query.Sampler.Draw(logits, ids, g.path())
	g.add(token, probabilities)
	return err
}

// finish completes the proposal and returns true, unless the draft is to run again.
func (g *growth) finish() bool {
	switch {
	case g.proposal.Err != nil:
	case g.tree == nil:
		return len(g.proposal.Tokens) >= g.query.Budget
	case g.tree.wantsStep():
		return false
	default:
		g.tree.propose(g.proposal)
	}
	return true
}
