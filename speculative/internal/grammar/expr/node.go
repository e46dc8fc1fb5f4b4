// Package expr is the form that every grammar is compiled to, and its derivatives.
//
// A [Node] stands for a set of texts. Nodes are immutable and may be shared freely: building one
// costs time in its own parts alone, whatever is below them. Choices may be ambiguous.
//
// A node is regular if it is made of [Text], [Chars], [Pattern], [Seq], [Alt], [Repeat], [And] and
// [Not] alone. It is then a set of strings of characters, which the output has as UTF-8 or, under
// [Escaped], as in a JSON string. [Rule] gives recursion, and [Finish] makes a node ready to match.
package expr

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

type kind uint8

const (
	kindNone    kind = iota
	kindEmpty        // the empty text
	kindText         // text
	kindChars        // one character of class
	kindBytes        // one byte of first
	kindSeq          // head, then tail
	kindAlt          // any of parts
	kindRepeat       // head, from least to most times
	kindAnd          // all of parts
	kindNot          // anything but head
	kindPlain        // head, which is regular and known to match something
	kindEscaped      // head, as in a JSON string
	kindRule         // head, which may lead back here
	kindSpace        // white space, of which the [Gap] least is left
	kindMarker       // the marker text, before a vocabulary is known
	kindToken        // the token least
	kindFree         // text without the markers in parts; text is how it ends, if that begins one
	kindTrimmed      // head, after one space has been dropped
)

// flags are what a node has if a part of it does.
type flags uint8

const (
	irregular flags = 1 << iota
	unchecked       // it has an And or Not that may match nothing
	unlinked        // it has a rule that Finish has not seen
	marked          // it has markers, which Bind has not seen
	counted         // it has a repeat with a large count
	recursive       // it has a finished rule
)

// leads are what a node may begin with, besides bytes.
type leads uint8

const (
	leadsSpace leads = 1 << iota
	leadsFree
	leadsAny // free text with no spelled marker
	leadsToken
)

// unbounded is a count or a length without a limit.
const unbounded = math.MaxInt32

// A Node is a set of texts.
type Node struct {
	key      Key
	first    ByteSet // has at least the bytes that a text may begin with
	kind     kind
	flags    flags
	leads    leads
	nullable bool
	depth    int32
	// shortest and longest bound the characters in a text of a regular node.
	shortest, longest int32
	least, most       int32
	head, tail        *Node
	parts             []*Node
	text              string
	class             Class
}

// A Key is a hash of a node's structure, which is wide enough to stand for it.
type Key [2]uint64

// The seeds are secret, so that no request can be made to collide with another.
var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func hash(k kind, a, b Key) Key {
	all := [5]uint64{uint64(k), a[0], a[1], b[0], b[1]}
	return Key{maphash.Comparable(seeds[0], all), maphash.Comparable(seeds[1], all)}
}

func hashText(k kind, text string) Key {
	return hash(k, Key{maphash.String(seeds[0], text), maphash.String(seeds[1], text)}, Key{})
}

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k[0], other[0]), cmp.Compare(k[1], other[1]))
}

// Key is the same for nodes of the same structure. Before [Finish], each rule differs from every other.
func (n *Node) Key() Key { return n.key }

// Regular reports whether the node may be given to [And], [Not] and [Escaped].
func (n *Node) Regular() bool { return n.flags&irregular == 0 }

// Nullable reports whether a regular or finished node matches the empty text.
func (n *Node) Nullable() bool { return n.nullable }

var (
	// None matches nothing. The constructors return it for what is plainly empty, and [Finish] for all that is.
	None = &Node{kind: kindNone, key: hashText(kindNone, "")}
	// Empty matches the empty text.
	Empty = &Node{kind: kindEmpty, key: hashText(kindEmpty, ""), nullable: true}
	// AnyChar matches one character, and Anything any number.
	AnyChar  = Chars(0, utf8.MaxRune)
	Anything = repeat(AnyChar, 0, unbounded)
)

// Text matches text, which must be valid UTF-8.
func Text(text string) *Node {
	return newText(text, hashText(kindText, text), int32(min(utf8.RuneCountInString(text), unbounded)))
}

