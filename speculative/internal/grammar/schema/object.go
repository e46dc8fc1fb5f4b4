package schema

import (
	"cmp"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// counts returns how many of the named members must be present, and how many may be.
func (o *object) counts() (required, allowed int) {
	for _, m := range o.members {
		if m.required {
			required++
		}
		if m.value != never {
			allowed++
		}
	}
	return required, allowed
}

// writeObject puts the named members in order, and then the free ones. A grammar cannot keep a free
// key from coming twice, so it refuses what a repeated key could spoil.
func (c *compiler) writeObject(o *object) *expr.Node {
	l := list{compiler: c, open: openObject, end: endObject, size: o.size, slots: make([]slot, 0, len(o.members))}
	for _, witness := range o.some {
		l.keyword, l.tallies = witness.keyword, append(l.tallies, span{1, unbounded})
	}
	for _, m := range o.members {
		shares := []share{{value: m.value}}
		for i, witness := range o.some {
			if c.hasKey(witness.keys, m.name) {
				shares = l.split(shares, i, witness.value)
			}
		}
		c.spend(len(m.name) / 16)
		elements := l.elements(expr.Text(spell(m.name)+":"), shares)
		if l.slots = append(l.slots, slot{elements, !m.required}); m.required {
			if l.needed = len(l.slots); len(elements) == 0 {
				return expr.None
			}
		}
	}
	required, allowed := o.counts()
	if required < o.size.most {
		for _, r := range c.regions(o) {
			l.others = append(l.others, l.freeMembers(o, r)...)
		}
	}
	if len(l.others) > 0 && o.size.least > required+1 {
		c.fail(unsupported(o.counted, "a grammar cannot tell whether two keys that the schema does not name differ"))
	}
	if l.size.least <= required {
		l.size.least = 0
	}
	if len(l.others) == 0 && l.size.most >= allowed {
		l.size.most = unbounded
	}
	return l.write()
}

// A region is the free keys that the same rules apply to.
type region struct {
	keys      *expr.Node
	value     *term
	witnesses []int
}

func (l *list) freeMembers(o *object, r region) []element {
	shares := []share{{value: r.value}}
	for _, i := range r.witnesses {
		if shares = l.split(shares, i, o.some[i].value); len(shares) > 1 {
			l.fail(unsupported(o.some[i].keyword, "under not, oneOf or if, it asks for a value that a repeated key could replace"))
		}
	}
	return l.elements(expr.Seq(quoted(r.keys), colon), shares)
}

// regions divides the keys that o does not name, and leaves out those that can have no value.
func (c *compiler) regions(o *object) []region {
	regions := []region{{keys: expr.Anything}}
	divide := func(rule keyRule, keys *expr.Node, apply func(*region)) {
		var parts []region
		for _, r := range regions {
			in, out := r, r
			in.keys, out.keys = expr.And(r.keys, keys), expr.And(r.keys, expr.Not(keys))
			apply(&in)
			for _, part := range [...]region{in, out} {
				if c.spend(costOfNode) && part.value != never && c.live(part.keys, rule.keyword) {
					parts = append(parts, part)
				}
			}
		}
		if regions = parts; len(parts) > maxAlternatives {
			c.fail(tooComplex(rule.keyword, "its patterns overlap in more than %d ways", maxAlternatives))
		}
	}
	for _, rule := range o.every {
		rule.keys.declared = nil // These are all members.
		divide(rule, c.keys(rule.keys), func(r *region) { r.value = c.and(r.value, c.term(rule.value)) })
	}
	if len(regions) == 0 {
		return nil
	}
	for i, rule := range o.some {
		divide(rule, c.keys(rule.keys), func(r *region) { r.witnesses = concat(c, r.witnesses, []int{i}) })
	}
	names := make([]string, len(o.members))
	for i, m := range o.members {
		names[i] = m.name
	}
	divide(keyRule{keyword: c.at}, c.anyOfTexts(names, verbatim), func(r *region) { r.value = never })
	return regions
}

func (c *compiler) keys(keys keySet) *expr.Node {
	n := cmp.Or(keys.pattern, expr.None)
	if keys.declared != nil {
		var names []string
		for _, p := range c.children(keys.declared, kindObject) {
			names = append(names, p.name)
		}
		n = expr.Alt(n, c.anyOfTexts(names, verbatim))
	}
	if keys.names != nil {
		n = expr.Alt(n, c.anyOfStrings(c.values(keys.names).strings))
	}
	if keys.outside {
		return expr.Not(n)
	}
	return n
}
