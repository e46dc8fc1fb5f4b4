package schema_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// A generator makes schemas and instances of so few parts that they often meet.
type generator struct{ *rand.Rand }

var (
	someKeys     = []string{`"a"`, `"b"`, `"c"`, `"ab"`}
	someNumbers  = []string{"0", "1", "2", "3", "6", "10", "100", "-1", "-4", "0.5", "1.5", "-2.25", "0.1"}
	someStrings  = []string{`""`, `"a"`, `"b"`, `"ab"`, `"ba"`, `"abc"`, `"é😀"`, `"\n"`, `"1"`}
	somePatterns = []string{`"^a"`, `"b$"`, `"a"`, `"^[ab]*$"`, `"^.$"`, `"^(?!a)"`, `"^\\d+$|c"`}
	someTypes    = []string{`"null"`, `"boolean"`, `"integer"`, `"number"`, `"string"`, `"array"`, `"object"`}
)

func (g generator) pick(from ...string) string { return from[g.IntN(len(from))] }

// some returns up to most different ones.
func (g generator) some(from []string, least, most int) (picked []string) {
	for _, i := range g.Perm(len(from))[:least+g.IntN(most-least+1)] {
		picked = append(picked, from[i])
	}
	return picked
}

func list(open string, parts []string) string {
	return open + strings.Join(parts, ",") + string(open[0]+2)
}

// schema may refer to the root only within an item or a member, so that validating ends.
func (g generator) schema(depth int, within bool) string {
	switch n := g.IntN(20); {
	case n == 0:
		return g.pick("true", "false", "{}")
	case n == 1 && within:
		return `{"$ref":"#"}`
	}
	var keywords []string
	seen := map[string]bool{}
	for range 1 + g.IntN(3) {
		for _, keyword := range g.keywords(depth, within) {
			if name, _, _ := strings.Cut(keyword, ":"); !seen[name] {
				seen[name], keywords = true, append(keywords, keyword)
			}
		}
	}
	return list("{", keywords)
}

func (g generator) keywords(depth int, within bool) []string {
	one := func(name, value string) []string { return []string{`"` + name + `":` + value} }
	same := func() string { return g.schema(depth-1, within) }
	inner := func() string { return g.schema(depth-1, true) }
	several := func(part func() string) string { return list("[", []string{part(), part(), part()}[:1+g.IntN(3)]) }
	byKey := func(keys []string, part func() string) string {
		members := g.some(keys, 1, 2)
		for i := range members {
			members[i] += ":" + part()
		}
		return list("{", members)
	}
	names := func() string { return list("[", g.some(someKeys, 1, 2)) }
	count := g.pick("0", "1", "2", "3")
	kinds := 11
	if depth > 0 {
		kinds = 28
	}
	switch g.IntN(kinds) {
	case 0, 1:
		return one("type", g.pick(g.pick(someTypes...), list("[", g.some(someTypes, 1, 3))))
	case 2:
		return one("const", g.instance(1))
	case 3:
		return one("enum", list("[", g.some(slices.Concat(someNumbers, someStrings, []string{"null", "true", "[1]", `{"a":1}`}), 1, 6)))
	case 4:
		return one(g.pick("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), g.pick(someNumbers...))
	case 5:
		return one("multipleOf", g.pick("2", "3", "0.5", "10", "1"))
	case 6:
		return one(g.pick("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"), count)
	case 7:
		return one("pattern", g.pick(somePatterns...))
	case 8, 9:
		return one("required", names())
	case 10:
		return one("dependentRequired", byKey(someKeys, names))
	case 11, 12, 13:
		return one("properties", byKey(someKeys, inner))
	case 14:
		return one("patternProperties", byKey(somePatterns, inner))
	case 15:
		return one("additionalProperties", g.pick("false", inner()))
	case 16:
		return one("propertyNames", g.schema(0, false))
	case 17:
		return one("items", inner())
	case 18:
		return one("prefixItems", several(inner))
	case 19:
		return append(one("contains", inner()), one(g.pick("minContains", "maxContains", "x"), count)...)
	case 20:
		return append(one("uniqueItems", "true"), one("items", `{"enum":`+list("[", g.some(someNumbers, 1, 4))+`}`)...)
	case 21:
		return one("dependentSchemas", byKey(someKeys, same))
	case 22, 23:
		return one("not", same())
	case 24:
		return slices.Concat(one("if", same()), one(g.pick("then", "else"), same()), one(g.pick("then", "else"), same()))
	case 25:
		return one("oneOf", several(same))
	}
	return one(g.pick("allOf", "anyOf", "oneOf"), several(same))
}

func (g generator) instance(depth int) string {
	switch g.IntN(3 + 4*min(depth, 1)) {
	case 0:
		return g.pick("null", "true", "false", g.pick(someNumbers...))
	case 1:
		return g.pick(someNumbers...)
	case 2:
		return g.pick(someStrings...)
	case 3:
		items := make([]string, g.IntN(depth+3))
		for i := range items {
			items[i] = g.instance(depth - 1)
		}
		return list("[", items)
	}
	members := g.some(someKeys, 0, depth+1)
	for i := range members {
		members[i] += ":" + g.instance(depth-1)
	}
	return list("{", members)
}

// A valid instance is taken in some order of its members, an invalid one in none, and each walk ends in a valid one.
func TestRandomSchemasAgreeWithAValidator(t *testing.T) {
	schemas := 300
	if effort.Exhaustive() {
		schemas = 20_000
	}
	var refused, empty, valid, invalid, ended int
	for seed := range uint64(schemas) {
		g := generator{rand.New(rand.NewPCG(seed, 0))}
		schema := g.schema(2+g.IntN(2), false)
		validate := validator(t, []byte(schema))
		compiled, err := grammar.Schema([]byte(schema))
		var m *grammar.Mask
		switch {
		case errors.Is(err, errors.ErrUnsupported):
			refused++
			continue
		case err != nil:
			require.ErrorContains(t, err, "no value can satisfy", schema)
			empty++
		default:
			m = byBytes.mask(t, compiled)
			ended += checkWalks(t, schema, m, validate, g.Rand, 4)
		}
		for range 30 {
			instance := g.instance(1 + g.IntN(2))
			want := validate(instance) == nil
			got := m != nil && byBytes.takesInSomeOrder(m, instance)
			require.Equal(t, want, got, "seed %d: %s\n%s", seed, schema, instance)
			if want {
				valid++
			} else {
				invalid++
			}
		}
	}
	summary := fmt.Sprintf("%d schemas refused, %d empty; %d valid instances, %d invalid; %d walks ended", refused, empty, valid, invalid, ended)
	t.Log(summary)
	assert.True(t, refused < schemas/5 && min(valid, invalid) > 5*schemas && ended > 2*schemas, summary)
}
