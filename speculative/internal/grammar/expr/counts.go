package expr

import (
	"cmp"
	"slices"
)

// A count above largeCount gets the flag counted. Each of its values is another state, so it is worth
// the trouble to treat them alike.
const largeCount = 32

// Widen replaces the counts of a finished node that cannot run out within horizon bytes by unbounded ones. For that
// many bytes, the result allows exactly what the node does. Most values of a large count so share one state. A
// deriver must always be given the same horizon.
func (d *Deriver) Widen(n *Node, horizon int) *Node {
	if n.flags&counted == 0 || n.flags&unchecked != 0 && n.kind != kindAnd {
		return n
	}
	if n.depth > MaxDepth { // a copy of so deep an output would fill the cache
		return n
	}
	wide, ok := d.widened[n.key]
	if ok || !d.Spend(1) {
		return cmp.Or(wide, n)
	}
	switch n.kind {
	case kindRepeat:
		widen := func(count int32) int32 {
			if int(count) > horizon {
				return unbounded
			}
			return count
		}
		wide = repeat(d.Widen(n.head, horizon), widen(n.least), widen(n.most))
	case kindEscaped, kindPlain:
		wide = spelled(d.Widen(n.head, horizon), n.kind == kindEscaped)
	case kindAnd:
		wide = d.widenLength(n, horizon)
	case kindSeq, kindAlt:
		wide = n.with(func(part *Node) *Node { return d.Widen(part, horizon) })
	default:
		return n
	}
	d.widened[n.key] = wide
	d.size += nodeSize
	return wide
}

// widenLength is Widen for the And of a pattern and a length. The maximum length does not matter while there is
// room to finish the pattern from anywhere after the horizon.
func (d *Deriver) widenLength(n *Node, horizon int) *Node {
	i := slices.IndexFunc(n.parts, (*Node).isLength)
	if i < 0 || len(n.parts) != 2 {
		return n
	}
	length, pattern := n.parts[i], n.parts[1-i]
	if length.least > 1 || int64(length.most) <= int64(horizon)+int64(d.longestFinish(pattern)) {
		return n
	}
	return And(pattern, Repeat(AnyChar, int(length.least), -1))
}

// isLength reports whether a node only counts characters.
func (n *Node) isLength() bool { return n.kind == kindRepeat && n.head.key == AnyChar.key }

// longestFinish bounds the characters that it takes to finish a match of a regular node, however
// that was begun. It may be unbounded.
func (d *Deriver) longestFinish(n *Node) int32 {
	if n.flags&unchecked != 0 || n.kind == kindPlain || !d.Spend(1) {
		return unbounded
	}
	finish, ok := d.finishes[n.key]
	if ok {
		return finish
	}
	switch n.kind {
	case kindSeq:
		finish = max(saturate(int64(d.longestFinish(n.head))+int64(n.tail.shortest)), d.longestFinish(n.tail))
	case kindRepeat:
		finish = saturate(int64(d.longestFinish(n.head)) + int64(n.shortest))
	case kindAlt:
		for _, part := range n.parts {
			finish = max(finish, d.longestFinish(part))
		}
	default:
		finish = n.longest
	}
	d.finishes[n.key] = finish
	d.size += nodeSize / 4
	return finish
}

// mergeCounts joins, in place, the ways that differ only in the counts of the repeat that they begin
// with, where those leave no gap. Text that can be cut into turns in many ways would keep a way for each count.
func mergeCounts(ways []*Node) []*Node {
	var repeats []*Node
	ways = slices.DeleteFunc(ways, func(way *Node) bool {
		head, _ := way.cut()
		if head.kind == kindRepeat {
			repeats = append(repeats, way)
		}
		return head.kind == kindRepeat
	})
	slices.SortFunc(repeats, func(a, b *Node) int {
		a, aTail := a.cut()
		b, bTail := b.cut()
		return cmp.Or(a.head.key.compare(b.head.key), aTail.key.compare(bTail.key), cmp.Compare(a.least, b.least))
	})
	for i := 0; i < len(repeats); {
		way := repeats[i]
		head, tail := way.cut()
		most := head.most
		for i++; i < len(repeats); i++ {
			other, otherTail := repeats[i].cut()
			if other.head.key != head.head.key || otherTail.key != tail.key || other.least-1 > most {
				break
			}
			most = max(most, other.most)
		}
		if most > head.most {
			way = seq(Repeat(head.head, int(head.least), int(most)), tail)
		}
		ways = append(ways, way)
	}
	return ways
}

// relax returns a regular node without the upper bounds of its counts, but for small ones and those
// under a Not. It matches all that n does.
func (d *Deriver) relax(n *Node) *Node {
	if n.kind != kindSeq && n.kind != kindAlt && n.kind != kindAnd && n.kind != kindRepeat {
		return n
	}
	relaxed, ok := d.relaxed[n.key]
	if ok || !d.Spend(1) {
		return cmp.Or(relaxed, n)
	}
	switch {
	case n.kind == kindAnd:
		parts := make([]*Node, len(n.parts))
		for i, part := range n.parts {
			parts[i] = d.relax(part)
		}
		relaxed = And(parts...)
	case n.kind == kindRepeat && n.most > largeCount/4:
		relaxed = Repeat(d.relax(n.head), int(n.least), -1)
	default:
		relaxed = n.with(d.relax)
	}
	d.relaxed[n.key] = relaxed
	d.size += nodeSize
	return relaxed
}

// lengths says at which lengths a regular node has texts. Past its end, it repeats from loop.
type lengths struct {
	has  []bool
	loop int
}

func (l *lengths) within(least, most int) bool {
	for length := least; length <= min(most, least+len(l.has)); length++ {
		at := length
		if at >= len(l.has) {
			at = l.loop + (at-l.loop)%(len(l.has)-l.loop)
		}
		if l.has[at] {
			return true
		}
	}
	return false
}

// lengthsWork is how many derivatives are visited in the search for a loop.
const lengthsWork = 4096

// findLengths follows the set of derivatives by all strings of each length until it repeats. It
// returns nil if that takes too long.
func (d *Deriver) findLengths(n *Node) *lengths {
	found, ok := d.lengthsOf[n.key]
	if ok {
		return found
	}
	var has []bool
	seen := map[Key]int{}
	for level, work := []*Node{n}, 0; work < lengthsWork && d.Spend(1+len(level)); work += 1 + len(level) {
		all := Alt(level...)
		if loop, ok := seen[all.key]; ok {
			found = &lengths{has, loop}
			break
		}
		seen[all.key], has = len(has), append(has, all.nullable)
		var next []*Node
		for _, at := range level {
			for _, s := range d.steps(at) {
				next = append(next, s.next)
			}
		}
		level = distinct(next, None)
	}
	d.lengthsOf[n.key] = found
	d.size += nodeSize + len(has)
	return found
}

// liveByLength decides whether the And of a long least length and other parts matches anything. A
// search would have to count through that length.
func (d *Deriver) liveByLength(n *Node) (live, known bool) {
	i := slices.IndexFunc(n.parts, func(part *Node) bool { return part.isLength() && part.least > largeCount })
	if n.kind != kindAnd || i < 0 {
		return false, false
	}
	l := d.findLengths(And(slices.Concat(n.parts[:i], n.parts[i+1:])...))
	return l != nil && l.within(int(n.parts[i].least), int(n.parts[i].most)), l != nil
}