func newText(text string, key Key, chars int32) *Node {
	if text == "" {
		return Empty
	}
	n := &Node{kind: kindText, key: key, text: text, shortest: chars, longest: chars}
	n.first.Add(text[0])
	return n
}

// Texts matches any of the texts, which must be valid UTF-8. They share their prefixes, so a
// derivative does not look at them all.
func Texts(texts []string) *Node {
	return sortedTexts(slices.Compact(slices.Sorted(slices.Values(texts))), 0)
}

// sortedTexts matches what follows the first so many bytes of distinct texts, which all share those.
func sortedTexts(texts []string, from int) *Node {
	var ways []*Node
	for len(texts) > 0 {
		first := texts[0][from:]
		_, shared := utf8.DecodeRuneInString(first)
		alike := 1
		for shared > 0 && alike < len(texts) && strings.HasPrefix(texts[alike][from:], first[:shared]) {
			alike++
		}
		if alike == 1 {
			ways, texts = append(ways, Text(first)), texts[1:]
			continue
		}
		for last := texts[alike-1][from:]; shared < len(first) && first[shared] == last[shared]; {
			shared++
		}
		for shared < len(first) && !utf8.RuneStart(first[shared]) {
			shared--
		}
		ways, texts = append(ways, seq(Text(first[:shared]), sortedTexts(texts[:alike], from+shared))), texts[alike:]
	}
	return Alt(ways...)
}

// Chars matches one character in any of the ranges, which are pairs of a first and a last
// character, in any order. Surrogates are not characters.
func Chars(ranges ...rune) *Node { return newChars(NewClass(ranges...)) }

func newChars(class Class) *Node {
	if len(class) == 0 {
		return None
	}
	return &Node{kind: kindChars, key: class.key(), first: class.firstBytes(), class: class, shortest: 1, longest: 1}
}

// Seq matches its parts in turn.
func Seq(parts ...*Node) *Node {
	all := Empty
	for _, part := range slices.Backward(parts) {
		all = seq(part, all)
	}
	return all
}

func seq(head, tail *Node) *Node {
	switch {
	case head == None || tail == None:
		return None
	case head == Empty:
		return tail
	case tail == Empty:
		return head
	}
	n := &Node{
		kind: kindSeq, key: hash(kindSeq, head.key, tail.key), head: head, tail: tail,
		first: head.first, leads: head.leads, flags: head.flags | tail.flags,
		nullable: head.nullable && tail.nullable, depth: max(head.depth, tail.depth) + 1,
		shortest: saturate(int64(head.shortest) + int64(tail.shortest)),
		longest:  saturate(int64(head.longest) + int64(tail.longest)),
	}
	if head.nullable {
		n.first, n.leads = n.first.or(tail.first), n.leads|tail.leads
	}
	return n
}

func saturate(count int64) int32 { return int32(min(count, unbounded)) }

// Alt matches what any of its parts does.
func Alt(parts ...*Node) *Node {
	parts = slices.DeleteFunc(slices.Clone(parts), func(n *Node) bool { return n == None })
	// The keys of unfinished rules are random, and must not decide the order in which Finish meets them.
	if !slices.ContainsFunc(parts, func(n *Node) bool { return n.flags&unlinked != 0 }) {
		parts = distinct(parts, None)
	}
	switch len(parts) {
	case 0:
		return None
	case 1:
		return parts[0]
	}
	n := &Node{kind: kindAlt, parts: parts, shortest: unbounded}
	for _, part := range parts {
		n.include(part)
		n.first, n.leads, n.nullable = n.first.or(part.first), n.leads|part.leads, n.nullable || part.nullable
		n.shortest, n.longest = min(n.shortest, part.shortest), max(n.longest, part.longest)
	}
	if n.Regular() && slices.Contains(parts, Anything) {
		return Anything
	}
	return n
}

