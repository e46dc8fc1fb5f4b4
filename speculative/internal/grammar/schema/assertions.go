package schema

import (
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// The functions of this file read the keywords that apply to one type. Each returns the
// alternatives of that type that meet the keyword, or those that fail it.

func (c *compiler) numberKeyword(k *node, negated bool) []*number {
	exclusive := strings.HasPrefix(k.name, "exclusive")
	if exclusive && k.kind&kindBoolean != 0 { // Draft 4's flag is read with its bound.
		return inert(anyNumber, negated)
	}
	v := c.number(k)
	if k.name == "multipleOf" {
		switch {
		case v.Sign() <= 0:
			c.fail(invalid(k, "must be above zero"))
			return nil
		case negated:
			return []*number{{nonMultiples: []divisor{{v, k}}}}
		}
		return []*number{{multiples: []divisor{{v, k}}}}
	}
	if flag := k.parent.member("exclusiveM" + k.name[1:]); !exclusive && flag != nil {
		exclusive = flag.kind == kindTrue
	}
	b := bound{v, exclusive != negated}
	if strings.HasSuffix(k.name, "inimum") != negated {
		return []*number{{low: b}}
	}
	return []*number{{high: b}}
}

func (c *compiler) stringKeyword(k *node, negated bool) []*str {
	s := &str{size: anySize, keyword: k}
	switch k.name {
	case "pattern":
		switch p, err := c.pattern(k, c.text(k)); {
		case err != nil:
			s.refusal = err
		case negated:
			s.pattern = expr.Not(p)
		default:
			s.pattern = p
		}
	case "format":
		switch f, known := formats[c.text(k)]; {
		case !known:
			return inert(anyString, negated)
		case f == nil:
			s.refusal = unsupported(k, "a grammar cannot check the format %q", k.text)
		case negated:
			s.refusal = unsupported(k, "validators differ on which strings are not of the format %q, which not, oneOf or if asks", k.text)
		default:
			s.pattern = f()
		}
	default:
		return sized(c, k, negated, func(size span) *str { return &str{size: size} })
	}
	return []*str{s}
}

func (c *compiler) arrayKeyword(k *node, negated bool) []*array {
	switch k.name {
	case "prefixItems":
		return c.tuple(k, negated)
	case "items":
		if k.kind == kindArray {
			return c.tuple(k, negated)
		}
		return c.laterItems(k, k.parent.member("prefixItems"), negated)
	case "additionalItems":
		if items := k.parent.member("items"); items != nil && items.kind == kindArray {
			return c.laterItems(k, items, negated)
		}
		return inert(anyArray, negated)
	case "contains":
		return c.contains(k, negated)
	case "uniqueItems":
		switch {
		case k.kind&kindBoolean == 0:
			c.fail(invalid(k, "must be true or false"))
		case k.kind == kindTrue && negated:
			return []*array{{size: span{2, unbounded}, refusal: unsupported(k, "a grammar cannot ask that two items be equal")}}
		case k.kind == kindTrue:
			return []*array{{size: anySize, unique: k}}
		}
		return inert(anyArray, negated)
	}
	return sized(c, k, negated, func(size span) *array { return &array{size: size} })
}

func (c *compiler) tuple(k *node, negated bool) (failures []*array) {
	var prefix []*term
	for i, item := range c.children(k, kindArray) {
		t := c.term(literal{item, negated})
		prefix = append(prefix, t)
		if negated && t != never && c.spend(i) {
			failures = append(failures, &array{prefix: append(make([]*term, i, i+1), t), size: span{i + 1, unbounded}})
		}
	}
	if negated {
		return failures
	}
	return []*array{{prefix: prefix, size: anySize}}
}

// laterItems reads the schema k of the items that follow a tuple, which may be nil.
func (c *compiler) laterItems(k, tuple *node, negated bool) []*array {
	from := 0
	if tuple != nil {
		from = len(tuple.children)
	}
	switch t := c.term(literal{schema: k}); {
	case t == nil:
		return inert(anyArray, negated)
	case !negated:
		return []*array{{prefix: make([]*term, from), rest: t, size: anySize}}
	}
	return []*array{{size: span{from + 1, unbounded}, tallies: []tally{{from, literal{k, true}, span{1, unbounded}}}}}
}

func (c *compiler) contains(k *node, negated bool) (alternatives []*array) {
	count := span{1, unbounded}
	if least := k.parent.member("minContains"); least != nil {
		count.least = c.count(least)
	}
	if most := k.parent.member("maxContains"); most != nil {
		count.most = c.count(most)
	}
	counts := []span{count}
	if negated {
		counts = count.others()
	}
	for _, count := range slices.DeleteFunc(counts, span.empty) {
		alternatives = append(alternatives, &array{size: span{count.least, unbounded}, tallies: []tally{{0, literal{schema: k}, count}}})
	}
	return alternatives
}

func (c *compiler) objectKeyword(k *node, negated bool) []*object {
	var rules []keyRule
	switch k.name {
	case "properties":
		return c.properties(k, negated)
	case "required":
		return c.required(k, negated)
	case "patternProperties":
		for _, p := range c.children(k, kindObject) {
			rules = append(rules, keyRule{keySet{pattern: c.keyPattern(p)}, literal{schema: p}, p})
		}
	case "additionalProperties":
		keys := keySet{declared: k.parent.member("properties"), outside: true}
		if patterns := k.parent.member("patternProperties"); patterns != nil {
			keys.pattern = c.keyPattern(c.children(patterns, kindObject)...)
		}
		rules = []keyRule{{keys, literal{schema: k}, k}}
	case "propertyNames":
		if c.term(literal{schema: k}) == nil {
			return inert(anyObject, negated)
		}
		// A name that fails the schema can have no value.
		keys := keySet{names: c.term(literal{k, negated}), outside: !negated}
		keys.outside = keys.outside || keys.names == nil
		rules = []keyRule{{keys, literal{schema: c.newNode(kindFalse)}, k}}
	default:
		return sized(c, k, negated, func(size span) *object { return &object{size: size, counted: k} })
	}
	rules = slices.DeleteFunc(rules, func(r keyRule) bool { return c.term(r.value) == nil })
	if len(rules) == 0 {
		return inert(anyObject, negated)
	}
	if !negated {
		return []*object{{size: anySize, every: rules}}
	}
	var failures []*object
	for _, r := range rules {
		r.value = r.value.not()
		failures = append(failures, &object{size: anySize, some: []keyRule{r}})
	}
	return failures
}

// keyPattern matches what any of these members of patternProperties does.
func (c *compiler) keyPattern(members ...*node) *expr.Node {
	var patterns []*expr.Node
	for _, m := range members {
		p, err := c.pattern(m.parent, m.name)
		if c.fail(err); err == nil {
			patterns = append(patterns, p)
		}
	}
	return expr.Alt(patterns...)
}

func (c *compiler) properties(k *node, negated bool) (failures []*object) {
	members := make([]member, 0, len(k.children))
	for _, p := range c.children(k, kindObject) {
		value := c.term(literal{p, negated})
		if !negated {
			members = append(members, member{name: p.name, value: value, declared: true})
		} else if value != never {
			failures = append(failures, newObject(member{name: p.name, value: value, required: true}))
		}
	}
	if negated {
		return failures
	}
	return []*object{newObject(members...)}
}

func (c *compiler) required(k *node, negated bool) (failures []*object) {
	var members []member
	for _, name := range c.children(k, kindArray) {
		if negated {
			failures = append(failures, newObject(member{name: c.text(name), value: never}))
		} else {
			members = append(members, member{name: c.text(name), required: true})
		}
	}
	if negated {
		return failures
	}
	return []*object{newObject(distinct(members)...)}
}
