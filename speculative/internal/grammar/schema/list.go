package schema

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// A list is the items of an array or the members of an object: some slots in order, and then any
// number of others. It is written as an automaton that counts them, in all and for each tally.
type list struct {
	*compiler
	open, end *expr.Node
	slots     []slot
	others    []element
	needed    int // slots that must be passed before the end
	size      span
	tallies   []span
	keyword   *node // to blame for the number of states
	states    map[position]choice
}

type slot struct {
	elements []element
	optional bool
}

// An element is a text for an item or a member, and a bit for each tally that it adds to.
type element struct {
	text  *expr.Node
	marks uint64
}

const maxTallies = 64

type position struct {
	slot, count int
	tallies     string // four bytes for each
}

var (
	comma      = expr.Seq(expr.Text(","), expr.Space)
	colon      = expr.Text(":")
	openArray  = expr.Seq(expr.Text("["), expr.Space)
	openObject = expr.Seq(expr.Text("{"), expr.Space)
	endArray   = expr.Text("]")
	endObject  = expr.Text("}")
)

func (l *list) write() *expr.Node {
	l.states = map[position]choice{}
	start := position{tallies: string(make([]byte, 4*len(l.tallies)))}
	if l.canEnd(start) {
		return expr.Seq(l.open, expr.Alt(l.end, l.next(start).text))
	}
	return expr.Seq(l.open, l.next(start).text)
}

func (p position) tally(i int) int { return int(binary.BigEndian.Uint32([]byte(p.tallies[4*i:][:4]))) }

func (l *list) canEnd(p position) bool {
	for i, count := range l.tallies {
		if p.tally(i) < count.least {
			return false
		}
	}
	return p.slot >= l.needed && p.count >= l.size.least
}

// settled reports whether all that is left to do is to count the others.
func (l *list) settled(p position) bool {
	for i, count := range l.tallies {
		if p.tally(i) < count.least || count.most < unbounded {
			return false
		}
	}
	return p.slot == len(l.slots)
}

// increment stops counting once no greater count would make a difference.
func increment(n int, within span) (int, bool) {
	if within.most >= unbounded {
		return min(n+1, within.least), true
	}
	return n + 1, n < within.most
}

// step returns the position after an element, and whether it may come at p.
func (l *list) step(p position, marks uint64) (q position, ok bool) {
	q = position{slot: min(p.slot+1, len(l.slots)), tallies: p.tallies}
	if q.count, ok = increment(p.count, l.size); marks == 0 {
		return q, ok
	}
	tallies := []byte(p.tallies)
	for i, count := range l.tallies {
		if marks>>i&1 != 0 {
			n, within := increment(p.tally(i), count)
			binary.BigEndian.PutUint32(tallies[4*i:], uint32(n))
			ok = ok && within
		}
	}
	q.tallies = string(tallies)
	return q, ok
}

// A choice is the rest of a list, from an element at one slot or, past optional ones, at a later
// one. Its parts are a tree that the choices of those later slots share. A chain would do, but its
// derivatives would take time in the square of the slots.
type choice struct {
	text  *expr.Node
	parts []*expr.Node
	slots int
}

// with returns the choice that has one more way before the others.
func (c choice) with(way *expr.Node) choice {
	const fan = 8
	c.parts = append(slices.Clip(c.parts), way)
	c.slots++
	for n := c.slots; n%fan == 0; n /= fan {
		at := len(c.parts) - fan
		c.parts = append(c.parts[:at], expr.Alt(c.parts[at:]...))
	}
	c.text = expr.Alt(c.parts...)
	return c
}

// next returns the rest of the list from an element at p, or at a later slot, on.
func (l *list) next(p position) choice {
	rest, ok := l.states[p]
	if ok {
		return rest
	}
	if len(l.states) > maxStates+len(l.slots) {
		l.fail(tooComplex(cmp.Or(l.keyword, l.at), "counting for it takes more than %d states", maxStates))
	}
	if !l.spend(2 * costOfNode) {
		return choice{text: expr.None}
	}
	l.states[p] = rest // only to count it: no position leads back to itself
	if p.slot < len(l.slots) && l.slots[p.slot].optional {
		rest = l.next(position{p.slot + 1, p.count, p.tallies})
	}
	if l.settled(p) {
		rest = rest.with(l.repeated(p))
	} else {
		rest = rest.with(l.branches(p))
	}
	l.states[p] = rest
	return rest
}

// repeated is branches for a position that is settled.
func (l *list) repeated(p position) *expr.Node {
	if p.count >= l.size.most {
		return expr.None
	}
	texts := make([]*expr.Node, len(l.others))
	for i, e := range l.others {
		texts[i] = e.text
	}
	more := span{max(l.size.least-p.count-1, 0), l.size.most}
	if more.most < unbounded {
		more.most -= p.count + 1
	}
	other := expr.Alt(texts...)
	return expr.Seq(other, repeat(expr.Seq(comma, other), more), expr.Space, l.end)
}

// branches returns the rest of the list from an element at p on.
func (l *list) branches(p position) *expr.Node {
	elements := l.others
	if p.slot < len(l.slots) {
		elements = l.slots[p.slot].elements
	}
	var ways, loops []*expr.Node
	for _, e := range elements {
		switch q, ok := l.step(p, e.marks); {
		case !l.spend(1) || !ok || e.text == expr.None:
		case q == p:
			loops = append(loops, e.text)
		default:
			ways = append(ways, expr.Seq(e.text, l.after(q, l.next(q).text)))
		}
	}
	onward := expr.Alt(ways...)
	if loops == nil {
		return onward
	}
	loop := expr.Alt(loops...)
	return expr.Alt(onward, expr.Seq(loop, expr.Repeat(expr.Seq(comma, loop), 0, -1), l.after(p, onward)))
}

// after returns what may follow an element that has led to p, given the elements that may come next.
func (l *list) after(p position, next *expr.Node) *expr.Node {
	l.spend(2 * costOfNode)
	if next = expr.Seq(comma, next); l.canEnd(p) {
		return expr.Alt(next, expr.Seq(expr.Space, l.end))
	}
	return next
}

// A share is a part of an element's values, and the tallies that those add to.
type share struct {
	value *term
	marks uint64
}

// split divides shares by the schema of a tally. If the tally has no upper bound, a value may also
// go uncounted, which spares negating the schema.
func (l *list) split(shares []share, tally int, schema literal) (parts []share) {
	for _, s := range shares {
		in, out := l.and(s.value, l.term(schema)), l.and(s.value, l.term(schema.not()))
		switch {
		case l.isEmpty(in):
			parts = append(parts, s)
		case l.isEmpty(out):
			parts = append(parts, share{s.value, s.marks | 1<<tally})
		case l.tallies[tally].most >= unbounded:
			parts = append(parts, s, share{in, s.marks | 1<<tally})
		default:
			parts = append(parts, share{out, s.marks}, share{in, s.marks | 1<<tally})
		}
	}
	if len(parts) > maxAlternatives || tally >= maxTallies {
		l.fail(tooComplex(l.keyword, "it asks for too many kinds of items or members at once"))
		return nil
	}
	return parts
}

// elements writes shares, each after the same key if there is one.
func (l *list) elements(key *expr.Node, shares []share) []element {
	elements := make([]element, len(shares))
	for i, s := range shares {
		l.spend(costOfNode)
		if elements[i] = (element{l.writeTerm(s.value), s.marks}); key != nil {
			elements[i].text = expr.Seq(key, expr.Space, elements[i].text)
		}
	}
	return slices.DeleteFunc(elements, func(e element) bool { return e.text == expr.None })
}
