package schema

import (
	"cmp"
	"math/big"
	"slices"
	"unicode/utf8"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// intersect drops the alternatives that it can see to be empty. Members keep a's order, then b's.
func (c *compiler) intersect(a, b *set) *set {
	switch {
	case a == everything || a == b:
		return b
	case b == everything:
		return a
	}
	return &set{
		atoms:   a.atoms & b.atoms,
		numbers: product(c, a.numbers, b.numbers, anyNumber, (*compiler).intersectNumbers),
		strings: product(c, a.strings, b.strings, anyString, (*compiler).intersectStrings),
		arrays:  product(c, a.arrays, b.arrays, anyArray, (*compiler).intersectArrays),
		objects: product(c, a.objects, b.objects, anyObject, (*compiler).intersectObjects),
	}
}

func product[T any](c *compiler, as, bs []*T, all *T, intersect func(*compiler, *T, *T) *T) (both []*T) {
	switch {
	case len(as) == 1 && as[0] == all:
		return bs
	case len(bs) == 1 && bs[0] == all:
		return as
	}
	for _, a := range as {
		for _, b := range bs {
			if !c.spend(1) {
				return nil
			}
			if a == b {
				both = append(both, a)
			} else if x := intersect(c, a, b); x != nil {
				both = append(both, x)
			}
		}
		c.checkGrowth(max(len(as), len(bs)), len(both))
	}
	return both
}

// checkGrowth limits the alternatives that combining makes. Those that a schema lists are limited only by its size.
func (c *compiler) checkGrowth(before, after int) {
	if after > max(before, maxAlternatives) {
		c.fail(tooComplex(c.at, "it combines into more than %d alternatives", maxAlternatives))
	}
}

// without returns the values of s that l lacks. It negates l only for the alternatives that may
// overlap it, so the disjoint branches of a oneOf cost no more than those of an anyOf.
func (c *compiler) without(s *set, l literal) *set {
	other := c.valuesOf(l)
	if s.kinds()&other.kinds() == 0 {
		return s
	}
	overlap := set{
		atoms:   s.atoms & other.atoms,
		numbers: overlapping(c, s.numbers, other.numbers, (*compiler).intersectNumbers),
		strings: overlapping(c, s.strings, other.strings, (*compiler).sharedStrings),
		arrays:  overlapping(c, s.arrays, other.arrays, (*compiler).intersectArrays),
		objects: overlapping(c, s.objects, other.objects, (*compiler).intersectObjects),
	}
	if overlap.kinds() == 0 {
		return s
	}
	apart := &set{
		atoms:   s.atoms &^ overlap.atoms,
		numbers: except(s.numbers, overlap.numbers),
		strings: except(s.strings, overlap.strings),
		arrays:  except(s.arrays, overlap.arrays),
		objects: except(s.objects, overlap.objects),
	}
	return c.union(apart, c.intersect(new(overlap), c.valuesOf(l.not())))
}

func overlapping[T any](c *compiler, as, bs []*T, intersect func(*compiler, *T, *T) *T) (found []*T) {
	for _, a := range as {
		if slices.ContainsFunc(bs, func(b *T) bool { return c.spend(1) && intersect(c, a, b) != nil }) {
			found = append(found, a)
		}
	}
	return found
}

// except returns all without some, which is in the same order.
func except[T any](all, some []*T) (others []*T) {
	for _, x := range all {
		if len(some) > 0 && some[0] == x {
			some = some[1:]
		} else {
			others = append(others, x)
		}
	}
	return others
}

// concat never changes its arguments, but may return one of them.
func concat[T any](c *compiler, a, b []T) []T {
	switch {
	case len(a) == 0:
		return b
	case len(b) == 0:
		return a
	}
	c.spend(len(a) + len(b))
	return slices.Concat(a, b)
}

// filter returns the values that are in allowed, unless that is nil, and not in excluded.
func filter[T any](c *compiler, values, allowed, excluded []T, key func(T) string, keep func(T) bool) (kept []T) {
	if !c.spend(len(values) + len(allowed) + len(excluded)) {
		return nil
	}
	var in map[string]bool
	if len(values) > 1 {
		in = make(map[string]bool, len(allowed)+len(excluded))
		for _, v := range allowed {
			in[key(v)] = true
		}
		for _, v := range excluded {
			in[key(v)] = false
		}
	}
	for _, v := range values {
		k := key(v)
		ok, listed := in[k]
		if in == nil {
			same := func(w T) bool { return key(w) == k }
			listed = slices.ContainsFunc(excluded, same)
			ok = !listed && slices.ContainsFunc(allowed, same)
		}
		if (ok || !listed && allowed == nil) && keep(v) {
			kept = append(kept, v)
		}
	}
	return kept
}

func (c *compiler) intersectNumbers(a, b *number) *number {
	if a.values == nil {
		a, b = b, a
	}
	if a.values != nil {
		values := filter(c, a.values, b.values, b.excluded, func(v constant) string { return v.key },
			func(v constant) bool { return c.admits(b, v.value) })
		if values == nil {
			return nil
		}
		return &number{values: values, integer: a.integer || b.integer}
	}
	c.spend(costOfArithmetic)
	x := &number{
		excluded:     concat(c, a.excluded, b.excluded),
		low:          tighter(a.low, b.low, +1),
		high:         tighter(a.high, b.high, -1),
		integer:      a.integer || b.integer,
		multiples:    concat(c, a.multiples, b.multiples),
		nonMultiples: concat(c, a.nonMultiples, b.nonMultiples),
	}
	if x.low.value != nil && x.high.value != nil && (!x.high.admits(x.low.value, -1) || !x.low.admits(x.high.value, +1)) {
		return nil
	}
	for _, d := range x.nonMultiples {
		implies := func(m divisor) bool { return c.divides(d.value, m.value) }
		if x.integer && implies(divisor{value: one}) || slices.ContainsFunc(x.multiples, implies) {
			return nil
		}
	}
	return x
}

var one = big.NewRat(1, 1)

// tighter and admits take the side of the bound that is inside: +1 for a lower bound, -1 for an upper.
func tighter(a, b bound, inside int) bound {
	if b.value == nil || !a.admits(b.value, inside) {
		return a
	}
	return b
}

func (b bound) admits(v *big.Rat, inside int) bool {
	if b.value == nil {
		return true
	}
	side := v.Cmp(b.value)
	return side == inside || side == 0 && !b.exclusive
}

func (c *compiler) divides(d, v *big.Rat) bool {
	return c.spend(costOf(d)+costOf(v)) && new(big.Rat).Quo(v, d).IsInt()
}

// admits tests v against all of n but its lists of constants.
func (c *compiler) admits(n *number, v *big.Rat) bool {
	divides := func(d divisor) bool { return c.divides(d.value, v) }
	return c.spend(costOf(v)) && n.low.admits(v, +1) && n.high.admits(v, -1) && (!n.integer || v.IsInt()) &&
		every(n.multiples, divides) && !slices.ContainsFunc(n.nonMultiples, divides)
}

func every[T any](items []T, test func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !test(item) })
}

