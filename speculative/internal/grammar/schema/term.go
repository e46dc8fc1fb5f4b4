package schema

import (
	"encoding/binary"
	"slices"
)

// A literal stands for the values that a subschema accepts, or for those that it rejects.
type literal struct {
	schema  *node
	negated bool
}

func (l literal) not() literal { return literal{l.schema, !l.negated} }

// A term is a conjunction of literals; nil has none, and so holds every value. Items and members
// are terms, whose sets are worked out only on demand. A document has finitely many terms, so
// recursive schemas can be intersected and negated.
type term struct {
	literals    []literal
	left, right *term // what a term of several literals was made of
	set         *set
	busy        bool
}

// never is the term with no values.
var never = &term{set: nothing}

func (c *compiler) term(l literal) *term {
	switch n := l.schema; {
	case n.kind == kindTrue || n.kind == kindObject && len(n.children) == 0:
		if l.negated {
			return never
		}
		return nil
	case n.kind == kindFalse:
		if l.negated {
			return nil
		}
		return never
	}
	t := c.literals[l]
	if t == nil {
		t = &term{literals: []literal{l}}
		c.literals[l] = t
	}
	return t
}

func (c *compiler) and(a, b *term) *term {
	switch {
	case a == nil || b == never:
		return b
	case b == nil || a == never || a == b:
		return a
	case !c.spend(costOfTerm + len(a.literals)*len(b.literals)):
		return never
	}
	literals := slices.Clip(a.literals)
	for _, l := range b.literals {
		if slices.Contains(a.literals, l.not()) {
			return never
		}
		if !slices.Contains(a.literals, l) {
			literals = append(literals, l)
		}
	}
	if len(literals) == len(a.literals) {
		return a
	}
	key := make([]byte, 0, 64)
	for _, l := range literals {
		id := int64(l.schema.id)
		if l.negated {
			id = -id
		}
		key = binary.AppendVarint(key, id)
	}
	t := c.conjunctions[string(key)]
	if t == nil {
		t = &term{literals: literals, left: a, right: b}
		c.conjunctions[string(key)] = t
	}
	return t
}

// values returns the set of a term.
func (c *compiler) values(t *term) *set {
	switch {
	case t == nil:
		return everything
	case t.set != nil:
		return t.set
	case c.err != nil:
		return nothing
	case t.busy:
		c.fail(invalid(c.at, "leads back to its own schema, with no array or object in between"))
		return nothing
	case c.depth >= maxDepth:
		c.fail(tooComplex(c.at, "more than %d schemas apply one inside another", maxDepth))
		return nothing
	}
	var s *set
	t.busy = true
	if t.left != nil {
		s = c.intersect(c.values(t.left), c.values(t.right))
	} else {
		c.depth++
		s = c.schema(t.literals[0])
		c.depth--
	}
	t.busy = false
	if c.err == nil {
		t.set = s
	}
	return s
}

func (c *compiler) valuesOf(l literal) *set { return c.values(c.term(l)) }

// atMost returns a set that holds all of a term's values. It is for looking into items and members
// while their parent is being worked out, when their own sets may not be known yet. An error that
// it hides is found again if the term is really needed.
func (c *compiler) atMost(t *term) *set {
	if c.err != nil || t != nil && t.busy {
		return everything
	}
	s := c.values(t)
	if c.err != nil {
		if c.work += costOfError; c.work <= maxWork {
			c.err = nil
		}
		return everything
	}
	return s
}

// isEmpty is true only if the term has no values. It may miss that.
func (c *compiler) isEmpty(t *term) bool { return c.atMost(t).kinds() == 0 }
