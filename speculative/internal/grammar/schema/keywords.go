package schema

import (
	"math/big"
	"strconv"
	"strings"
)

// schema works out the set of a literal from its keywords. A value is accepted if it meets them all,
// and rejected if it fails any, so each keyword is read either as it is or negated.
func (c *compiler) schema(l literal) *set {
	n := l.schema
	if n.kind != kindObject {
		c.fail(invalid(n, "must be an object, true or false"))
		return nothing
	}
	defer func(outer *node) { c.at = outer }(c.at)
	c.spend(costOfTerm + len(n.children))
	keywords := n.children
	if ref := n.member("$ref"); ref != nil && c.refAlone {
		keywords = []*node{ref}
	}
	var s *set
	if l.negated {
		s = c.rejected(keywords)
	} else {
		s = c.accepted(keywords)
	}
	if nullable := n.member("nullable"); nullable != nil && nullable.kind == kindTrue {
		changed := *s
		if changed.atoms |= kindNull; l.negated {
			changed.atoms &^= kindNull
		}
		return &changed
	}
	return s
}

func (c *compiler) accepted(keywords []*node) *set {
	// The keywords that negate come last, when the others have left them less to negate. The order of
	// members still follows the text, so what comes before a oneOf is kept apart from what comes after.
	before, after := everything, everything
	var oneOf, not, condition *node
	var dependencies []*node
	for _, k := range keywords {
		switch c.at = k; k.name {
		case "oneOf":
			oneOf, before, after = k, after, everything
		case "not":
			not = k
		case "if":
			condition = k
		case "dependencies", "dependentRequired", "dependentSchemas":
			dependencies = append(dependencies, k)
		default:
			if s := c.keyword(k, false); s != nil {
				after = c.intersect(after, s)
			}
		}
	}
	s := after
	if oneOf != nil {
		c.at = oneOf
		s = c.oneOf(oneOf, before, after)
	}
	for _, c.at = range dependencies {
		s = c.dependencies(c.at, s, false)
	}
	if condition != nil {
		c.at = condition
		s = c.condition(condition, s, false)
	}
	if not != nil {
		c.at = not
		s = c.without(s, literal{schema: not})
	}
	return s
}

func (c *compiler) rejected(keywords []*node) *set {
	var failures []*set
	for _, k := range keywords {
		var s *set
		switch c.at = k; k.name {
		case "oneOf":
			s = c.notOneOf(k)
		case "not":
			s = c.valuesOf(literal{schema: k})
		case "if":
			s = c.condition(k, everything, true)
		case "dependencies", "dependentRequired", "dependentSchemas":
			s = c.dependencies(k, everything, true)
		default:
			s = c.keyword(k, true)
		}
		if s != nil {
			failures = append(failures, s)
		}
	}
	return c.union(failures...)
}

// keyword returns the values that meet k, or those that fail it. It returns nil for an annotation,
// a keyword that no draft defines, and one that is read with another.
func (c *compiler) keyword(k *node, negated bool) *set {
	switch k.name {
	case "$ref":
		target, err := c.resolve(k)
		if c.fail(err); err != nil {
			return nothing
		}
		return c.valuesOf(literal{target, negated})
	case "allOf", "anyOf":
		return c.combination(k, negated)
	case "type":
		return c.types(k, negated)
	case "const":
		return c.constants([]*node{k}, negated)
	case "enum":
		return c.constants(c.children(k, kindArray), negated)
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		return restrict(c.numberKeyword(k, negated), negated, func(s *set) *[]*number { return &s.numbers })
	case "minLength", "maxLength", "pattern", "format":
		return restrict(c.stringKeyword(k, negated), negated, func(s *set) *[]*str { return &s.strings })
	case "minItems", "maxItems", "items", "prefixItems", "additionalItems", "contains", "uniqueItems":
		return restrict(c.arrayKeyword(k, negated), negated, func(s *set) *[]*array { return &s.arrays })
	case "minProperties", "maxProperties", "properties", "required", "patternProperties", "additionalProperties", "propertyNames":
		return restrict(c.objectKeyword(k, negated), negated, func(s *set) *[]*object { return &s.objects })
	case "unevaluatedItems", "unevaluatedProperties":
		if c.term(literal{schema: k}) != nil {
			c.fail(unsupported(k, "it depends on which other keywords applied"))
		}
	case "$dynamicRef", "$recursiveRef":
		c.fail(unsupported(k, "it depends on how its schema was reached; use $ref"))
	case "extends", "disallow", "divisibleBy":
		c.fail(unsupported(k, "it is from draft 3"))
	}
	return nil
}

// restrict makes a set of a keyword's alternatives. Values of other types meet the keyword.
func restrict[T any](alternatives []*T, negated bool, field func(*set) *[]*T) *set {
	s := &set{}
	if !negated {
		*s = *everything
	}
	*field(s) = alternatives
	return s
}

// inert returns the alternatives of a keyword that every value meets.
func inert[T any](all *T, negated bool) []*T {
	if negated {
		return nil
	}
	return []*T{all}
}

var typeNames = map[string]kind{
	"null": kindNull, "boolean": kindBoolean, "number": kindNumber, "integer": 0,
	"string": kindString, "array": kindArray, "object": kindObject,
}

