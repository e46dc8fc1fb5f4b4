package draft

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/depth"
)

const (
	// siblings is the most guesses of the draft's at one position.
	siblings = 3
	// The continuation of so long a match is copied without asking the draft, while it is right so often. It starts at copyPrior.
	copyFrom, copyChance, copyPrior = 12, 0.85, 0.9
	// lookahead is the most steps that are judged together, since a row's price need not be even.
	lookahead = 3
	// optimism raises the chance expected of a guess that is not yet made, since a poor one need not be verified.
	optimism = 0.3
)

// A tree is a proposal that grows under [speculative.Prices]. The draft follows only its likeliest
// path. The other leaves are its runners-up and the continuation, which is what followed the same tokens
// earlier in the text.
type tree struct {
	query        speculative.Query
	memory       *memory
	calibration  *calibration
	nodes        []node
	path         []int // the tokens of the likeliest path
	leaf         int   // its last node
	steps        int
	matched      int // tokens up to the leaf that occurred before, where the continuation followed
	continuation []int
	copied       int // tokens of the continuation that the path holds
}

type node struct {
	token, parent int
	// chance is that of the whole path to it being accepted.
	chance float64
}

// A memory is what one sequence keeps from tree to tree. The zero value is ready.
type memory struct {
	index *suffixIndex
	// The last tree began after so many tokens.
	start      int
	path       []int
	candidates []candidate
}

// A candidate is a guess that follows so many tokens of a path.
type candidate struct {
	after, token int
	chance       float64
	rate         *depth.Rate // learns whether it was right
}

// newTree first learns from the last one, whose outcome the query's text shows.
func newTree(query speculative.Query, m *memory, c *calibration) *tree {
	since := query.Tokens[min(m.start, len(query.Tokens)):]
	for _, g := range m.candidates {
		if g.after < len(since) && slices.Equal(m.path[:g.after], since[:g.after]) {
			g.rate.Count(g.token == since[g.after])
		}
	}
	if m.index == nil || m.index.length() > len(query.Tokens) {
		m.index = newSuffixIndex()
	}
	m.index.update(query.Tokens)
	m.start, m.path, m.candidates = len(query.Tokens), nil, m.candidates[:0]
	matched, end := m.index.longestMatch()
	return &tree{query: query, memory: m, calibration: c, leaf: speculative.Root, matched: matched, continuation: query.Tokens[end:]}
}

func (t *tree) pathChance() float64 {
	if t.leaf == speculative.Root {
		return 1
	}
	return t.nodes[t.leaf].chance
}

// lookup returns what the earlier text suggests after the path. That text may have a period.
func (t *tree) lookup() int {
	if t.matched < leastMatch {
		return -1
	}
	return t.continuation[t.copied%len(t.continuation)]
}

// wantsStep reports whether running the draft on the path is likely to pay. Within a long match, it finishes the tree without.
func (t *tree) wantsStep() bool {
	if t.matched >= copyFrom && t.calibration.copied(t.lookup()).chance >= copyChance {
		for len(t.path) < t.query.Budget {
			t.extend([]candidate{t.calibration.copied(t.lookup())})
		}
	}
	if len(t.path) >= t.query.Budget || t.pathChance() == 0 {
		return false
	}
	next := t.calibration.best.Acceptance()
	_, now := t.best(t.chances())
	chances, chance := t.chances(), t.pathChance()
	for steps := 1.0; steps <= lookahead; steps++ {
		chance *= next + optimism*next*(1-next)
		chances = append(chances, chance)
		if _, then := t.best(chances); t.steps == 0 || then-steps*t.query.Prices.Pass > now {
			return true
		}
	}
	return false
}

// step adds the draft's guesses after the path, from its logits; see [speculative.Sampler.Rank].
func (t *tree) step(logits []float32, ids []int) error {
	guesses, err := t.query.Sampler.Rank(logits, ids, t.path, siblings)
	lookup := t.lookup()
	if lookup >= 0 && !slices.ContainsFunc(guesses, func(g speculative.Guess) bool { return g.ID == lookup }) {
		guesses = append(guesses, speculative.Guess{ID: lookup})
	}
	if t.matched >= copyFrom {
		t.remember(t.calibration.copied(lookup))
	}
	var candidates []candidate
	for _, g := range guesses {
		candidates = append(candidates, t.calibration.guess(g.ID, g.Share, t.matched, g.ID == lookup))
	}
	if t.steps++; len(candidates) == 0 {
		t.query.Budget = len(t.path)
		return err
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.chance, a.chance) })
	t.calibration.best.Add(candidates[0].chance)
	t.extend(candidates)
	return err
}

// remember keeps a candidate that follows the path, so that the next tree can learn from it.
func (t *tree) remember(c candidate) {
	c.after = len(t.path)
	t.memory.candidates = append(t.memory.candidates, c)
}

// extend adds candidates after the path, and the first becomes part of it.
func (t *tree) extend(candidates []candidate) {
	first := len(t.nodes)
	for i, c := range candidates {
		if t.remember(c); i == 0 || t.query.Trees {
			t.nodes = append(t.nodes, node{c.token, t.leaf, t.pathChance() * c.chance})
		}
	}
	if candidates[0].token == t.lookup() {
		t.matched, t.copied = t.matched+1, t.copied+1
	} else {
		t.matched = 0
	}
	t.leaf, t.path = first, append(t.path, candidates[0].token)
	t.memory.path = t.path
}

func (t *tree) chances() (chances []float64) {
	for _, n := range t.nodes {
		chances = append(chances, n.chance)
	}
	return chances
}

// best returns how many of the likeliest nodes to verify, and the tokens that this gains beyond its price.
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

// propose keeps the nodes that pay. None is likelier than its parent, so they form a tree.
func (t *tree) propose(p *speculative.Proposal) {
	order := speculative.Chain(0, len(t.nodes))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(t.nodes[b].chance, t.nodes[a].chance) })
	count, _ := t.best(t.chances())
	kept := order[:count]
	for _, i := range kept {
		p.Tokens, p.Parents = append(p.Tokens, t.nodes[i].token), append(p.Parents, slices.Index(kept, t.nodes[i].parent))
	}
	p.Passes = t.steps
}