func (c *compiler) intersectStrings(a, b *str) *str {
	if a.values == nil {
		a, b = b, a
	}
	refusal := cmp.Or(a.refusal, b.refusal)
	if a.values != nil {
		values := filter(c, a.values, b.values, b.excluded, func(v string) string { return v }, func(v string) bool {
			return (b.size == anySize || b.size.has(utf8.RuneCountInString(v))) && (b.pattern == nil || c.matches(b.pattern, v))
		})
		if values == nil {
			return nil
		}
		return &str{values: values, size: anySize, refusal: refusal}
	}
	size := a.size.intersect(b.size)
	if size.empty() || !c.spend(costOfTerm) {
		return nil
	}
	pattern := cmp.Or(a.pattern, b.pattern)
	if a.pattern != nil && b.pattern != nil {
		if pattern = expr.And(a.pattern, b.pattern); pattern == expr.None {
			return nil
		}
	}
	return &str{
		excluded: concat(c, a.excluded, b.excluded),
		size:     size,
		pattern:  pattern,
		keyword:  cmp.Or(a.keyword, b.keyword),
		refusal:  refusal,
	}
}

// sharedStrings is intersectStrings, with the slower check of patterns against each other.
func (c *compiler) sharedStrings(a, b *str) *str {
	x := c.intersectStrings(a, b)
	if x != nil && x.pattern != nil && !c.live(c.characters(x), c.at) {
		return nil
	}
	return x
}

