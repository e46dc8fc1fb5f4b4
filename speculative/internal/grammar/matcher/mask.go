package matcher

import "github.com/eaglet/eaglet/speculative/internal/grammar/expr"

// A Mask follows one output. Its methods are those of grammar.Mask.
type Mask struct {
	automaton *automaton
	// places has the start, and then a place for each token.
	places []place
	bits   bitset
}

// A place is all that is known of the output after a token.
type place struct {
	// node is nil after an end token.
	node   *expr.Node
	token  int32
	layout layout
}

// NewMask starts an output that is decoded after the prompt, or alone if that is empty.
func (v *Vocabulary) NewMask(grammar *expr.Node, prompt []int) (*Mask, error) {
	a, err := v.compile(grammar)
	if err != nil {
		return nil, err
	}
	start := place{node: a.start, token: noToken, layout: newLayout()}
	if v.dropsSpace(prompt) {
		start.node = expr.Trimmed(start.node)
	}
	return &Mask{automaton: a, places: []place{start}}, nil
}

func (m *Mask) place() place { return m.places[len(m.places)-1] }

// Accept moves past a token, if that is allowed.
func (m *Mask) Accept(token int) bool {
	a, p := m.automaton, m.place()
	switch {
	case a.vocabulary.ends.has(token) && (p.node == nil || p.node.Nullable()):
		p.node = nil
	case p.node == nil:
		return false
	default:
		var next *state
		err := a.run(func() {
			p = m.place()
			next = a.stepToken(a.state(p.node), token, &p.layout)
		})
		if next == nil || err != nil {
			return false
		}
		p.node = next.node
	}
	p.token = int32(token)
	m.places = append(m.places, p)
	return true
}

// Rewind takes back so many tokens, or all that there are.
func (m *Mask) Rewind(count int) {
	m.places = m.places[:len(m.places)-min(max(count, 0), len(m.places)-1)]
}

// Allowed returns the tokens that may come next, which are valid until the mask moves.
func (m *Mask) Allowed() ([]uint64, error) {
	a, node := m.automaton, m.place().node
	if node == nil {
		return a.vocabulary.ends, nil
	}
	var set *tokenSet
	if err := a.run(func() { set = a.allowed(a.state(node)) }); err != nil {
		return nil, err
	} else if set.base != nil && len(set.added)+len(set.removed) == 0 {
		return set.base, nil
	}
	if m.bits == nil {
		m.bits = a.vocabulary.newBitset()
	}
	set.paint(m.bits)
	return m.bits, nil
}

// Loose reports whether the output is in free text.
func (m *Mask) Loose() bool {
	node := m.places[len(m.places)-1].node
	return node != nil && node.InFreeText()
}
