package expr

import (
	"container/heap"
	"slices"
	"unicode/utf8"
)

// A step is the derivative of a regular node by any character of a class.
type step struct {
	chars, next *Node
}

// steps returns the derivatives of a regular node by every character, but for those that are None.
func (d *Deriver) steps(n *Node) []step {
	if steps, ok := d.stepsOf[n.key]; ok {
		return steps
	}
	classes := d.firstClasses(n)
	cuts := []rune{0, 0xD800, 0xE000, utf8.MaxRune + 1}
	for _, class := range classes {
		for _, r := range class {
			cuts = append(cuts, r.First, r.Last+1)
		}
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)

	var steps []step
	var taken []Class // by each step
	// Characters that are in the same classes have the same derivative.
	byClasses, in := map[string]int{}, make([]byte, len(classes))
	for i, char := range cuts[:len(cuts)-1] {
		if !allChars.Has(char) || !n.first.Has(firstByte(char)) && char < utf8.RuneSelf || !d.Spend(1+len(classes)/16) {
			continue
		}
		for j, class := range classes {
			if in[j] = 0; class.Has(char) {
				in[j] = 1
			}
		}
		at, ok := byClasses[string(in)]
		if !ok {
			v := derivation{Deriver: d, leaf: afterChar, char: char, first: firstByte(char)}
			next := v.derive(n)
			if at = slices.IndexFunc(steps, func(s step) bool { return s.next.key == next.key }); at < 0 && next != None {
				at, steps, taken = len(steps), append(steps, step{next: next}), append(taken, nil)
			}
			byClasses[string(in)] = at
		}
		if at >= 0 {
			taken[at] = taken[at].extend(Range{char, cuts[i+1] - 1})
		}
	}
	for i, class := range taken {
		steps[i].chars = newChars(class)
	}
	d.Spend(8)
	d.stepsOf[n.key] = steps
	d.size += nodeSize*(1+len(steps)) + 8*len(cuts)
	return steps
}

// firstClasses returns the classes that the first character of a regular node is tested against.
func (d *Deriver) firstClasses(n *Node) (classes []Class) {
	seen := map[Key]bool{}
	var visit func(n *Node)
	visit = func(n *Node) {
		key := n.key
		if n.kind == kindText {
			char, _ := utf8.DecodeRuneInString(n.text)
			key = Key{uint64(char)}
		}
		if seen[key] || !d.Spend(1) {
			return
		}
		seen[key] = true
		switch n.kind {
		case kindText:
			classes = append(classes, Class{{rune(key[0]), rune(key[0])}})
		case kindChars:
			classes = append(classes, n.class)
		case kindSeq:
			if visit(n.head); n.head.nullable {
				visit(n.tail)
			}
		case kindAlt, kindAnd:
			for _, part := range n.parts {
				visit(part)
			}
		case kindRepeat, kindNot, kindPlain:
			visit(n.head)
		}
	}
	visit(n)
	return classes
}

// Live reports whether a regular node matches anything.
func (d *Deriver) Live(n *Node) bool {
	if live, known := d.knownLive(n); known {
		return live
	}
	// A search through every value of several counts is long, and they seldom decide the answer.
	if n.flags&counted != 0 && d.relax(n).key != n.key {
		if !d.Live(d.relax(n)) {
			return false
		} else if d.search(n, true) {
			return true
		}
	}
	return d.search(n, false)
}

// search looks among the derivatives of n for one that plainly matches something, and takes first
// those that may have the shortest texts. If hasty, it tries only one of those that differ in counts alone.
func (d *Deriver) search(n *Node, hasty bool) bool {
	from, tried := map[Key]*Node{n.key: nil}, map[Key]bool{}
	for queue := (byShortest{n}); len(queue) > 0 && d.err == nil; {
		at := heap.Pop(&queue).(*Node)
		for _, s := range d.steps(at) {
			live, known := d.knownLive(s.next)
			if live {
				for ; at != nil; at = from[at.key] {
					d.liveOf[at.key] = true
				}
				return true
			}
			if _, seen := from[s.next.key]; !seen && !known && d.Spend(1) {
				if hasty {
					alike := d.relax(s.next).key
					if tried[alike] {
						continue
					}
					tried[alike] = true
				}
				from[s.next.key] = at
				heap.Push(&queue, s.next)
			}
		}
	}
	if !hasty {
		for key := range from {
			d.liveOf[key] = false
		}
	}
	return false
}

func (d *Deriver) knownLive(n *Node) (live, known bool) {
	if n.nullable || n.flags&unchecked == 0 {
		return n != None, true
	}
	if live, known = d.liveOf[n.key]; !known {
		return d.liveByLength(n)
	}
	return live, known
}

// byShortest is a heap of regular nodes.
type byShortest []*Node

func (h byShortest) Len() int           { return len(h) }
func (h byShortest) Less(i, j int) bool { return h[i].shortest < h[j].shortest }
func (h byShortest) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byShortest) Push(n any)        { *h = append(*h, n.(*Node)) }

func (h *byShortest) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// Matches reports whether a regular node matches text.
func (d *Deriver) Matches(n *Node, text string) bool {
	for _, char := range text {
		v := derivation{Deriver: d, leaf: afterChar, char: char, first: firstByte(char)}
		n = v.derive(n)
	}
	return n.nullable
}
