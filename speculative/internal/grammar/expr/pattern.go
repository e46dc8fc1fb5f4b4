package expr

import (
	"regexp/syntax"
	"slices"
	"unicode"

	"github.com/eaglet/eaglet/internal/fault"
)

// Pattern matches the strings that re matches as a whole or, with search, anywhere within them.
// The anchors of a text may be anywhere in it. Word boundaries and the anchors of lines are errors
// that wrap [errors.ErrUnsupported]. Do not simplify re first, since that writes out its counts.
func Pattern(re *syntax.Regexp, search bool) (*Node, error) {
	var r patternReader
	all := r.convert(re)
	if search {
		all = anywhere(Anything).then(all).then(anywhere(Anything))
	}
	return all[atStart|atEnd], r.err
}

// anchored is what a part of a pattern matches, by which ends of the text it touches. Touching an
// end only adds to that.
type anchored [4]*Node

const atStart, atEnd = 1, 2

func anywhere(n *Node) anchored { return anchored{n, n, n, n} }

func (a anchored) free() bool { return a[0] == a[atStart|atEnd] }

// byEnds calls build for each set of ends, or once if that is enough.
func byEnds(free bool, build func(ends int) *Node) anchored {
	if free {
		return anywhere(build(0))
	}
	return anchored{build(0), build(1), build(2), build(3)}
}

func (a anchored) then(b anchored) anchored {
	return byEnds(a.free() && b.free(), func(ends int) *Node {
		left, right := a[ends&atStart], b[ends&atEnd]
		ways := []*Node{seq(left, right)}
		// Where one is empty, the other touches both ends.
		if left.nullable && b[ends].key != right.key {
			ways = append(ways, b[ends])
		}
		if right.nullable && a[ends].key != left.key {
			ways = append(ways, a[ends])
		}
		if a[ends].nullable && b[ends].nullable && !ways[0].nullable {
			ways = append(ways, Empty)
		}
		return Alt(ways...)
	})
}

func (a anchored) repeat(least, most int) anchored {
	if a.free() || most == 0 {
		return anywhere(Repeat(a[0], least, most))
	}
	return byEnds(false, func(ends int) *Node {
		first, last, least := a[ends&atStart], a[ends&atEnd], least
		if first.nullable || last.nullable {
			least = 0 // empty matches at an end make up the count
		}
		var ways []*Node
		if least == 0 || a[ends].nullable {
			ways = append(ways, Empty)
		}
		if least <= 1 {
			ways = append(ways, a[ends])
		}
		if most != 1 {
			ways = append(ways, Seq(first, Repeat(a[0], least-2, most-2), last))
		}
		return Alt(ways...)
	})
}

type patternReader struct{ err error }

func (r *patternReader) convert(re *syntax.Regexp) anchored {
	parts := make([]anchored, len(re.Sub))
	for i, sub := range re.Sub {
		parts[i] = r.convert(sub)
	}
	switch re.Op {
	case syntax.OpNoMatch:
		return anywhere(None)
	case syntax.OpEmptyMatch:
		return anywhere(Empty)
	case syntax.OpLiteral:
		return anywhere(literal(re))
	case syntax.OpCharClass:
		return anywhere(Chars(re.Rune...))
	case syntax.OpAnyCharNotNL:
		return anywhere(Chars(0, '\n'-1, '\n'+1, unicode.MaxRune))
	case syntax.OpAnyChar:
		return anywhere(AnyChar)
	case syntax.OpBeginText:
		return anchored{None, Empty, None, Empty}
	case syntax.OpEndText:
		return anchored{None, None, Empty, Empty}
	case syntax.OpCapture:
		return parts[0]
	case syntax.OpStar:
		return parts[0].repeat(0, -1)
	case syntax.OpPlus:
		return parts[0].repeat(1, -1)
	case syntax.OpQuest:
		return parts[0].repeat(0, 1)
	case syntax.OpRepeat:
		return parts[0].repeat(re.Min, re.Max)
	case syntax.OpConcat:
		all := anywhere(Empty)
		for _, part := range slices.Backward(parts) {
			all = part.then(all)
		}
		return all
	case syntax.OpAlternate:
		return byEnds(!slices.ContainsFunc(parts, func(a anchored) bool { return !a.free() }), func(ends int) *Node {
			ways := make([]*Node, len(parts))
			for i, part := range parts {
				ways[i] = part[ends]
			}
			return Alt(ways...)
		})
	}
	r.err = fault.Unsupported("%s in a pattern", re)
	return anywhere(None)
}

func literal(re *syntax.Regexp) *Node {
	if re.Flags&syntax.FoldCase == 0 && !slices.ContainsFunc(re.Rune, func(char rune) bool { return !allChars.Has(char) }) {
		return Text(string(re.Rune))
	}
	chars := make([]*Node, len(re.Rune))
	for i, char := range re.Rune {
		cases := []rune{char, char}
		for other := unicode.SimpleFold(char); re.Flags&syntax.FoldCase != 0 && other != char; other = unicode.SimpleFold(other) {
			cases = append(cases, other, other)
		}
		chars[i] = Chars(cases...)
	}
	return Seq(chars...)
}
