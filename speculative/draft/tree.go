package draft

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/depth"
)

const (
	// siblings is the most guesses that the draft adds after one node. beamWidth is the most nodes that one pass of
	// the draft extends.
	siblings, beamWidth = 6, 4
	// rowShare is the assumed cost of extending one more node, as a share of the draft's pass.
	rowShare = 0.1
	// After a match of copyFrom tokens, the continuation is copied without running the draft, as long as such copies
	// are right at least copyChance of the time. That rate starts at copyPrior.
	copyFrom, copyChance, copyPrior = 12, 0.85, 0.9
	// After a node whose chance is at least expectedFrom, the tokens that a grammar expects are added without running
	// the draft. Their chance starts at expectedPrior.
	expectedFrom, expectedPrior = 0.1, 0.95
	// lookahead is the most future passes whose gains are judged together, since rows do not all cost the same.
	lookahead = 3
	// optimism raises the expected chance of a guess that is not yet made, since a poor guess can be dropped without
	// verifying it.
	optimism = 0.3
)

// A tree is a proposal that grows by beam search. A node's children are the draft's best guesses and the
// continuation, which is the token that followed the same tokens earlier in the text. The search stops when another
// pass of the draft is expected to cost more than it gains. The tree is then cut to the nodes whose chances most
// exceed their cost in [speculative.Prices].
type tree struct {
	query        speculative.Query
	memory       *memory
	calibration  *calibration
	continuation []int
	// beam holds the nodes that the draft's pass follows, and fresh their children.
	nodes, beam, fresh []*node
	steps, followed    int
	branches           bool // the draft can follow several nodes
	skips              bool // and a node whose parent it has not run
}

type node struct {
	parent *node
	path   []int // the tokens from the root to it
	// chance is the probability that the whole path is accepted. It is 0 from an end token on, since proposing one
	// gains nothing.
	chance float64
	// matched is the length of the match with the earlier text that ends at this node. It is 0 unless the whole path
	// copies the continuation.
	matched int
	// A node that is placed has a row in the draft's passes.
	placed bool
	row    int
	// confidence is set by a draft that says itself how likely its best guess after the node is.
	confidence *float64
}

// unplaced counts the rows that extending the node would take. The node may be nil.
func (n *node) unplaced() int {
	if n == nil || n.placed {
		return 0
	}
	return 1 + n.parent.unplaced()
}

// A memory is what one sequence keeps from tree to tree. The zero value is ready.
type memory struct {
	index *suffixIndex
	// start is the length of the text when the last tree began.
	start      int
	candidates []candidate
}

// A candidate is a guess that follows a path.
type candidate struct {
	after  []int
	token  int
	chance float64
	rate   *depth.Rate // learns whether it was right
}

// newTree first learns from the last one, whose outcome the query's text shows.
func newTree(query speculative.Query, m *memory, c *calibration, branches, skips bool) *tree {
	since := query.Tokens[min(m.start, len(query.Tokens)):]
	for _, g := range m.candidates {
		if length := len(g.after); length < len(since) && slices.Equal(g.after, since[:length]) {
			g.rate.Count(g.token == since[length])
		}
	}
	if m.index == nil || m.index.length() > len(query.Tokens) {
		m.index = newSuffixIndex()
	}
	m.index.update(query.Tokens)
	m.start, m.candidates = len(query.Tokens), m.candidates[:0]
	matched, end := m.index.longestMatch()
	root := &node{chance: 1, matched: matched, placed: true, row: speculative.Root}
	return &tree{query: query, memory: m, calibration: c, continuation: query.Tokens[end:], fresh: []*node{root}, branches: branches, skips: skips}
}

// lookup returns the token that the earlier text suggests after a node, or -1. It wraps around if the text is
// repeating itself.
func (t *tree) lookup(n *node) int {
	if n.matched == 0 {
		return -1
	}
	return t.continuation[len(n.path)%len(t.continuation)]
}

