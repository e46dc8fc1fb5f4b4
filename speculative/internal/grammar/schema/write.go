package schema

import (
	"cmp"
	"fmt"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

var (
	atoms = map[kind]*expr.Node{kindNull: expr.Text("null"), kindFalse: expr.Text("false"), kindTrue: expr.Text("true")}
	quote = expr.Text(`"`)
)

// write returns the expression of a set's JSON texts.
func (c *compiler) write(s *set) *expr.Node {
	n, begun := c.written[s]
	switch {
	case c.err != nil:
		return expr.None
	case c.common[s] != nil:
		return c.common[s]
	case begun && n == nil:
		n, c.rules[s] = expr.Rule()
		c.written[s] = n
		return n
	case begun:
		return n
	}
	c.written[s] = nil
	var ways []*expr.Node
	for k := kindNull; k <= kindTrue; k <<= 1 {
		if s.atoms&k != 0 {
			ways = append(ways, atoms[k])
		}
	}
	ways = writeEach(c, ways, s.numbers, (*compiler).writeNumber)
	ways = writeEach(c, ways, s.strings, (*compiler).writeString)
	ways = writeEach(c, ways, s.arrays, (*compiler).writeArray)
	ways = writeEach(c, ways, s.objects, (*compiler).writeObject)
	n = expr.Alt(ways...)
	if define := c.rules[s]; define != nil {
		define(n)
		return c.written[s]
	}
	c.written[s] = n
	return n
}

func writeEach[T any](c *compiler, ways []*expr.Node, alternatives []*T, write func(*compiler, *T) *expr.Node) []*expr.Node {
	for _, a := range alternatives {
		if !c.spend(costOfNode) {
			break
		}
		n := cmp.Or(c.common[a], c.written[a])
		if n == nil {
			n = write(c, a)
			c.written[a] = n
		}
		ways = append(ways, n)
	}
	return ways
}

func (c *compiler) writeTerm(t *term) *expr.Node {
	if t != nil && t != never {
		defer func(outer *node) { c.at = outer }(c.at)
		c.at = t.literals[0].schema
	}
	return c.write(c.values(t))
}

func (c *compiler) writeString(s *str) *expr.Node {
	if s.values == nil {
		return quoted(c.anyOfStrings([]*str{s}))
	}
	c.fail(s.refusal)
	return c.anyOfTexts(s.values, spell)
}

func quoted(characters *expr.Node) *expr.Node {
	return expr.Seq(quote, expr.Escaped(characters), quote)
}

// spell returns a JSON string with no more escapes than it needs. A key or a constant has only this
// spelling, so that its text is forced.
func spell(text string) string {
	out := append(make([]byte, 0, len(text)+2), '"')
	for _, b := range []byte(text) {
		switch {
		case b == '"' || b == '\\':
			out = append(out, '\\', b)
		case b >= ' ':
			out = append(out, b)
		case b >= '\b' && b <= '\r' && b != '\v':
			out = append(out, '\\', "btnvfr"[b-'\b'])
		default:
			out = fmt.Appendf(out, `\u%04x`, b)
		}
	}
	return string(append(out, '"'))
}

func verbatim(text string) string { return text }

func (c *compiler) anyOfTexts(texts []string, spell func(string) string) *expr.Node {
	spelled := make([]string, len(texts))
	for i, text := range texts {
		if !c.spend(costOfNode + len(text)/16) {
			return expr.None
		}
		spelled[i] = spell(text)
	}
	return expr.Texts(spelled)
}

// anyOfStrings returns the characters of the alternatives, and refuses any that is not exact.
func (c *compiler) anyOfStrings(alternatives []*str) *expr.Node {
	var ways []*expr.Node
	for _, s := range alternatives {
		if n := c.characters(s); c.live(n, cmp.Or(s.keyword, c.at)) {
			c.fail(s.refusal)
			ways = append(ways, n)
		}
	}
	return expr.Alt(ways...)
}

// characters returns the values of s, without quotes or escapes.
func (c *compiler) characters(s *str) *expr.Node {
	if s.values != nil {
		return c.anyOfTexts(s.values, verbatim)
	}
	c.spend(costOfNode)
	n := expr.And(cmp.Or(s.pattern, expr.Anything), repeat(expr.AnyChar, s.size))
	if s.excluded != nil {
		n = expr.And(n, expr.Not(c.anyOfTexts(s.excluded, verbatim)))
	}
	return n
}

func repeat(n *expr.Node, count span) *expr.Node {
	if count.most >= unbounded {
		count.most = -1
	}
	return expr.Repeat(n, count.least, count.most)
}
