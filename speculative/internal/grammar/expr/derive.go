package expr

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// MaxWork is how many nodes may be visited to finish a grammar, or to find one mask. That takes a few tenths of a second.
const MaxWork = 1 << 20

// ErrTooComplex reports a grammar that is past a limit on size, depth or work.
var ErrTooComplex = errors.New("the grammar is too complex")

// A Deriver takes Brzozowski derivatives: what a node still matches after a symbol. The
// derivative of a finished node is [None] unless the match can be completed. It is not safe for
// concurrent use.
type Deriver struct {
	work, mostWork, size int
	err                  error
	// These are by the key of a regular node.
	stepsOf   map[Key][]step
	liveOf    map[Key]bool
	lengthsOf map[Key]*lengths
	relaxed   map[Key]*Node
	finishes  map[Key]int32
	// spellings are by the key of a class, and widened by that of a finished node.
	spellings map[spellingKey]*Node
	widened   map[Key]*Node
}

// NewDeriver returns a deriver that may do so much work in all.
func NewDeriver(mostWork int) *Deriver {
	return &Deriver{
		mostWork: mostWork,
		stepsOf:  map[Key][]step{}, liveOf: map[Key]bool{}, lengthsOf: map[Key]*lengths{},
		spellings: map[spellingKey]*Node{}, widened: map[Key]*Node{}, relaxed: map[Key]*Node{},
		finishes: map[Key]int32{},
	}
}

// Err reports that the deriver ran out of work. Its results since then mean nothing, and it is of no more use.
func (d *Deriver) Err() error { return d.err }

// Size estimates the bytes that the deriver and its results hold.
func (d *Deriver) Size() int { return d.size }

// Spend counts work toward the limit, and reports whether it may go on.
func (d *Deriver) Spend(work int) bool {
	if d.work += work; d.work > d.mostWork && d.err == nil {
		d.err = fmt.Errorf("%w, since it takes more than %d steps to follow", ErrTooComplex, d.mostWork)
	}
	return d.err == nil
}

// A derivation is the derivative by one symbol.
type derivation struct {
	*Deriver
	// leaf derives what is not a sequence, choice, repeat or rule.
	leaf func(v *derivation, n *Node) *Node
	// char is the character or the token, and first the byte, or that character's first.
	char    rune
	first   byte
	byToken bool
	// same has the bytes that have been treated as first has.
	same ByteSet
	// within is the marker token that the byte is a part of, if any.
	within *Node
	done   memo
}

// A memo keeps shared nodes from being visited twice. It starts late, since most tasks are small.
type memo struct {
	results map[Key]*Node
	count   int
}

func (m *memo) add(n, result *Node) {
	if m.count++; m.count == 32 {
		m.results = map[Key]*Node{}
	}
	if m.results != nil {
		m.results[n.key] = result
	}
}

// nodeSize is about the bytes of a node.
const nodeSize = 160

// mayBegin is a quick test of whether a derivative can be other than None.
func (v *derivation) mayBegin(n *Node) bool {
	if v.byToken {
		return n.TakesTokens()
	} else if !n.first.Has(v.first) {
		v.same = v.same.minus(n.first)
		return false
	}
	return true
}

func (v *derivation) derive(n *Node) (after *Node) {
	if !v.mayBegin(n) || !v.Spend(1) {
		return None
	} else if after, ok := v.done.results[n.key]; ok {
		return after
	}
	v.size += nodeSize
	switch n.kind {
	case kindSeq, kindAlt:
		var few [8]*Node
		after = v.union(v.collect(few[:0], n, new(memo))...)
	case kindRepeat:
		after = prepend(v.derive(n.head), n.again())
	case kindRule:
		after = v.derive(n.head)
	default:
		return v.leaf(v, n)
	}
	v.done.add(n, after)
	return after
}

