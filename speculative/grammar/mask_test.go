package grammar_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
	core "github.com/eaglet/eaglet/speculative/internal/grammar"
)

const record = `{"type": "object", "required": ["name", "tags", "home"], "additionalProperties": false, "properties": {
	"name": {"type": "string", "maxLength": 20},
	"tags": {"type": "array", "minItems": 1, "maxItems": 2, "items": {"enum": ["red", "green"]}},
	"home": {"type": "object", "required": ["number", "street"], "additionalProperties": false,
		"properties": {"number": {"type": "integer"}, "street": {"type": "string", "pattern": "^[a-z ]{2,30}$"}}}}}`

// assorted has a grammar for each way in which tokens are found.
func assorted() map[string]*grammar.Grammar {
	object := must(grammar.Schema([]byte(record)))
	call := grammar.Sequence(grammar.Marker("<tool_call>"), object, grammar.Marker("</tool_call>"))
	return map[string]*grammar.Grammar{
		"record":       object,
		"any JSON":     grammar.AnyJSON(),
		"open keys":    must(grammar.Schema([]byte(`{"type": "object", "properties": {"the": {"type": "null"}, "then": {"const": 1}}}`))),
		"search":       must(grammar.Schema([]byte(`{"type": "string", "pattern": "t.e", "minLength": 5, "maxLength": 24}`))),
		"large counts": must(grammar.Regexp(`[a-z ]{258,270}|.{33,40}`)),
		"counts":       must(grammar.Regexp(`[a-z]{0,4}[A-Za-z]{3}-[a-zA-Z ]{18}!.{2}\n.+`)),
		"without":      grammar.Sequence(grammar.Without(must(grammar.Regexp(`(?s).{0,20}`)), "e "), grammar.Text("e ")),
		"reasoning":    grammar.Sequence(grammar.AnyText("</think>", "<|im_end|>"), grammar.Marker("</think>"), object),
		"spelled":      grammar.Sequence(grammar.AnyText("e t", "in"), grammar.Marker("in"), grammar.Text("!")),
		"calls":        grammar.Sequence(grammar.Text("<"), grammar.Either(grammar.AnyText("<tool_call>"), grammar.Repeat(call, 1, 2))),
	}
}

func checkAllowedIsWhatAcceptTakes(t *testing.T, l lexicon, walks, length int) {
	for name, g := range assorted() {
		random := rand.New(rand.NewPCG(7, 8))
		for range walks {
			m := l.mask(t, g)
			l.wander(t, m, random, length, func(allowed []int) {
				var accepted []int
				for token := -1; token < l.Vocabulary()+70; token++ {
					if m.Accept(token) {
						accepted = append(accepted, token)
						m.Rewind(1)
					}
				}
				require.True(t, slices.Equal(accepted, allowed), "%s: %d accepted, %d allowed", name, len(accepted), len(allowed))
			})
		}
	}
}

func TestAllowedIsWhatAcceptTakes(t *testing.T) {
	for _, family := range tinyFamilies {
		t.Run(family, func(t *testing.T) { checkAllowedIsWhatAcceptTakes(t, tinyLexicon(t, family), 3, 40) })
	}
}

// With tokens of one byte, a most length is ignored until the last moment.
func TestAllowedIsWhatAcceptTakesNearAMostLength(t *testing.T) {
	v, random := grammar.NewVocabulary(bytewise{}, []int{256}), rand.New(rand.NewPCG(15, 16))
	for _, pattern := range []string{`a*(bc{40})?`, `(a|b(cd){20})*`, `(a|bc{20,30}d)+e{20}`, `a*(b(c|d{30})é{10})?`} {
		schema := `{"type": "object", "properties": {"x": {"type": "string", "minLength": 1, "maxLength": 60, "pattern": "^` + pattern + `$"}}}`
		properties, err := core.Properties([]byte(schema))
		require.NoError(t, err)
		for range 3 {
			m, err := v.NewMask((*grammar.Grammar)(properties[0].Text))
			require.NoError(t, err)
			for length := 0; ; length++ {
				var accepted []int
				for token := range 257 {
					if m.Accept(token) {
						accepted = append(accepted, token)
						m.Rewind(1)
					}
				}
				require.Equal(t, accepted, allowedTokens(t, m), pattern)
				if accepted = slices.DeleteFunc(accepted, func(token int) bool { return token == 256 }); len(accepted) == 0 {
					break
				}
				if length < 30 { // which passes the last place for a b
					accepted = accepted[:1]
				}
				m.Accept(accepted[random.IntN(len(accepted))])
			}
		}
	}
}

func TestAllowedIsWhatAcceptTakesInPublishedKimi(t *testing.T) {
	checkAllowedIsWhatAcceptTakes(t, loadLexicon(t, chattest.PublishedKimi(t)), 1, 30)
}

// A view is all that a mask shows.
type view struct {
	allowed, expected []int
	loose             bool
}

func look(t *testing.T, m *grammar.Mask) view {
	return view{allowedTokens(t, m), m.Expected(8), m.Loose()}
}

