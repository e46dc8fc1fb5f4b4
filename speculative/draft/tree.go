package draft

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/speculative"
)

const (
	// siblings is the most guesses of the draft's at one position.
	siblings = 3
	// The sequel of so long a match is taken without asking the draft, while it is right so often.
	quoteFrom, quoteChance = 12, 0.85
)

// A tree is a proposal that grows under [speculative.Prices]. The draft follows only its likeliest
// path, the stem. Beside that hang the runners-up, and what followed the same words earlier in the text.
type tree struct {
	query   speculative.Query
	memory  *memory
	odds    *odds
	nodes   []node
	stem    []int // its tokens
	tip     int   // its last node
	steps   int
	matched int // tokens up to the tip that occurred before, and were then followed by sequel
	sequel  []int
	quoted  int // of the sequel, by the stem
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
	start int
	stem  []int
	bets  []bet
}

// A bet is a guess that follows so many tokens of a stem.
type bet struct {
	depth, token int
	kind         kind
}

// newTree first learns from the last one, whose outcome the query's text shows.
func newTree(query speculative.Query, m *memory, o *odds) *tree {
	since := query.Tokens[min(m.start, len(query.Tokens)):]
	for _, b := range m.bets {
		if b.depth < len(since) && slices.Equal(m.stem[:b.depth], since[:b.depth]) {
			o.learn(b.kind, b.token == since[b.depth])
		}
	}
	if m.index == nil || m.index.length() > len(query.Tokens) {
		m.index = newSuffixIndex()
	}
	m.index.update(query.Tokens)
	m.start, m.stem, m.bets = len(query.Tokens), nil, m.bets[:0]
	matched, end := m.index.longestMatch()
	return &tree{query: query, memory: m, odds: o, tip: speculative.Root, matched: matched, sequel: query.Tokens[end:]}
}

func (t *tree) tipChance() float64 {
	if t.tip == speculative.Root {
		return 1
	}
	return t.nodes[t.tip].chance
}

// quote returns what the earlier text suggests after the tip. That text may have a period.
func (t *tree) quote() int {
	if t.matched < leastMatch {
		return -1
	}
	return t.sequel[t.quoted%len(t.sequel)]
}

// wantsStep reports whether running the draft on the stem is likely to pay. Within a long match, it finishes the tree without.
func (t *tree) wantsStep() bool {
	if t.matched >= quoteFrom && t.odds.chance(unasked) >= quoteChance {
		for len(t.stem) < t.query.Budget {
			t.extend([]bet{{token: t.quote(), kind: unasked}})
		}
	}
	if len(t.stem) >= t.query.Budget || t.tipChance() == 0 {
		return false
	}
	// A row's price need not be even, so it may take several steps to gain.
	const lookahead = 3
	_, now := t.best(t.chances())
	chances, chance := t.chances(), t.tipChance()
	for steps := 1.0; steps <= lookahead; steps++ {
		chance *= t.odds.usual()
		chances = append(chances, chance)
		if _, then := t.best(chances); t.steps == 0 || then-steps*t.query.Prices.Pass > now {
			return true
		}
	}
	return false
}

// step adds the draft's guesses after the stem, from its logits; see [speculative.Sampler.Rank].
func (t *tree) step(logits []float32, ids []int) error {
	guesses, err := t.query.Sampler.Rank(logits, ids, t.stem, siblings)
	quote := t.quote()
	if quote >= 0 && !slices.ContainsFunc(guesses, func(g speculative.Guess) bool { return g.ID == quote }) {
		guesses = append(guesses, speculative.Guess{ID: quote})
	}
	if t.matched >= quoteFrom {
		t.memory.bets = append(t.memory.bets, bet{len(t.stem), quote, unasked})
	}
	var bets []bet
	for _, g := range guesses {
		bets = append(bets, bet{token: g.ID, kind: kindOf(g.Share, t.matched, g.ID == quote)})
	}
	if t.steps++; len(bets) == 0 {
		t.query.Budget = len(t.stem)
		return err
	}
	slices.SortStableFunc(bets, func(a, b bet) int { return cmp.Compare(t.odds.chance(b.kind), t.odds.chance(a.kind)) })
	t.odds.noteBest(bets[0].kind)
	t.extend(bets)
	return err
}

// extend hangs bets on the tip, and the first becomes the tip.
func (t *tree) extend(bets []bet) {
	first := len(t.nodes)
	for i, b := range bets {
		b.depth = len(t.stem)
		if t.memory.bets = append(t.memory.bets, b); i == 0 || t.query.Trees {
			t.nodes = append(t.nodes, node{b.token, t.tip, t.tipChance() * t.odds.chance(b.kind)})
		}
	}
	if bets[0].token == t.quote() {
		t.matched, t.quoted = t.matched+1, t.quoted+1
	} else {
		t.matched = 0
	}
	t.tip, t.stem = first, append(t.stem, bets[0].token)
	t.memory.stem = t.stem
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
