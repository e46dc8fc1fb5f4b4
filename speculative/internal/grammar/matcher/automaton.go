package matcher

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// An automaton caches the states of one grammar, for all of its masks. Masks keep nodes and not states, so the
// automaton can be emptied between their calls.
type automaton struct {
	vocabulary *Vocabulary
	start      *expr.Node
	survey     expr.Survey
	// size is about the bytes that it held after the last call.
	size atomic.Int64

	mutex   sync.Mutex
	deriver *expr.Deriver
	states  map[expr.Key]*state
	// encodings are the tokens of texts that were expected.
	encodings map[encodingKey][]int
	grown     int     // about the bytes of states and encodings
	found     []int32 // by the walk under way
}

// A state is a derivative of the grammar, other than None.
type state struct {
	node *expr.Node
	// A byte leads to next[edge[b]-1], which is nil if it is refused. An edge of 0 is not yet known.
	next []*state
	// afterGap, if it is not nil, is what follows the white space that the node begins with.
	afterGap *state
	gap      expr.Gap
	first    expr.ByteSet
	tokens   *tokenSet // nil until it is asked for
	edge     [256]uint8
}

// stateSize is about the bytes of a state, with its place in the map.
const stateSize = 450

// run does a task under the lock, and reports whether it is too much work. It may call the task twice.
//
// The result must not depend on what drafts or other requests have cached here. So the limit counts all the work
// since the automaton was last emptied, which is at least what the task would cost alone. A task fails only if it
// passes the limit on an empty automaton.
func (a *automaton) run(task func()) error {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	limits := a.vocabulary.cache.limits
	for {
		alone := a.states == nil
		if alone {
			a.deriver, a.states, a.encodings = expr.NewDeriver(limits.work), map[expr.Key]*state{}, map[encodingKey][]int{}
		}
		task()
		err, grown := a.deriver.Err(), a.grown+a.deriver.Size()+4*cap(a.found)
		if err != nil || grown > limits.grownBytes {
			a.deriver, a.states, a.encodings, a.found, a.grown, grown = nil, nil, nil, nil, 0, 0
		}
		if a.size.Store(int64(a.survey.Size + grown)); err == nil || alone {
			return err
		}
	}
}

func (a *automaton) state(node *expr.Node) *state {
	if node == expr.None {
		return nil
	}
	s := a.states[node.Key()]
	if s == nil {
		s = &state{node: node, first: node.First()}
		a.states[node.Key()] = s
		a.grown += stateSize
		a.deriver.Spend(4)
		if gap, after := node.CutGap(); after != nil {
			s.gap, s.afterGap = gap, a.state(after)
		}
	}
	return s
}

// step returns the state after a byte, or nil.
func (a *automaton) step(s *state, b byte) *state {
	if !s.first.Has(b) {
		return nil
	} else if s.edge[b] == 0 {
		return a.derive(s, b)
	}
	return s.next[s.edge[b]-1]
}

func (a *automaton) derive(s *state, b byte) *state {
	node, same := a.deriver.Byte(s.node, b, nil)
	if a.deriver.Err() != nil {
		return nil
	}
	next := a.state(node)
	// Edges fit in a byte, since the eleven bytes from 0xF5 are in no character and so go the same way.
	edge := slices.Index(s.next, next)
	if edge < 0 {
		edge, s.next = len(s.next), append(s.next, next)
	}
	for b := range same.All() {
		s.edge[b] = uint8(edge + 1)
	}
	return next
}

// stepToken returns the state after a token that is not an end token, or nil. It shows each byte
// of text that it passes to the layout, if there is one.
func (a *automaton) stepToken(s *state, token int, l *layout) *state {
	v := a.vocabulary
	if v.special.has(token) {
		return a.state(a.deriver.Token(s.node, token, true))
	} else if !v.text.has(token) {
		return nil
	}
	isMarker := slices.Contains(a.survey.Tokens, token)
	at := s
	for _, b := range []byte(v.pieces[token]) {
		before := at
		if isMarker && at.node.InFreeText() { // which does not take its own markers as text
			node, _ := a.deriver.Byte(at.node, b, expr.Token(token))
			at = a.state(node)
		} else {
			at = a.step(at, b)
		}
		if at == nil {
			break
		} else if l != nil {
			l.add(b, before.node.InGap(), at.node.InGap())
		}
	}
	if !isMarker {
		return at
	}
	whole := a.deriver.Token(s.node, token, false)
	if at != nil {
		whole = a.deriver.Union(whole, at.node)
	}
	return a.state(whole)
}