func (c *compiler) intersectArrays(a, b *array) *array {
	x := &array{
		prefix:  make([]*term, max(len(a.prefix), len(b.prefix))),
		rest:    c.and(a.rest, b.rest),
		size:    a.size.intersect(b.size),
		tallies: concat(c, a.tallies, b.tallies),
		unique:  cmp.Or(a.unique, b.unique),
		refusal: cmp.Or(a.refusal, b.refusal),
	}
	c.spend(costOfTerm + len(x.prefix))
	for i := range x.prefix {
		x.prefix[i] = c.and(a.item(i), b.item(i))
	}
	for i := range len(x.prefix) + 1 {
		if item := x.item(i); item == never || i < x.size.least && c.isEmpty(item) {
			x.size.most = min(x.size.most, i)
			break
		}
	}
	if x.size.empty() {
		return nil
	}
	return x
}

func (c *compiler) intersectObjects(a, b *object) *object {
	size := a.size.intersect(b.size)
	if size.empty() || c.discriminated(a, b) || !c.spend(costOfTerm+2*(len(a.members)+len(b.members))) {
		return nil
	}
	members := make([]member, 0, len(a.members)+len(b.members))
	for _, declared := range [...]bool{true, false} {
		for _, m := range a.members {
			if twin := b.find(m.name); m.declared == declared && (declared || twin == nil || !twin.declared) {
				members = append(members, c.merge(m, twin, b))
			}
		}
		for _, m := range b.members {
			if twin := a.find(m.name); m.declared == declared && (twin == nil || declared && !twin.declared) {
				members = append(members, c.merge(m, twin, a))
			}
		}
	}
	required := 0
	for _, m := range members {
		if m.required {
			required++
			// Only a conjunction is worth a look: it may be the contradiction that tells branches apart.
			if m.value == never || m.value != nil && m.value.left != nil && c.isEmpty(m.value) {
				return nil
			}
		}
	}
	if required > size.most {
		return nil
	}
	x := newObject(members...)
	x.size, x.every, x.some = size, concat(c, a.every, b.every), concat(c, a.some, b.some)
	if x.counted = a.counted; b.size.least > a.size.least {
		x.counted = b.counted
	}
	return x
}

// merge adds to m what another object says of its key. The twin is that object's member, if any.
func (c *compiler) merge(m member, twin *member, other *object) member {
	if twin != nil {
		m.value, m.required = c.and(m.value, twin.value), m.required || twin.required
		return m
	}
	for _, rule := range other.every {
		if c.hasKey(rule.keys, m.name) {
			m.value = c.and(m.value, c.term(rule.value))
		}
	}
	return m
}

func (c *compiler) hasKey(keys keySet, name string) bool {
	c.spend(1)
	inside := keys.declared != nil && keys.declared.member(name) != nil || keys.pattern != nil && c.matches(keys.pattern, name)
	if keys.names != nil {
		for _, s := range c.values(keys.names).strings {
			if x := c.intersectStrings(&str{values: []string{name}}, s); x != nil {
				inside = true
				c.fail(x.refusal)
			}
		}
	}
	return inside != keys.outside
}

// discriminated reports whether a required member has different constants in a and b. This is the
// usual oneOf, whose every pair of branches is tested, so it builds nothing.
func (c *compiler) discriminated(a, b *object) bool {
	c.spend(len(a.members) / 8)
	for _, m := range a.members {
		twin := b.find(m.name)
		if twin == nil || !m.required && !twin.required || m.value == nil || twin.value == nil {
			continue
		}
		x, y := c.atMost(m.value), c.atMost(twin.value)
		switch k := x.kinds() & y.kinds(); {
		case k == kindString && len(x.strings) == 1 && len(y.strings) == 1:
			if v, w := x.strings[0].values, y.strings[0].values; len(v) == 1 && len(w) == 1 && v[0] != w[0] {
				return true
			}
		case k == kindNumber && len(x.numbers) == 1 && len(y.numbers) == 1:
			if v, w := x.numbers[0].values, y.numbers[0].values; len(v) == 1 && len(w) == 1 && v[0].key != w[0].key {
				return true
			}
		}
	}
	return false
}