// collect appends the derivatives of the ways in which a node may begin. Joining them all at once keeps
// a long chain of choices or optional parts from taking quadratic time.
func (v *derivation) collect(ways []*Node, n *Node, seen *memo) []*Node {
	if !v.mayBegin(n) || seen.results[n.key] != nil || !v.Spend(1+len(n.parts)/16) {
		return ways
	}
	after := None
	switch n.kind {
	case kindAlt:
		for _, part := range n.parts {
			ways = v.collect(ways, part, seen)
		}
		seen.add(n, n)
	case kindSeq:
		head, tail := n.head, n.tail
		for head.kind == kindSeq && v.Spend(1) { // so that the depth of the output is all in the tail
			head, tail = head.head, seq(head.tail, tail)
			v.size += nodeSize
		}
		v.size += nodeSize
		if head.kind == kindAlt && head.flags&recursive != 0 {
			// Each part gets the tail, or depth would build up in the choice, which every byte goes through.
			for _, part := range head.parts {
				if part.nullable || v.mayBegin(part) {
					ways = v.collect(ways, seq(part, tail), seen)
				}
			}
			v.Spend(len(head.parts) / 16)
			seen.add(n, n)
		} else if after = prepend(v.derive(head), tail); head.nullable {
			ways = v.collect(ways, tail, seen)
			seen.add(n, n)
		}
	default:
		after = v.derive(n)
	}
	if after != None {
		ways = append(ways, after)
	}
	return ways
}

// again returns what is left of a repeat after one turn.
func (n *Node) again() *Node {
	switch {
	case n.most < unbounded:
		return repeat(n.head, max(n.least-1, 0), n.most-1)
	case n.least > 0 && n.least < unbounded:
		return Repeat(n.head, int(n.least-1), -1)
	}
	return n
}

// prepend is seq for a head that may be a sequence itself. What comes next stays at the top, and the
// tail serves as the stack.
func prepend(head, tail *Node) *Node {
	if head.kind == kindSeq {
		return seq(head.head, seq(head.tail, tail))
	}
	return seq(head, tail)
}

// cut returns what a node begins with, and the rest.
func (n *Node) cut() (head, tail *Node) {
	if n.kind == kindSeq {
		return n.head, n.tail
	}
	return n, Empty
}

// sharedHeads is how far the ways of a union share what they begin with. That is further than one byte
// goes, past white space and other optional parts. Going on to the end would be quadratic for a long chain.
const sharedHeads = 8

// union is Alt for derivatives. It flattens nested choices, so that a regular node has finitely many derivatives.
// Alternatives that begin alike share their heads, so that ambiguity does not multiply with nesting.
func (d *Deriver) union(ways ...*Node) *Node { return d.share(ways, sharedHeads) }

// share is union, for up to so many heads.
func (d *Deriver) share(ways []*Node, heads int) *Node {
	switch {
	case len(ways) == 0:
		return None
	case len(ways) == 1 || len(ways) == 2 && ways[1] == None:
		return ways[0]
	case len(ways) == 2 && ways[0] == None:
		return ways[1]
	}
	var flat []*Node
	for _, way := range ways {
		flat = appendWays(flat, way)
	}
	if !d.Spend(len(flat)) {
		return None
	}
	d.size += 8 * len(flat)
	if flat = mergeCounts(distinct(flat, None)); heads == 0 {
		return Alt(flat...)
	}
	slices.SortFunc(flat, func(a, b *Node) int {
		a, _ = a.cut()
		b, _ = b.cut()
		return a.key.compare(b.key)
	})
	joined := flat[:0]
	for len(flat) > 0 {
		way := flat[0]
		head, _ := way.cut()
		alike := 1
		for ; alike < len(flat); alike++ {
			if other, _ := flat[alike].cut(); other.key != head.key {
				break
			}
		}
		if alike > 1 {
			tails := flat[:alike]
			for i, other := range tails {
				_, tails[i] = other.cut()
			}
			way = seq(head, d.share(tails, heads-1))
			d.size += nodeSize
		}
		joined, flat = append(joined, way), flat[alike:]
	}
	return Alt(joined...)
}

func appendWays(ways []*Node, n *Node) []*Node {
	if n.kind == kindAlt {
		return append(ways, n.parts...)
	}
	return append(ways, n)
}

// skip returns a text without its first bytes, which hold so many characters.
func (n *Node) skip(bytes int, chars int32) *Node {
	return newText(n.text[bytes:], hash(kindText, n.key, Key{uint64(bytes)}), n.shortest-chars)
}

// afterChar derives the leaves of a regular node by a character.
func afterChar(v *derivation, n *Node) *Node {
	switch n.kind {
	case kindText:
		if char, size := utf8.DecodeRuneInString(n.text); char == v.char {
			return n.skip(size, 1)
		}
	case kindChars:
		if n.class.Has(v.char) {
			return Empty
		}
	case kindAnd:
		parts := make([]*Node, len(n.parts))
		for i, part := range n.parts {
			if parts[i] = v.derive(part); parts[i] == None {
				return None
			}
		}
		return And(parts...)
	case kindNot:
		return Not(v.derive(n.head))
	case kindPlain:
		return v.derive(n.head)
	}
	return None
}
