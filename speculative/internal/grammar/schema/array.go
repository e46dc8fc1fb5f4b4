package schema

import (
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

func (c *compiler) writeArray(a *array) *expr.Node {
	c.fail(a.refusal)
	l := list{compiler: c, open: openArray, end: endArray, size: a.size}
	tallies, slots := a.tallies, len(a.prefix)
	for _, t := range tallies {
		l.keyword, slots = t.schema.schema, max(slots, t.from)
	}
	slots = min(slots, a.size.most)
	if a.unique != nil && a.size.most > 1 {
		l.keyword, tallies = a.unique, slices.Concat(tallies, c.eachOnce(a))
	}
	for _, t := range tallies {
		l.tallies = append(l.tallies, t.count)
	}
	items := func(i int) []element {
		shares := []share{{value: a.item(i)}}
		for j, t := range tallies {
			if i >= t.from {
				shares = l.split(shares, j, t.schema)
			}
		}
		return l.elements(nil, shares)
	}
	for i := range slots {
		l.slots = append(l.slots, slot{elements: items(i)})
	}
	if slots < a.size.most {
		l.others = items(slots)
	}
	return l.write()
}

// eachOnce turns uniqueItems into a tally for each value, which needs the items to be constants.
func (c *compiler) eachOnce(a *array) (tallies []tally) {
	type value struct {
		kind kind
		key  string
	}
	seen := map[value]bool{}
	add := func(k kind, key, text string) {
		if !seen[value{k, key}] && len(seen) <= maxTallies {
			seen[value{k, key}] = true
			v := c.newNode(k)
			v.text, v.parent, v.name = text, a.unique.parent, a.unique.name
			tallies = append(tallies, tally{0, literal{schema: c.schemaOf(v)}, span{0, 1}})
		}
	}
	for i := range min(len(a.prefix)+1, a.size.most) {
		s := c.values(a.item(i))
		listed := len(s.arrays)+len(s.objects) == 0
		for k := kindNull; k <= kindTrue; k <<= 1 {
			if s.atoms&k != 0 {
				add(k, "", "")
			}
		}
		for _, n := range s.numbers {
			listed = listed && n.values != nil && c.spend(len(n.values))
			for _, v := range n.values {
				add(kindNumber, v.key, v.spelling)
			}
		}
		for _, s := range s.strings {
			listed = listed && s.values != nil && c.spend(len(s.values))
			for _, v := range s.values {
				add(kindString, v, v)
			}
		}
		if !listed || len(seen) > maxTallies {
			c.fail(unsupported(a.unique, "a grammar can keep items apart only if they come from a short enum"))
			return nil
		}
	}
	return tallies
}