// chooseBeam picks the nodes for the draft's next pass, and reports whether that pass is likely to gain more than it
// costs. Within a long match, it finishes the tree by copying the earlier text instead.
func (t *tree) chooseBeam() bool {
	if t.takeExpected(); len(t.fresh) == 0 {
		return false
	}
	slices.SortStableFunc(t.fresh, byChance)
	lead, others := t.fresh[0], t.fresh[1:]
	if lead.matched >= copyFrom && t.calibration.copied(t.lookup(lead)).chance >= copyChance {
		for len(lead.path) < t.query.Budget {
			lead = t.extend(lead, []candidate{t.calibration.copied(t.lookup(lead))})[0]
		}
		return false
	}
	// The draft has room for no more rows than the target.
	room := t.query.Budget - t.followed - max(lead.unplaced(), 1)
	if room < 0 || len(lead.path) == t.query.Budget || lead.chance == 0 {
		return false
	}
	next := t.calibration.best.Acceptance()
	next += optimism * next * (1 - next)
	chances, price := t.chances(), t.query.Prices.Pass
	_, now := t.best(chances)
	chances = append(chances, lead.chance*next)
	_, then := t.best(chances)
	t.beam, t.fresh = []*node{lead}, nil
	for _, n := range others {
		if !t.branches || len(t.beam) == beamWidth || n.unplaced() > room {
			break
		}
		wider := append(slices.Clone(chances), n.chance*next)
		_, gain := t.best(wider)
		if gain-then <= rowShare*price {
			break
		}
		t.beam, chances, then, now, room = append(t.beam, n), wider, gain, now+rowShare*price, room-n.unplaced()
	}
	for steps, chance := 1.0, lead.chance*next; steps <= lookahead; steps++ {
		if _, then := t.best(chances); t.steps == 0 || then-steps*price > now {
			t.steps, t.followed = t.steps+1, t.query.Budget-room
			return true
		}
		chance *= next
		chances = append(chances, chance)
	}
	return false
}

// takeExpected extends the likely fresh nodes with the tokens that a grammar expects. If the draft cannot skip
// tokens, those branches end there.
func (t *tree) takeExpected() {
	var fresh []*node
	for _, n := range t.fresh {
		end := n
		if n.chance >= expectedFrom {
			for _, token := range t.query.Sampler.Expected(n.path, t.query.Budget-len(n.path)) {
				end = t.extend(end, []candidate{t.calibration.expectedToken(token)})[0]
			}
		}
		if end == n || t.skips {
			fresh = append(fresh, end)
		}
	}
	t.fresh = fresh
}

func byChance(a, b *node) int { return cmp.Compare(b.chance, a.chance) }

// step adds the draft's guesses after a node of the beam, from its logits; see [speculative.Sampler.Rank].
func (t *tree) step(n *node, logits []float32, ids []int) error {
	guesses, err := t.query.Sampler.Rank(logits, ids, n.path, siblings)
	if n.confidence != nil {
		reweigh(guesses, *n.confidence)
	}
	lookup := t.lookup(n)
	if lookup >= 0 && !slices.ContainsFunc(guesses, func(g speculative.Guess) bool { return g.ID == lookup }) {
		guesses = append(guesses, speculative.Guess{ID: lookup})
	}
	if n.matched >= copyFrom {
		t.remember(n, t.calibration.copied(lookup))
	}
	var candidates []candidate
	for _, g := range guesses {
		candidates = append(candidates, t.calibration.guess(g.ID, g.Share, n.matched, g.ID == lookup))
	}
	if len(candidates) > 0 {
		slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.chance, a.chance) })
		t.calibration.best.Add(candidates[0].chance)
		t.fresh = append(t.fresh, t.extend(n, candidates)...)
	}
	return err
}

// remember keeps a candidate that follows a node, so that the next tree can learn from it.
func (t *tree) remember(n *node, c candidate) {
	c.after = n.path
	t.memory.candidates = append(t.memory.candidates, c)
}

// extend adds candidates after a node, or only the first if the target takes no trees, and returns the new nodes.
func (t *tree) extend(parent *node, candidates []candidate) []*node {
	first := len(t.nodes)
	for i, c := range candidates {
		if t.remember(parent, c); i == 0 || t.query.Trees {
			n := &node{parent: parent, path: append(slices.Clip(parent.path), c.token), chance: parent.chance * c.chance}
			if t.query.Sampler.IsEndToken(c.token) {
				n.chance = 0
			}
			if c.token == t.lookup(parent) {
				n.matched = parent.matched + 1
			}
			t.nodes = append(t.nodes, n)
		}
	}
	return t.nodes[first:]
}

func (t *tree) chances() (chances []float64) {
	for _, n := range t.nodes {
		chances = append(chances, n.chance)
	}
	return chances
}

// best returns how many of the likeliest nodes to verify, and their expected tokens minus their cost.
func (t *tree) best(chances []float64) (count int, gain float64) {
	slices.SortFunc(chances, func(a, b float64) int { return cmp.Compare(b, a) })
	expected := 0.0
	for i, chance := range chances[:min(len(chances), t.query.Budget)] {
		if expected += chance; expected-t.query.Prices.Rows[i] > gain {
			count, gain = i+1, expected-t.query.Prices.Rows[i]
		}
	}
	return count, gain
}

// propose keeps the nodes that are worth verifying. No node is likelier than its parent, so they form a tree.
func (t *tree) propose(p *speculative.Proposal) {
	slices.SortStableFunc(t.nodes, byChance)
	count, _ := t.best(t.chances())
	for _, n := range t.nodes[:count] {
		p.Tokens, p.Parents = append(p.Tokens, n.path[len(n.path)-1]), append(p.Parents, slices.Index(t.nodes, n.parent))
	}
	p.Passes = t.steps
}
