package grammar_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/grammar"
)

// expectedAfter returns the pieces that a mask expects after a text.
func (l lexicon) expectedAfter(t *testing.T, g *grammar.Grammar, text string) (pieces []string) {
	m := l.mask(t, g)
	for _, token := range l.encode(t, text) {
		require.True(t, m.Accept(token), "%q in %q", l.TokenBytes(token), text)
	}
	for _, token := range m.Expected(64) {
		pieces = append(pieces, string(l.TokenBytes(token)))
	}
	return pieces
}

func TestExpectedRepeatsTheLayout(t *testing.T) {
	v, g := grammar.NewVocabulary(bytewise{}, []int{256}), must(grammar.Schema([]byte(record)))
	// What comes after each | is expected there.
	for _, text := range []string{
		"|{\n  \"name\": \"",
		"{\n|  \"name\": \"",
		`{"name":"a"|,"tags":["`,
		`{"name": "a [ {"|, "tags": ["`,
		`{"name": "a", "tags": ["red", "g|reen"], "home": {"number": `,
		`{ "name": "a", "tags": ["red"], "home": { "number": 1, "street": "ab"| } }`,
		"{\n    \"name\": \"a\"|,\n    \"tags\": [\n        \"",
		"{\n\t\"name\": \"a\",\n\t\"tags\": [\"red\"]|,\n\t\"home\": {\n\t\t\"number\": ",
		"{\n \"name\": \"a\",\n \"tags\": [\n  \"red\"\n ],\n \"home\": {\n  \"number\": 1,|\n  \"street\": \"",
		"{\n   \"name\": \"a\",\n   \"tags\": [\"red\"],\n   \"home\": {\"number\": 1, \"street\": \"ab\"|}\n}",
		`{"name": "a|`,
		`{"name": "a", "tags": ["red"|`,
	} {
		before, want, _ := strings.Cut(text, "|")
		m, err := v.NewMask(g)
		require.NoError(t, err)
		for _, b := range []byte(before) {
			require.True(t, m.Accept(int(b)), before)
		}
		assert.Equal(t, want, bytewise{}.Decode(m.Expected(64)), before)
		assert.Equal(t, want[:min(len(want), 2)], bytewise{}.Decode(m.Expected(2)), before)
		assert.Empty(t, m.Expected(0))
	}
}

func TestExpectedIsWhatTheTokenizerWrites(t *testing.T) {
	const before, forced = "we know", " that the other thing is there"
	for _, family := range tinyFamilies {
		l := tinyLexicon(t, family)
		var want []string
		for _, token := range l.encode(t, before+forced)[len(l.encode(t, before)):] {
			want = append(want, string(l.TokenBytes(token)))
		}
		assert.Equal(t, want, l.expectedAfter(t, grammar.Text(before+forced), before), family)
	}
}

func TestExpectedGoesThroughMarkers(t *testing.T) {
	g := grammar.Sequence(grammar.Marker("<tool_call>"), grammar.Text("1"), grammar.Marker("</tool_call>"), grammar.AnyText())
	assert.Equal(t, []string{"<tool_call>", "1", "</tool_call>"}, tinyLexicon(t, "hermes").expectedAfter(t, g, ""))
}

func TestExpectedLeavesOffWhatMayMerge(t *testing.T) {
	l := tinyLexicon(t, "kimi")
	require.Len(t, l.encode(t, "11"), 1)
	assert.Equal(t, []string{"a"}, l.expectedAfter(t, must(grammar.Choice("a11", "a1b")), ""))
	assert.Equal(t, []string{"a", "1"}, l.expectedAfter(t, must(grammar.Choice("a1c", "a1b")), ""))
}

func TestExpectedOfPublishedKimi(t *testing.T) {
	l, g := loadLexicon(t, chattest.PublishedKimi(t)), must(grammar.Schema([]byte(record)))
	assert.Equal(t, []string{"{\n", " ", ` "`, "name", `":`, ` "`}, l.expectedAfter(t, g, ""))
	assert.Equal(t, []string{` "`, "tags", `":`, ` ["`}, l.expectedAfter(t, g, `{"name": "Ada",`))
	assert.Equal(t, []string{"   "}, l.expectedAfter(t, grammar.AnyJSON(), "{\n  \"a\": [\n"))
	assert.Equal(t, []string{"number", `":`, " "}, l.expectedAfter(t, g, `{"name": "Ada", "tags": ["red"], "home": {"`))
}