// distinct sorts nodes in place, and removes repeats and the one that changes nothing.
func distinct(nodes []*Node, neutral *Node) []*Node {
	nodes = slices.DeleteFunc(nodes, func(n *Node) bool { return n == neutral })
	slices.SortFunc(nodes, func(a, b *Node) int { return a.key.compare(b.key) })
	return slices.CompactFunc(nodes, func(a, b *Node) bool { return a.key == b.key })
}

func (n *Node) include(part *Node) {
	n.key, n.flags, n.depth = hash(n.kind, n.key, part.key), n.flags|part.flags, max(n.depth, part.depth+1)
}

// Optional matches n or the empty text.
func Optional(n *Node) *Node { return Repeat(n, 0, 1) }

// Repeat matches n from least to most times, or any number from least if most is negative. Its
// size does not depend on the counts. One of 2³¹−1 or more is beyond any output.
func Repeat(n *Node, least, most int) *Node {
	if most < 0 {
		most = math.MaxInt
	}
	if least > most {
		return None
	}
	if n.key == AnyChar.key && least <= 0 && most >= unbounded {
		return Anything
	}
	return repeat(n, saturate(int64(max(least, 0))), saturate(int64(most)))
}

func repeat(n *Node, least, most int32) *Node {
	if n.nullable {
		least = 0
	}
	switch {
	case most == 0 || n == Empty || n == None && least == 0:
		return Empty
	case n == None || least == 1 && most == 1:
		return n
	}
	flags := n.flags
	if least > largeCount || most > largeCount && most < unbounded {
		flags |= counted
	}
	return &Node{
		kind: kindRepeat, key: hash(kindRepeat, n.key, Key{uint64(least), uint64(most)}), head: n, least: least, most: most,
		first: n.first, leads: n.leads, flags: flags, nullable: least == 0, depth: n.depth + 1,
		shortest: saturate(int64(n.shortest) * int64(least)), longest: saturate(int64(n.longest) * int64(most)),
	}
}

// And matches what all of its parts do. They must be regular.
func And(parts ...*Node) *Node {
	var flat []*Node
	for _, part := range parts {
		if part = mustBeRegular(part); part.kind == kindAnd {
			flat = append(flat, part.parts...)
		} else {
			flat = append(flat, part)
		}
	}
	flat = distinct(flat, Anything)
	switch len(flat) {
	case 0:
		return Anything
	case 1:
		return flat[0]
	}
	n := &Node{kind: kindAnd, parts: flat, flags: unchecked, first: allBytes, nullable: true, longest: unbounded}
	for _, part := range flat {
		n.include(part)
		n.first, n.nullable = n.first.and(part.first), n.nullable && part.nullable
		n.shortest, n.longest = max(n.shortest, part.shortest), min(n.longest, part.longest)
	}
	if n.first == (ByteSet{}) && n.nullable {
		return Empty
	} else if n.first == (ByteSet{}) || n.shortest > n.longest {
		return None
	}
	return n
}

// Not matches every string of characters that n does not. It must be regular.
func Not(n *Node) *Node {
	switch n = mustBeRegular(n); {
	case n == None:
		return Anything
	case n == Anything:
		return None
	case n.kind == kindNot:
		return n.head
	}
	not := &Node{kind: kindNot, head: n, flags: unchecked, first: AnyChar.first, nullable: !n.nullable, longest: unbounded}
	not.include(n)
	return not
}

// Escaped matches the strings of n, which must be regular, as they are written between the quotes
// of a JSON string. So patterns and lengths apply to the string's value.
//
// A character may have any spelling that JSON has, but of printable ASCII only "&'<>\ may be written
// with \u. A fixed string, such as a key, is better given as the [Text] of one spelling, which is then forced.
func Escaped(n *Node) *Node {
	if n = mustBeRegular(n); n == None || n == Empty {
		return n
	}
	e := &Node{kind: kindEscaped, head: n, flags: irregular, first: n.first.and(unescapedBytes), nullable: n.nullable}
	e.first.Add('\\')
	e.include(n)
	return e
}

func mustBeRegular(n *Node) *Node {
	if !n.Regular() {
		panic("expr: the node is not regular")
	}
	if n.kind == kindPlain {
		return n.head
	}
	return n
}