func TestRewindUndoesAcceptAndExpectedIsAllowed(t *testing.T) {
	expected := 0
	for _, family := range tinyFamilies {
		for name, g := range assorted() {
			l, random := tinyLexicon(t, family), rand.New(rand.NewPCG(9, 10))
			m := l.mask(t, g)
			var views []view
			for range 6 {
				l.wander(t, m, random, 20, func([]int) {
					v := look(t, m)
					require.LessOrEqual(t, len(v.expected), 8)
					for _, token := range v.expected {
						require.True(t, m.Accept(token), name)
					}
					m.Rewind(len(v.expected))
					views, expected = append(views, v), expected+len(v.expected)
				})
				back := 1 + random.IntN(len(views))
				m.Rewind(back)
				require.Equal(t, views[len(views)-back], look(t, m), name)
				views = views[:len(views)-back]
			}
		}
	}
	assert.Greater(t, expected, 100)
}

func TestMasksOfOneGrammarMayRunAtOnce(t *testing.T) {
	g := must(grammar.Schema([]byte(record)))
	walk := func(l lexicon, seed int) []int {
		m := l.mask(t, g)
		tokens, _ := l.wander(t, m, rand.New(rand.NewPCG(uint64(seed), 0)), 100, func([]int) { m.Expected(4) })
		return tokens
	}
	shared := loadLexicon(t, "../chat/testdata/kimi")
	var walks [6][]int
	var group sync.WaitGroup
	for i := range walks {
		group.Go(func() { walks[i] = walk(shared, i) })
	}
	group.Wait()
	for i, tokens := range walks {
		assert.Equal(t, walk(tinyLexicon(t, "kimi"), i), tokens)
	}
}

func TestEndTokensComeWhereTheGrammarIsComplete(t *testing.T) {
	a, ends := int('a'), []int{'z', 400} // one has text, and the other is past the tokenizer's
	m, err := grammar.NewVocabulary(bytewise{}, ends).NewMask(must(grammar.Regexp(`[az]{1,2}`)))
	require.NoError(t, err)
	assert.Equal(t, []int{a}, allowedTokens(t, m))
	require.True(t, m.Accept(a))
	assert.Equal(t, append([]int{a}, ends...), allowedTokens(t, m))
	require.True(t, m.Accept(ends[1]))
	assert.Equal(t, ends, allowedTokens(t, m))
	assert.False(t, m.Accept(a))
	assert.True(t, m.Accept(ends[0]))
	m.Rewind(99)
	assert.Equal(t, []int{a}, allowedTokens(t, m))
}

func TestApplyTakesAnySizeOfVocabulary(t *testing.T) {
	l := tinyLexicon(t, "hermes")
	m := l.mask(t, must(grammar.Regexp(`.+`)))
	allowed := allowedTokens(t, m)
	for _, size := range []int{0, 100, l.Vocabulary(), l.Vocabulary() + 200} {
		bias, want := make([]float32, size), make([]float32, size)
		for token := range want {
			if !slices.Contains(allowed, token) {
				want[token] = float32(math.Inf(-1))
			}
		}
		require.NoError(t, m.Apply(bias))
		assert.Equal(t, want, bias)
	}
}

func TestMarkersAndSpecialTokens(t *testing.T) {
	l := tinyLexicon(t, "hermes")
	spell := func(text string) (tokens []int) {
		for _, char := range text {
			tokens = append(tokens, l.encode(t, string(char))...)
		}
		return tokens
	}
	const added, special = "<tool_call>", "<|im_start|>"
	require.Len(t, l.encode(t, added+special), 2)
	for _, c := range []struct {
		name         string
		grammar      *grammar.Grammar
		text         string
		token, spelt bool
	}{
		{"an added marker", grammar.Marker(added), added, true, false},
		{"a special marker", grammar.Marker(special), special, true, false},
		{"a marker without a token", grammar.Marker("<none>"), "<none>", true, true},
		{"an added token as text", grammar.Text(added), added, true, true},
		{"a special token as text", grammar.Text(special), special, false, true},
		{"a marker in a string", grammar.Sequence(grammar.AnyJSON(), grammar.Repeat(grammar.Marker(added), 0, 1)), `"` + added + `"`, true, true},
		{"free text", grammar.AnyText(), "a" + added + special, true, true},
		{"its added marker", grammar.AnyText(added), "a" + added, false, true},
		{"its special marker", grammar.AnyText(special), "a" + special, false, true},
		{"its spelled marker", grammar.AnyText("aab"), "aaab", false, false},
		{"the start of that", grammar.AnyText("aab"), "abaa", true, true},
		{"up to a marker", grammar.Sequence(grammar.AnyText("aab"), grammar.Marker("aab"), grammar.Text("!")), "aaab!", true, true},
		{"short of a marker", grammar.Sequence(grammar.AnyText(added), grammar.Marker(added)), "a", false, false},
	} {
		m := l.mask(t, c.grammar)
		assert.Equal(t, c.token, l.matches(m, l.encode(t, c.text)), c.name)
		assert.Equal(t, c.spelt, l.matches(m, spell(c.text)), c.name)
	}

	m := l.mask(t, grammar.Sequence(grammar.AnyText(added), grammar.Marker(added), grammar.AnyJSON()))
	assert.True(t, m.Loose())
	assert.Len(t, allowedTokens(t, m), l.Vocabulary()-len(l.EndTokens()))
	require.True(t, m.Accept(l.encode(t, added)[0]))
	assert.False(t, m.Loose())
}

