package expr

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
)

// MaxDepth is how deep nodes may nest. Each part of a [Seq] is one deeper than the part before.
const MaxDepth = 100_000

// Rule returns a node that stands for a body that is given later, and so may be a part of it. Call
// define once, before [Finish] sees the node; a rule without a body matches nothing. A
// rule is not regular. Only recursion needs one, since any node may be used in many places.
func Rule() (rule *Node, define func(body *Node)) {
	rule = &Node{kind: kindRule, key: Key{rand.Uint64(), rand.Uint64()}, flags: irregular | unlinked, head: None}
	return rule, func(body *Node) { rule.head = body }
}

// ErrLeftRecursion reports a rule that can lead back to itself before any text.
var ErrLeftRecursion = errors.New("a rule refers to itself before any text")

// ErrEmpty is for callers to whom a node that matches nothing is an error.
var ErrEmpty = errors.New("no output can match the grammar")

// Finish returns a node with the same texts and without the parts that match nothing, so that
// whatever begins a match can be completed. It returns [None] if there is no text at all. The result
// may be a part of other nodes, and costs nothing to finish again. The error is [ErrLeftRecursion],
// or wraps [ErrTooComplex].
func Finish(n *Node) (*Node, error) {
	finished, err := FinishAll(n)
	if err != nil {
		return nil, err
	}
	return finished[0], nil
}

// FinishAll is [Finish] for several nodes. It goes only once through the parts that they share.
func FinishAll(nodes ...*Node) ([]*Node, error) {
	f := finisher{Deriver: NewDeriver(MaxWork), index: map[*Node]int{}}
	for _, n := range nodes {
		if n.depth > MaxDepth {
			return nil, fmt.Errorf("%w, since it nests more than %d deep", ErrTooComplex, MaxDepth)
		}
		f.list(n)
	}
	f.findProductive()
	finished := make([]*Node, len(nodes))
	for i, n := range nodes {
		finished[i] = f.rebuild(n)
	}
	for i := 0; i < len(f.rules); i++ {
		f.rules[i].finished.head = f.rebuild(f.rules[i].node.head)
	}
	if f.err != nil {
		return nil, f.err
	}
	return finished, nil
}

type finisher struct {
	*Deriver
	// entries has the unfinished nodes, each after its parts but for cycles, and index their places.
	entries []*entry
	index   map[*Node]int
	// shape is a hash of all of them, which gives each rule a key that depends on structure alone.
	shape Key
	// rules are those whose finished form has been made, and still needs its body.
	rules []*entry
}

type entry struct {
	node, finished      *Node
	productive, opening bool
	opened              *Node
}

// children returns the nodes directly below n.
func (n *Node) children() []*Node {
	switch {
	case n.tail != nil:
		return []*Node{n.head, n.tail}
	case n.head != nil:
		return []*Node{n.head}
	}
	return n.parts
}

// with returns a sequence, choice or repeat with each child replaced.
func (n *Node) with(replace func(*Node) *Node) *Node {
	switch n.kind {
	case kindSeq:
		return seq(replace(n.head), replace(n.tail))
	case kindRepeat:
		return repeat(replace(n.head), n.least, n.most)
	}
	parts := make([]*Node, len(n.parts))
	for i, part := range n.parts {
		parts[i] = replace(part)
	}
	return Alt(parts...)
}

// list adds the unfinished nodes from n down, and returns a key for n that no rule's own key is part of.
func (f *finisher) list(n *Node) Key {
	if n.flags&(unchecked|unlinked) == 0 {
		return n.key
	}
	if at, seen := f.index[n]; seen {
		return Key{uint64(at)}
	}
	e, at := &entry{node: n}, len(f.entries)
	f.index[n], f.entries = at, append(f.entries, e)
	key := n.key
	switch {
	case !f.Spend(1):
	case n.kind == kindAnd || n.kind == kindNot || n.kind == kindEscaped:
		e.finished = f.check(n)
		e.productive = e.finished != None
	default:
		key = hash(n.kind, Key{uint64(n.least), uint64(n.most)}, Key{})
		for _, child := range n.children() {
			key = hash(n.kind, key, f.list(child))
		}
	}
	f.shape = hash(kindRule, f.shape, key)
	return Key{uint64(at)}
}

// check returns None for an And, Not or Escaped that matches nothing, and otherwise its finished form.
func (f *finisher) check(n *Node) *Node {
	escaped := n.kind == kindEscaped
	if escaped {
		n = n.head
	}
	if !f.Live(n) {
		return None
	}
	return spelled(n, escaped)
}

// spelled returns the finished node that writes n, which is regular and matches something.
func spelled(n *Node, escaped bool) *Node {
	var written *Node
	switch {
	case n == Empty || !escaped && n.flags&unchecked == 0:
		return n
	case escaped:
		written = Escaped(n)
	default:
		written = &Node{kind: kindPlain, head: n, first: n.first, nullable: n.nullable, shortest: n.shortest, longest: n.longest}
		written.include(n)
	}
	written.flags &^= unchecked
	return written
}

func (f *finisher) entry(n *Node) *entry {
	if at, unfinished := f.index[n]; unfinished {
		return f.entries[at]
	}
	return nil
}

func (f *finisher) productive(n *Node) bool {
	if e := f.entry(n); e != nil {
		return e.productive
	}
	return n != None
}

// findProductive marks the nodes that match something, from the leaves up.
func (f *finisher) findProductive() {
	users := map[*Node][]*entry{}
	var pending []*entry
	for _, e := range f.entries {
		if e.finished == nil {
			pending = append(pending, e)
			for _, child := range e.node.children() {
				users[child] = append(users[child], e)
			}
		}
	}
	for len(pending) > 0 {
		e := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; e.productive {
			continue
		}
		switch n := e.node; n.kind {
		case kindSeq:
			e.productive = f.productive(n.head) && f.productive(n.tail)
		case kindAlt:
			e.productive = slices.ContainsFunc(n.parts, f.productive)
		default:
			e.productive = f.productive(n.head) || n.kind == kindRepeat && n.least == 0
		}
		if e.productive {
			pending = append(pending, users[e.node]...)
		}
	}
}

// rebuild returns the finished form of n. The bodies of its rules are left for later.
func (f *finisher) rebuild(n *Node) *Node {
	e := f.entry(n)
	switch {
	case e == nil:
		return n
	case !e.productive || f.err != nil:
		return None
	case e.finished != nil:
	case n.kind == kindRule:
		start := f.open(n)
		e.finished = &Node{
			kind: kindRule, key: hash(kindRule, f.shape, Key{uint64(f.index[n])}), flags: irregular | recursive,
			first: start.first, leads: start.leads, nullable: start.nullable,
		}
		f.rules = append(f.rules, e)
	default:
		e.finished = n.with(f.rebuild)
	}
	return e.finished
}

// open returns a node that begins as n does, and has no unfinished rule.
func (f *finisher) open(n *Node) *Node {
	e := f.entry(n)
	switch {
	case e == nil:
		return n
	case !e.productive || f.err != nil:
		return None
	case e.finished != nil:
		return e.finished
	case e.opened != nil:
		return e.opened
	case e.opening:
		f.err = ErrLeftRecursion
		return None
	}
	e.opening = true
	if n.kind == kindRule || n.kind == kindSeq && !f.open(n.head).nullable {
		e.opened = f.open(n.head)
	} else {
		e.opened = n.with(f.open)
	}
	return e.opened
}
