package schema

import (
	"errors"
	"regexp/syntax"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// pattern translates a text of the keyword k, once for the document.
func (c *compiler) pattern(k *node, text string) (*expr.Node, error) {
	if n := c.patterns[text]; n != nil {
		return n, nil
	}
	if !c.spend(1) {
		return nil, c.err
	}
	n, size, err := translate(text)
	c.spend(costOfNode * size)
	if err != nil {
		return nil, unsupported(k, "%q has no exact translation (%v)", brief(text), err)
	}
	c.patterns[text] = n
	return n, nil
}

// translate returns the strings in which a pattern finds a match, and a measure of the work done.
func translate(text string) (n *expr.Node, size int, err error) {
	p := patternParser{rest: text}
	tree := p.parse()
	switch {
	case p.err != nil:
		return nil, p.size, p.err
	case !p.lookahead:
		n, err = expr.Pattern(tree, true)
		return n, p.size, err
	}
	var t lookaheads
	rest := t.before(tree, anyRest)
	return expr.Alt(rest.atStart, expr.Seq(expr.AnyChar, expr.Anything, rest.later)), p.size + t.size, t.err
}

// A remainder is what the rest of a string may be: where that is all of it, and where it is not.
type remainder struct{ atStart, later *expr.Node }

var anyRest = remainder{expr.Anything, expr.Anything}

// lookaheads translates a pattern from its end backwards, so that a lookahead is an intersection
// with all that follows it.
type lookaheads struct {
	size int
	err  error
}

// before returns the remainders that begin with a match of re, and go on as next.
func (t *lookaheads) before(re *syntax.Regexp, next remainder) remainder {
	if t.size += 4; t.size > maxPattern {
		t.err = errors.New("it repeats a lookahead too often")
	}
	switch {
	case t.err != nil:
		return next
	case !t.asserts(re):
		var n *expr.Node
		n, t.err = expr.Pattern(re, false)
		later := expr.Seq(n, next.later)
		if !n.Nullable() || next.atStart == next.later {
			return remainder{later, later}
		}
		return remainder{expr.Alt(next.atStart, expr.Seq(expr.And(n, expr.Not(expr.Empty)), next.later)), later}
	}
	switch re.Op {
	case syntax.OpBeginText:
		next.later = expr.None
	case syntax.OpEndText:
		next = next.join(expr.And, remainder{expr.Empty, expr.Empty})
	case syntax.OpCapture:
		seen := t.before(re.Sub[0], anyRest)
		if re.Name == notAhead {
			seen = remainder{expr.Not(seen.atStart), expr.Not(seen.later)}
		}
		next = next.join(expr.And, seen)
	case syntax.OpConcat:
		for _, part := range slices.Backward(re.Sub) {
			next = t.before(part, next)
		}
	case syntax.OpAlternate:
		ways := remainder{expr.None, expr.None}
		for _, part := range re.Sub {
			ways = ways.join(expr.Alt, t.before(part, next))
		}
		next = ways
	case syntax.OpRepeat:
		if re.Max < 0 {
			t.err = errors.New("it repeats a lookahead, or an anchor beside one, without a bound")
		}
		end := next
		for turn := re.Max; turn > 0 && t.err == nil; turn-- {
			if next = t.before(re.Sub[0], next); turn > re.Min {
				next = next.join(expr.Alt, end)
			}
		}
	}
	return next
}

func (a remainder) join(op func(...*expr.Node) *expr.Node, b remainder) remainder {
	later := op(a.later, b.later)
	if a.atStart == a.later && b.atStart == b.later {
		return remainder{later, later}
	}
	return remainder{op(a.atStart, b.atStart), later}
}

// asserts reports whether re has an anchor or a lookahead.
func (t *lookaheads) asserts(re *syntax.Regexp) bool {
	t.size += 1 + len(re.Rune)/2
	return re.Op == syntax.OpBeginText || re.Op == syntax.OpEndText || re.Op == syntax.OpCapture ||
		slices.ContainsFunc(re.Sub, t.asserts)
}

// matches and live share one deriver, and so one limit on work, for the whole schema.
func (c *compiler) matches(n *expr.Node, text string) bool {
	return c.spend(1+len(text)) && c.derived(c.deriver.Matches(n, text), c.at)
}

func (c *compiler) live(n *expr.Node, keyword *node) bool {
	return c.spend(1) && c.derived(c.deriver.Live(n), keyword)
}

func (c *compiler) derived(result bool, keyword *node) bool {
	if c.deriver.Err() != nil {
		c.work = maxWork // so that the error is not hidden
		c.fail(tooComplex(keyword, "its patterns take more than %d steps to compare", expr.MaxWork))
	}
	return result
}