func TestAFirstSpaceIsDroppedAsInDecoding(t *testing.T) {
	l, random := tinyLexicon(t, "llama2"), rand.New(rand.NewPCG(11, 12))
	for _, prompt := range [][]int{nil, l.encode(t, "<s>"), l.encode(t, "the")} {
		for _, text := range []string{"the", " the"} {
			for range 20 {
				m, err := l.masks.NewMaskAfter(grammar.Text(text), prompt)
				require.NoError(t, err)
				tokens, _ := l.wander(t, m, random, 10, nil)
				require.Equal(t, text, l.NewDecoder(chat.DecoderOptions{After: prompt}).Text(tokens))
			}
		}
	}
	assert.True(t, l.matches(l.mask(t, grammar.Text("the")), l.encode(t, "the")))
}

// gapped is a tokenizer that lacks a byte.
type gapped struct {
	lexicon
	lacking string
}

func (g gapped) TokenBytes(id int) []byte {
	if bytes := g.lexicon.TokenBytes(id); !strings.Contains(string(bytes), g.lacking) {
		return bytes
	}
	return nil
}

func TestAStateWithTooMuchWorkIsAnErrorThatRewindUndoes(t *testing.T) {
	// Only a search of 2³⁰ states shows that nothing may follow the b.
	g := grammar.Without(must(grammar.Regexp(`x(|b[ab]*a[ab]{30}c)`)), "c")
	m, err := grammar.NewVocabulary(bytewise{}, []int{256}).NewMask(g)
	require.NoError(t, err)
	require.True(t, m.Accept('x'))
	_, err = m.Allowed()
	assert.ErrorIs(t, err, grammar.ErrTooComplex)
	m.Rewind(1)
	assert.Equal(t, []int{'x'}, allowedTokens(t, m))
}

func TestFaultsAreErrors(t *testing.T) {
	l, text := tinyLexicon(t, "kimi"), grammar.Text("a")
	deep := text
	for range 100_001 {
		deep = grammar.Repeat(deep, 1, 2)
	}
	for want, g := range map[string]*grammar.Grammar{
		"is nil":                   grammar.Sequence(text, nil),
		"did not come from":        {},
		"not valid UTF-8":          grammar.Either(text, grammar.AnyText("\xff")),
		"no output can match":      grammar.Sequence(text, grammar.Either()),
		"can match the grammar":    grammar.Without(text, "a"),
		"from 2 to 1 times":        grammar.Repeat(text, 2, 1),
		"Without on markers":       grammar.Without(grammar.AnyJSON(), "a"),
		"[EOS] is an end token":    grammar.Marker("[EOS]"),
		"nests more than 100000":   deep,
		"more than 1048576 steps ": grammar.Without(must(grammar.Regexp(`[ab]*a[ab]{30}c`)), "c"),
	} {
		_, err := l.masks.NewMask(g)
		assert.ErrorContains(t, err, want)
	}
	for want, v := range map[string]*grammar.Vocabulary{
		"did not come from": nil,
		"needs a tokenizer": grammar.NewVocabulary(nil, []int{0}),
		"a tokenizer with":  grammar.NewVocabulary((*chat.Tokenizer)(nil), []int{0}),
		"no end token":      grammar.NewVocabulary(l, nil),
		"not all ids":       grammar.NewVocabulary(l, []int{-1}),
		"cannot spell 'é'":  grammar.NewVocabulary(gapped{l, "\xc3"}, l.EndTokens()),
	} {
		_, err := v.NewMask(grammar.Text("né"))
		assert.ErrorContains(t, err, want)
	}

	var zero grammar.Mask
	zero.Rewind(1)
	assert.False(t, zero.Accept(0) || zero.Loose() || zero.Expected(1) != nil)
	assert.ErrorContains(t, zero.Apply(nil), "did not come from NewMask")

	errorOf := func(_ *grammar.Grammar, err error) error { return err }
	assert.ErrorContains(t, errorOf(grammar.Regexp(`(`)), "missing closing )")
	assert.ErrorIs(t, errorOf(grammar.Regexp(`a\b`)), errors.ErrUnsupported)
	assert.ErrorIs(t, errorOf(grammar.Regexp(strings.Repeat("a", 1<<16+1))), grammar.ErrTooComplex)
	assert.ErrorContains(t, errorOf(grammar.Choice()), "needs at least one")
	assert.ErrorIs(t, errorOf(grammar.Choice(make([]string, 1<<16+1)...)), grammar.ErrTooComplex)
	assert.ErrorIs(t, errorOf(grammar.Choice("a", strings.Repeat("a", 1<<20))), grammar.ErrTooComplex)
}
