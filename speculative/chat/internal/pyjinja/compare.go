package pyjinja

import (
	"cmp"
	"slices"
	"strings"
)

// holds evaluates a comparison, or "in".
func (r *run) holds(left value, operator string, right value) bool {
	switch operator {
	case "==":
		return equal(left, right)
	case "!=":
		return !equal(left, right)
	case "in":
		return contains(r.pass(right), left)
	case "not in":
		return !contains(r.pass(right), left)
	case "<":
		return order(left, right) < 0
	case "<=":
		return order(left, right) <= 0
	case ">":
		return order(left, right) > 0
	}
	return order(left, right) >= 0
}

func equal(left, right value) bool {
	if isNumber(left) && isNumber(right) {
		return compareNumbers(left, right) == 0
	}
	switch l := left.(type) {
	case str:
		r, ok := right.(str)
		return ok && l.text == r.text
	case undefined:
		return is[undefined](right)
	case list:
		r, ok := right.(list)
		return ok && slices.EqualFunc(l, r, equal)
	case tuple:
		r, ok := right.(tuple)
		return ok && slices.EqualFunc(l, r, equal)
	case *dict:
		r, ok := right.(*dict)
		return ok && len(l.entries) == len(r.entries) && !slices.ContainsFunc(l.entries, func(e entry) bool {
			at := r.find(e.key)
			return at < 0 || !equal(e.value, r.entries[at].value)
		})
	case view, method:
		if describe(left) == describe(right) || is[view](left) && is[view](right) {
			refuse("comparing %s with %s", describe(left), describe(right))
		}
		return false
	}
	return left == right
}

// order compares values that Python can sort.
func order(left, right value) int {
	switch {
	case isNumber(left) && isNumber(right):
		return compareNumbers(left, right)
	case is[str](left) && is[str](right):
		return strings.Compare(asStr(left).text, asStr(right).text)
	case is[list](left) && is[list](right), is[tuple](left) && is[tuple](right):
		return slices.CompareFunc(collect(left), collect(right), func(l, r value) int {
			if equal(l, r) {
				return 0
			}
			return order(l, r)
		})
	case is[view](left) && is[view](right):
		refuse("ordering %s with %s", describe(left), describe(right))
	}
	checkDefined(left, right)
	fail("%s cannot be ordered with %s", describe(left), describe(right))
	return 0
}

func compareNumbers(left, right value) int {
	l, leftIsInt := integer(left)
	r, rightIsInt := integer(right)
	if leftIsInt && rightIsInt {
		return cmp.Compare(l, r)
	}
	return exactly(left).Cmp(exactly(right))
}

func contains(container, wanted value) bool {
	switch c := container.(type) {
	case str:
		return strings.Contains(c.text, asStr(wanted).text)
	case *dict:
		return c.find(wanted) >= 0
	case view:
		if c.kind == "keys" {
			mustHash(wanted)
		} else if pair, ok := wanted.(tuple); ok && c.kind == "items" && len(pair) == 2 {
			mustHash(pair[0])
		}
	}
	for item := range iterate(container).all {
		if equal(item, wanted) {
			return true
		}
	}
	return false
}

// identical is Python's "is".
func identical(left, right value) bool {
	switch left.(type) {
	case nil, bool, *namespace, *macro, *loop, *generator:
		return left == right
	}
	if describe(left) != describe(right) || !equal(left, right) {
		return false
	}
	if i, ok := left.(int); !ok || i < -5 || i > 256 { // Python has one copy of each of these
		refuse("sameas on %s", describe(left))
	}
	return true
}
