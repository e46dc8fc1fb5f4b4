package schema

import (
	"math/big"
	"slices"

	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
)

// A set of JSON values is a union of alternatives, each of one type. Sets and alternatives never
// change once they are built.
type set struct {
	atoms   kind // which of null, false and true it holds
	numbers []*number
	strings []*str
	arrays  []*array
	objects []*object
}

// The alternatives that hold every value of their type are recognized by address.
var (
	anyNumber = &number{}
	anyString = &str{size: anySize}
	anyArray  = &array{size: anySize}
	anyObject = &object{size: anySize}

	everything = ofKind(kindAny)
	nothing    = &set{}
)

func ofKind(k kind) *set {
	s := &set{atoms: k & (kindNull | kindBoolean)}
	if k&kindNumber != 0 {
		s.numbers = []*number{anyNumber}
	}
	if k&kindString != 0 {
		s.strings = []*str{anyString}
	}
	if k&kindArray != 0 {
		s.arrays = []*array{anyArray}
	}
	if k&kindObject != 0 {
		s.objects = []*object{anyObject}
	}
	return s
}

// kinds returns the types that s has alternatives for.
func (s *set) kinds() kind {
	k := s.atoms
	for i, n := range [...]int{len(s.numbers), len(s.strings), len(s.arrays), len(s.objects)} {
		if n > 0 {
			k |= kindNumber << i
		}
	}
	return k
}

// A span is an inclusive range of counts.
type span struct{ least, most int }

var anySize = span{0, unbounded}

func (a span) intersect(b span) span { return span{max(a.least, b.least), min(a.most, b.most)} }
func (a span) empty() bool           { return a.least > a.most || a.least >= unbounded }
func (a span) has(n int) bool        { return a.least <= n && n <= a.most }

// others returns the spans of the counts that a lacks.
func (a span) others() []span {
	return slices.DeleteFunc([]span{{0, a.least - 1}, {a.most + 1, unbounded}}, span.empty)
}

// A number is a set of numbers.
type number struct {
	values       []constant // if not nil, only these, which meet the other fields
	excluded     []constant
	low, high    bound
	integer      bool
	multiples    []divisor
	nonMultiples []divisor
}

type constant struct {
	value    *big.Rat
	key      string // the same for equal values
	spelling string
}

type bound struct {
	value     *big.Rat // nil for none
	exclusive bool
}

type divisor struct {
	value   *big.Rat
	keyword *node
}

// A str is a set of strings.
type str struct {
	values   []string // if not nil, only these, which meet the other fields
	excluded []string
	size     span
	pattern  *expr.Node // or nil
	keyword  *node      // that gave the pattern
	// refusal is set if a keyword that cannot be enforced was left out. The alternative may then hold
	// too much, which is enough to prove it empty, but it may not become a grammar.
	refusal error
}

// An array is a set of arrays.
type array struct {
	prefix  []*term
	rest    *term
	size    span
	tallies []tally
	unique  *node // the keyword uniqueItems
	refusal error // as in str
}

// A tally bounds how many of the items, from an index on, are in a schema.
type tally struct {
	from   int
	schema literal
	count  span
}

// An object is a set of objects.
type object struct {
	members []member       // those that `properties` declares come first
	index   map[string]int // of members, in large objects
	size    span
	counted *node     // the keyword that gave size.least
	every   []keyRule // already applied to members
	some    []keyRule // each needs a witness: one key of its set, with a value in its schema
}

// A member is a key that a keyword names. If its value is never, it must be absent.
type member struct {
	name     string
	value    *term
	required bool
	declared bool
}

type keyRule struct {
	keys    keySet
	value   literal
	keyword *node
}

// A keySet holds the keys that match the pattern, are named in declared, or are in the
// schema names. With outside, it holds all other keys instead.
type keySet struct {
	pattern  *expr.Node // or nil
	declared *node
	names    *term
	outside  bool
}

func newObject(members ...member) *object {
	o := &object{members: members, size: anySize}
	if len(members) > fewMembers {
		o.index = make(map[string]int, len(members))
		for i, m := range members {
			o.index[m.name] = i
		}
	}
	return o
}

func (o *object) find(name string) *member {
	if o.index != nil {
		if i, ok := o.index[name]; ok {
			return &o.members[i]
		}
		return nil
	}
	for i := range o.members {
		if o.members[i].name == name {
			return &o.members[i]
		}
	}
	return nil
}

func (a *array) item(i int) *term {
	if i < len(a.prefix) {
		return a.prefix[i]
	}
	return a.rest
}

func (c *compiler) union(sets ...*set) *set {
	if len(sets) == 1 {
		return sets[0]
	}
	u := &set{}
	for _, s := range sets {
		if !c.spend(1 + len(s.numbers) + len(s.strings) + len(s.arrays) + len(s.objects)) {
			return nothing
		}
		u.atoms |= s.atoms
		u.numbers = append(u.numbers, s.numbers...)
		u.strings = append(u.strings, s.strings...)
		u.arrays = append(u.arrays, s.arrays...)
		u.objects = append(u.objects, s.objects...)
	}
	u.numbers = simplify(u.numbers, anyNumber)
	u.strings = simplify(u.strings, anyString)
	u.arrays = simplify(u.arrays, anyArray)
	u.objects = simplify(u.objects, anyObject)
	return u
}

// simplify drops the alternatives that are there twice, or all of them beside the one that holds all.
func simplify[T any](alternatives []*T, all *T) []*T {
	if slices.Contains(alternatives, all) {
		return []*T{all}
	}
	return distinct(alternatives)
}

// distinct drops the later of equal items, in place.
func distinct[T comparable](items []T) []T {
	if len(items) < 2 {
		return items
	}
	seen := make(map[T]bool, len(items))
	return slices.DeleteFunc(items, func(item T) bool {
		again := seen[item]
		seen[item] = true
		return again
	})
}
