package expr

import (
	"slices"
	"strings"
)

// Marker matches the token with that text or, if [Bind] finds none, the text. It may not be in a rule.
func Marker(text string) *Node {
	if text == "" {
		return Empty
	}
	return &Node{kind: kindMarker, key: hashText(kindMarker, text), text: text, flags: irregular | marked}
}

// Token matches one token, whatever its text.
func Token(id int) *Node {
	return &Node{kind: kindToken, key: hash(kindToken, Key{uint64(id)}, Key{}), least: int32(id), flags: irregular, leads: leadsToken}
}

// Free matches any bytes and special tokens that have none of the markers. It may not be in a rule.
func Free(markers ...string) *Node {
	parts := make([]*Node, len(markers))
	for i, marker := range markers {
		parts[i] = Marker(marker)
	}
	return newFree(distinct(parts, Empty), "")
}

// newFree returns free text that so far ends with begun, the start of a marker that is spelled.
func newFree(markers []*Node, begun string) *Node {
	n := &Node{
		kind: kindFree, key: hashText(kindFree, begun), parts: markers, text: begun,
		first: allBytes, flags: irregular, leads: leadsFree | leadsAny, nullable: true,
	}
	for _, marker := range markers {
		if n.include(marker); marker.kind == kindText {
			n.leads &^= leadsAny
		}
	}
	return n
}

// Trimmed matches what n does once a space has been dropped from the start of the text. Tokens
// that match as a whole are not text.
func Trimmed(n *Node) *Node {
	if n == None {
		return None
	}
	trimmed := &Node{kind: kindTrimmed, head: n, first: n.first, flags: irregular, leads: n.leads, nullable: n.nullable}
	trimmed.first.Add(' ')
	trimmed.include(n)
	return trimmed
}

// InFreeText reports whether the node may begin with [Free].
func (n *Node) InFreeText() bool { return n.leads&leadsFree != 0 }

// TakesAnyBytes reports whether the node plainly has a derivative by any string of bytes.
func (n *Node) TakesAnyBytes() bool { return n.leads&leadsAny != 0 }

// TakesTokens reports whether [Deriver.Token] may give anything but [None].
func (n *Node) TakesTokens() bool { return n.leads&(leadsFree|leadsToken) != 0 }

// Bind replaces each marker of a finished node with its token, which find gives, or else its text.
func Bind(n *Node, find func(marker string) (id int, found bool)) *Node {
	bound := map[Key]*Node{}
	var bind func(n *Node) *Node
	bind = func(n *Node) *Node {
		if n.flags&marked == 0 {
			return n
		}
		if done, ok := bound[n.key]; ok {
			return done
		}
		var done *Node
		switch n.kind {
		case kindMarker:
			if id, found := find(n.text); found {
				done = Token(id)
			} else {
				done = Text(n.text)
			}
		case kindFree:
			markers := make([]*Node, len(n.parts))
			for i, marker := range n.parts {
				markers[i] = bind(marker)
			}
			done = newFree(markers, "")
		default:
			done = n.with(bind)
		}
		bound[n.key] = done
		return done
	}
	return bind(n)
}

// Token returns the derivative of a finished and bound node by a token as a whole. Free text takes
// it only if it is special: any other token goes in as bytes.
func (d *Deriver) Token(n *Node, id int, special bool) *Node {
	v := derivation{Deriver: d, byToken: true}
	is := func(n *Node) bool { return n.kind == kindToken && int(n.least) == id }
	v.leaf = func(v *derivation, n *Node) *Node {
		switch {
		case is(n):
			return Empty
		case n.kind == kindFree && special && !slices.ContainsFunc(n.parts, is):
			return n
		case n.kind == kindTrimmed:
			return Trimmed(v.derive(n.head))
		}
		return None
	}
	return v.derive(n)
}

// Union matches what either of two derivatives does.
func (d *Deriver) Union(a, b *Node) *Node { return d.union(a, b) }

func (v *derivation) afterFree(n *Node) *Node {
	text, begun := n.text+string([]byte{v.first}), ""
	for _, marker := range n.parts {
		if v.within != nil && marker.key == v.within.key {
			return None
		} else if marker.kind != kindText {
			continue
		}
		v.Spend(len(marker.text))
		for _, b := range []byte(marker.text) {
			if b == v.first {
				v.same = v.same.and(byteRange(b, b))
			} else {
				v.same = v.same.minus(byteRange(b, b))
			}
		}
		if strings.HasSuffix(text, marker.text) {
			return None
		}
		for start := range len(text) - len(begun) {
			if strings.HasPrefix(marker.text, text[start:]) {
				begun = text[start:]
				break
			}
		}
	}
	if begun == n.text {
		return n
	}
	return newFree(n.parts, begun)
}