func (c *compiler) types(k *node, negated bool) *set {
	names := k.children
	if k.kind != kindArray {
		names = []*node{k}
	}
	var kinds kind
	var integer bool
	for _, name := range names {
		named, ok := typeNames[name.text]
		if !ok {
			c.fail(invalid(k, "must name null, boolean, integer, number, string, array or object, not %q", brief(name.text)))
		}
		kinds |= named
		integer = integer || name.text == "integer"
	}
	integer = integer && kinds&kindNumber == 0
	if negated {
		kinds = kindAny &^ kinds
	}
	s := ofKind(kinds)
	switch {
	case integer && negated:
		s.numbers = []*number{{nonMultiples: []divisor{{one, k}}}}
	case integer:
		s.numbers = []*number{anyInteger}
	}
	return s
}

var anyInteger = &number{integer: true}

func (c *compiler) constants(values []*node, negated bool) *set {
	c.spend(len(values))
	var atoms kind
	var numbers []constant
	var texts []string
	var compounds []*set
	for _, v := range values {
		switch v.kind {
		case kindNumber:
			value := c.number(v)
			numbers = append(numbers, constant{value, value.RatString(), v.text})
		case kindString:
			texts = append(texts, v.text)
		case kindArray, kindObject:
			compounds = append(compounds, c.valuesOf(literal{c.schemaOf(v), negated}))
		default:
			atoms |= v.kind
		}
	}
	if negated {
		s := ofKind(kindAny &^ atoms)
		if numbers != nil {
			s.numbers = []*number{{excluded: numbers}}
		}
		if texts != nil {
			s.strings = []*str{{excluded: texts, size: anySize}}
		}
		for _, other := range compounds {
			s = c.intersect(s, other)
		}
		return s
	}
	s := &set{atoms: atoms}
	if numbers != nil {
		s.numbers = []*number{{values: numbers}}
	}
	if texts != nil {
		s.strings = []*str{{values: texts, size: anySize}}
	}
	return c.union(append(compounds, s)...)
}

// schemaOf returns a schema that only the value v meets.
func (c *compiler) schemaOf(v *node) *node {
	if s := c.constantSchemas[v]; s != nil {
		return s
	}
	c.spend(costOfTerm)
	s := c.newNode(kindObject)
	s.parent, s.name = v.parent, v.name
	c.constantSchemas[v] = s
	add := func(to *node, name string, k kind, text string) *node {
		child := c.newNode(k)
		child.text = text
		to.add(name, child)
		return child
	}
	switch v.kind {
	case kindArray:
		add(s, "type", kindString, "array")
		add(s, "minItems", kindNumber, strconv.Itoa(len(v.children)))
		add(s, "maxItems", kindNumber, strconv.Itoa(len(v.children)))
		items := add(s, "prefixItems", kindArray, "")
		for _, item := range v.children {
			items.add(item.name, c.schemaOf(item))
		}
	case kindObject:
		add(s, "type", kindString, "object")
		properties, required := add(s, "properties", kindObject, ""), add(s, "required", kindArray, "")
		add(s, "additionalProperties", kindFalse, "")
		for _, m := range v.children {
			properties.add(m.name, c.schemaOf(m))
			add(required, m.name, kindString, m.name)
		}
	default:
		add(s, "const", v.kind, v.text)
	}
	return s
}

// children returns the items or members of k, which must be of that kind.
func (c *compiler) children(k *node, want kind) []*node {
	switch {
	case k.kind == want:
		c.spend(len(k.children))
		return k.children
	case want == kindArray:
		c.fail(invalid(k, "must be an array"))
	default:
		c.fail(invalid(k, "must be an object"))
	}
	return nil
}

func (c *compiler) text(k *node) string {
	if k.kind != kindString {
		c.fail(invalid(k, "must be a string"))
	}
	return k.text
}

func (c *compiler) number(k *node) *big.Rat {
	if k.kind != kindNumber {
		c.fail(invalid(k, "must be a number"))
		return one
	}
	_, exponent, scaled := strings.Cut(strings.ToLower(k.text), "e")
	if e, err := strconv.Atoi(exponent); len(k.text) > maxDigits || scaled && (err != nil || e > maxDigits || e < -maxDigits) {
		c.fail(unsupported(k, "a number may have %d digits, and an exponent as large", maxDigits))
		return one
	}
	if c.err != nil {
		return one
	}
	v, _ := new(big.Rat).SetString(k.text)
	c.spend(costOf(v))
	return v
}

// count reads a count. One that no text can reach is unbounded.
func (c *compiler) count(k *node) int {
	switch v := c.number(k); {
	case !v.IsInt() || v.Sign() < 0:
		c.fail(invalid(k, "must be a whole number, and not negative"))
		return 0
	case v.Num().IsInt64() && v.Num().Int64() < unbounded:
		return int(v.Num().Int64())
	}
	return unbounded
}

// sized returns the alternatives for a keyword such as minLength or maxItems.
func sized[T any](c *compiler, k *node, negated bool, of func(span) *T) (alternatives []*T) {
	size := span{0, c.count(k)}
	if strings.HasPrefix(k.name, "min") {
		size = span{size.most, unbounded}
	}
	sizes := []span{size}
	if negated {
		sizes = size.others()
	}
	for _, size := range sizes {
		if !size.empty() {
			alternatives = append(alternatives, of(size))
		}
	}
	return alternatives
}
