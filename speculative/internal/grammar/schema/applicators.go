package schema

// branches returns the subschemas of allOf, anyOf or oneOf.
func (c *compiler) branches(k *node) []*node {
	branches := c.children(k, kindArray)
	if len(branches) == 0 {
		c.fail(invalid(k, "must have a schema"))
	}
	return branches
}

// combination reads allOf or anyOf, which negation turns into each other.
func (c *compiler) combination(k *node, negated bool) *set {
	var sets []*set
	for _, branch := range c.branches(k) {
		sets = append(sets, c.valuesOf(literal{branch, negated}))
	}
	if (k.name == "anyOf") != negated {
		return c.union(sets...)
	}
	all := everything
	for _, s := range sets {
		all = c.intersect(all, s)
	}
	return all
}

// oneOf returns the values of before and after that are in exactly one branch.
func (c *compiler) oneOf(k *node, before, after *set) *set {
	branches := c.branches(k)
	sets := make([]*set, len(branches))
	for i, branch := range branches {
		sets[i] = c.intersect(c.intersect(before, c.valuesOf(literal{schema: branch})), after)
		for _, other := range branches {
			if !c.spend(1) {
				return nothing
			}
			if other != branch {
				sets[i] = c.without(sets[i], literal{schema: other})
			}
		}
	}
	return c.union(sets...)
}

// notOneOf returns the values that are in no branch, or in two.
func (c *compiler) notOneOf(k *node) *set {
	none, some := everything, nothing
	var sets []*set
	for _, branch := range c.branches(k) {
		s := c.valuesOf(literal{schema: branch})
		sets = append(sets, c.intersect(some, s))
		none, some = c.without(none, literal{schema: branch}), c.union(some, s)
	}
	return c.union(append(sets, none)...)
}

// condition returns the values of s that meet if, then and else, or those that fail them.
func (c *compiler) condition(k *node, s *set, negated bool) *set {
	then, otherwise := k.parent.member("then"), k.parent.member("else")
	outcome := func(branch *node) *set {
		switch {
		case branch != nil:
			return c.valuesOf(literal{branch, negated})
		case negated:
			return nothing
		}
		return everything
	}
	if then == nil && otherwise == nil {
		return c.intersect(s, outcome(nil))
	}
	return c.union(
		c.intersect(c.intersect(s, c.valuesOf(literal{schema: k})), outcome(then)),
		c.without(c.intersect(s, outcome(otherwise)), literal{schema: k}))
}

// dependencies returns the values of s that meet the keyword, or those that fail it.
func (c *compiler) dependencies(k *node, s *set, negated bool) *set {
	var failures []*set
	for _, d := range c.children(k, kindObject) {
		var needs *set
		if k.name == "dependentRequired" || k.name == "dependencies" && d.kind == kindArray {
			needs = &set{objects: c.required(d, negated)}
		} else {
			needs = c.valuesOf(literal{d, negated})
		}
		present := &set{objects: []*object{newObject(member{name: d.name, required: true})}}
		present = c.intersect(c.intersect(s, present), needs)
		if negated {
			failures = append(failures, present)
			continue
		}
		absent := *everything
		absent.objects = []*object{newObject(member{name: d.name, value: never})}
		before := len(s.objects)
		s = c.union(c.intersect(s, &absent), present)
		c.checkGrowth(before, len(s.objects))
	}
	if negated {
		return c.union(failures...)
	}
	return s
}
