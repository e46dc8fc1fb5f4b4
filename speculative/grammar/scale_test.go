package grammar_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/grammar"
)

// allocatedFollowing returns the bytes that are allocated in making each mask of a text. They stand for work.
func allocatedFollowing(t *testing.T, g *grammar.Grammar, text string) float64 {
	m, err := grammar.NewVocabulary(bytewise{}, []int{256}).NewMask(g)
	require.NoError(t, err)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, b := range []byte(text) {
		_, err := m.Allowed()
		require.NoError(t, err)
		require.True(t, m.Accept(int(b)))
	}
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func TestWorkGrowsNoFasterThanItMust(t *testing.T) {
	schema := func(format string, args ...any) *grammar.Grammar {
		return must(grammar.Schema(fmt.Appendf(nil, format, args...)))
	}
	numbered := func(format string, count int) (texts []string) {
		for i := range count {
			texts = append(texts, fmt.Sprintf(format, i))
		}
		return texts
	}
	for _, c := range []struct {
		name string
		// most is how much the work may grow when the size is four times as large.
		most  float64
		sized func(size int) (*grammar.Grammar, string)
	}{
		{"depth", 6, func(size int) (*grammar.Grammar, string) {
			return grammar.AnyJSON(), strings.Repeat(`[{"a":`, size) + "1" + strings.Repeat(`}]`, size)
		}},
		{"ambiguous depth", 6, func(size int) (*grammar.Grammar, string) {
			const either = `{"anyOf": [{"type": "array", "items": {"$ref": "#"}, "maxItems": 3},
				{"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}, "minItems": 1}]}`
			return schema(either), strings.Repeat("[", size/4) + strings.Repeat("]", size/4)
		}},
		{"depth of a union whose tag comes last", 6, func(size int) (*grammar.Grammar, string) {
			const operation = `{"type": "object", "required": ["of", "op"], "properties": {"of": {"$ref": "#"}, "op": {"const": "%s"}}}`
			g := schema(`{"anyOf": [{"type": "integer"}, `+operation+`, `+operation+`]}`, "-", "!")
			return g, strings.Repeat(`{"of":`, size) + "1" + strings.Repeat(`,"op":"!"}`, size)
		}},
		{"depth of unions that overlap", 6, func(size int) (*grammar.Grammar, string) {
			const a, b = `{"$ref": "#/$defs/a"}`, `{"$ref": "#/$defs/b"}`
			const list, pair = `{"type": "array", "items": %s}`, `{"type": "array", "prefixItems": [%s, {"const": 1}], "items": false, "minItems": 2}`
			const union = `{"anyOf": [{"const": 1}, ` + list + `, ` + pair + `]}`
			return schema(`{"$ref": "#/$defs/a", "$defs": {"a": `+union+`, "b": `+union+`}}`, a, b, b, a), strings.Repeat("[", size) + "1" + strings.Repeat(",1]", size)
		}},
		{"a count of words that need no space", 6, func(size int) (*grammar.Grammar, string) {
			return must(grammar.Regexp(`(\w+ ?){1,1000}`)), strings.Repeat("word ", size)
		}},
		{"a chain of optional parts", 6, func(size int) (*grammar.Grammar, string) {
			return must(grammar.Regexp(strings.Repeat(`a?`, 4*size))), "aaaa"
		}},
		{"optional properties", 6, func(size int) (*grammar.Grammar, string) {
			return schema(`{"properties": {%s}}`, strings.Join(numbered(`"key%d": {}`, 4*size), ",")), `{"key7": 1}`
		}},
		{"choices", 2, func(size int) (*grammar.Grammar, string) {
			return must(grammar.Choice(numbered("item %d", 40*size)...)), "item 123"
		}},
		{"a least length with a pattern", 2, func(size int) (*grammar.Grammar, string) {
			return schema(`{"type": "string", "minLength": %d, "pattern": "ab"}`, 100*size), `"some text`
		}},
	} {
		g, text := c.sized(50)
		small := allocatedFollowing(t, g, text)
		g, text = c.sized(200)
		assert.Less(t, allocatedFollowing(t, g, text)/small, c.most, c.name)
	}
}
