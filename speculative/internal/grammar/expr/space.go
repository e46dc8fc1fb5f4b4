package expr

// MaxIndent is the most spaces or tabs that may follow a line break in [Space].
const MaxIndent = 64

// Space is the optional white space between two tokens of JSON: nothing, one space, or one or two
// line breaks and then up to [MaxIndent] spaces or tabs. Write it once in each gap, so that it stays
// bounded and its layout can be guessed: after { [ , and :, and before } and ]. It is not regular.
var Space = spaces[gapStart]

// A Gap is how much of [Space] is left. Up to [MaxIndent], it is that many spaces or tabs.
type Gap int8

const (
	gapBroken = MaxIndent + 1 + iota // after one line break
	gapStart
)

// Next returns what is left after b, or a negative number if b cannot come next.
func (g Gap) Next(b byte) Gap {
	switch {
	case b == '\n' && g > MaxIndent:
		return g - 1
	case b == ' ' && g == gapStart:
		return 0
	case (b == ' ' || b == '\t') && g != gapStart:
		return min(g, MaxIndent) - 1
	}
	return -1
}

var spaces = func() (nodes [gapStart + 1]*Node) {
	for gap := range Gap(len(nodes)) {
		n := &Node{kind: kindSpace, key: hash(kindSpace, Key{uint64(gap)}, Key{}), least: int32(gap)}
		n.flags, n.leads, n.nullable = irregular, leadsSpace, true
		for _, b := range []byte(" \t\n") {
			if gap.Next(b) >= 0 {
				n.first.Add(b)
			}
		}
		nodes[gap] = n
	}
	return nodes
}()

// InGap reports whether the node may begin with what is left of a [Space], even if that is nothing.
func (n *Node) InGap() bool { return n.leads&leadsSpace != 0 }

// CutGap returns the white space that every text of the node begins with, and what follows it.
// The node that it returns is nil if there is none.
func (n *Node) CutGap() (Gap, *Node) {
	if n.kind != kindSeq || n.head.kind != kindSpace {
		return 0, nil
	}
	return Gap(n.head.least), n.tail
}
