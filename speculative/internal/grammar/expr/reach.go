package expr

// A Probe asks how far a node follows every string of a class.
type Probe struct {
	class Class
	first ByteSet
	size  int
}

// NewProbe returns the probe for a class of characters that JSON need not escape.
func NewProbe(class Class) *Probe { return &Probe{class, class.firstBytes(), class.shared(class)} }

// SearchedReach is as far as [Deriver.Reach] searches.
const SearchedReach = 16

// searchedNodes is how many derivatives it may look at, and how many ways each may have.
const searchedNodes = 96

// Reach returns a length such that a finished node has a derivative by every string of the class up
// to that length. It may be too low, unless it is exact: then no longer string has one.
func (d *Deriver) Reach(n *Node, p *Probe) (length int, exact bool) {
	if p.first.minus(n.first) != (ByteSet{}) || !d.Spend(1) {
		return 0, false
	}
	if n.Regular() && n.kind != kindPlain {
		length = d.searchReach(n, p)
		return length, length >= int(n.longest)
	}
	switch n.kind {
	case kindPlain, kindEscaped:
		return d.Reach(n.head, p)
	case kindSeq:
		length, exact = d.Reach(n.head, p)
		return length, length == unbounded || exact && n.tail.first.and(p.first) == ByteSet{}
	case kindAlt:
		for _, part := range n.parts {
			reach, _ := d.Reach(part, p)
			length = max(length, reach)
		}
	}
	return length, length == unbounded
}

// searchReach is Reach for a regular node that matches something.
func (d *Deriver) searchReach(n *Node, p *Probe) int {
	if length := plainReach(n, p); length >= int(n.longest) {
		return length
	}
	seen, level := map[Key]bool{n.key: true}, []*Node{n}
	for length := range SearchedReach {
		var next []*Node
		for _, at := range level {
			if plainReach(at, p) == unbounded {
				continue
			} else if head, _ := at.cut(); len(head.parts) > searchedNodes {
				return length
			}
			covered := 0
			for _, s := range d.steps(at) {
				if shared := s.chars.class.shared(p.class); shared > 0 && d.Live(s.next) {
					if covered += shared; !seen[s.next.key] {
						seen[s.next.key], next = true, append(next, s.next)
					}
				}
			}
			if covered < p.size || len(seen) > searchedNodes {
				return length
			}
		}
		if level = next; len(level) == 0 {
			return unbounded
		}
	}
	return SearchedReach
}

// plainReach is what the form of such a node shows of its reach.
func plainReach(n *Node, p *Probe) int {
	switch n.kind {
	case kindRepeat:
		if n.head.kind == kindChars && n.head.class.shared(p.class) == p.size {
			return int(n.most)
		}
	case kindSeq:
		if n.head.kind == kindRepeat {
			return plainReach(n.head, p)
		}
	case kindNot:
		if n.head.longest < unbounded {
			return unbounded
		}
	case kindAnd:
		// Taking finitely many texts from a part leaves any that goes on for long enough.
		others := 0
		for _, part := range n.parts {
			if part.kind != kindNot {
				others++
			}
			if others > 1 || plainReach(part, p) < unbounded {
				return 0
			}
		}
		return unbounded
	}
	return 0
}
