package grammar_test

import (
	"math/bits"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/grammar"
	"github.com/eaglet/eaglet/speculative/internal/grammar/matcher"
)

var _ speculative.GrammarMask = (*grammar.Mask)(nil)

// A lexicon is a tokenizer and its vocabulary.
type lexicon struct {
	*chat.Tokenizer
	masks *grammar.Vocabulary
}

// tinyFamilies have byte-level BPE, tiktoken, and byte fallback with a dropped space.
var tinyFamilies = []string{"hermes", "kimi", "llama2"}

var lexicons sync.Map

func tinyLexicon(t testing.TB, family string) lexicon {
	if l, ok := lexicons.Load(family); ok {
		return l.(lexicon)
	}
	l := loadLexicon(t, filepath.Join("../chat/testdata", family))
	lexicons.Store(family, l)
	return l
}

func loadLexicon(t testing.TB, dir string) lexicon {
	tokenizer, err := chat.LoadTokenizer(dir)
	require.NoError(t, err)
	return lexicon{tokenizer, grammar.NewVocabulary(tokenizer, tokenizer.EndTokens())}
}

func (l lexicon) mask(t testing.TB, g *grammar.Grammar) *grammar.Mask {
	t.Helper()
	m, err := l.masks.NewMask(g)
	require.NoError(t, err)
	return m
}

func (l lexicon) encode(t testing.TB, text string) []int {
	tokens, err := l.EncodeBare(text)
	require.NoError(t, err)
	return tokens
}

// matches reports whether the mask takes the tokens and then an end token. It stays where it was.
func (l lexicon) matches(m *grammar.Mask, tokens []int) bool {
	for i, token := range append(slices.Clip(tokens), l.EndTokens()[0]) {
		if !m.Accept(token) {
			m.Rewind(i)
			return false
		}
	}
	m.Rewind(len(tokens) + 1)
	return true
}

func allowedTokens(t testing.TB, m *grammar.Mask) (tokens []int) {
	words, err := m.Allowed()
	require.NoError(t, err)
	for i, word := range words {
		for ; word != 0; word &= word - 1 {
			tokens = append(tokens, 64*i+bits.TrailingZeros64(word))
		}
	}
	return tokens
}

// wander accepts allowed tokens at random, and calls visit before each. It returns them, without
// the end token, and whether that came within so many.
func (l lexicon) wander(t testing.TB, m *grammar.Mask, random *rand.Rand, most int, visit func(allowed []int)) (tokens []int, ended bool) {
	end := l.EndTokens()[0]
	for len(tokens) < most {
		allowed := allowedTokens(t, m)
		require.NotEmpty(t, allowed, "a dead end after %q", l.Decode(tokens))
		if visit != nil {
			visit(allowed)
		}
		token := allowed[random.IntN(len(allowed))]
		if slices.Contains(allowed, end) && random.IntN(4) == 0 {
			token = end
		}
		require.True(t, m.Accept(token), "%q after %q", l.TokenBytes(token), l.Decode(tokens))
		if slices.Contains(l.EndTokens(), token) {
			return tokens, true
		}
		tokens = append(tokens, token)
	}
	return tokens, false
}

func must(g *grammar.Grammar, err error) *grammar.Grammar {
	if err != nil {
		panic(err)
	}
	return g
}

type bytewise = matcher.ByteTokenizer
