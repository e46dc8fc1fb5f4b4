package grammar_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/grammar"
)

var patterns = []string{
	``, `a|b|`, ` a +b`, `\d{3}-\d{2,4}`, `(?i)straße|k`, `[α-ω]{2}[^\x00-\x7f]😀?`, `.{0,5}`, `(?s).{3}`, `[a-z]{1,20}@[a-z ]{2,3}`,
	`(a|ab)(c|bcd)(d*)`, `^(yes|no)$`, `(^a|b)+(c$|d){1,2}`, `(a*)*b?`, `\p{Han}\pL`, `"[^"\n]{0,30}"?`, `[\x{7ff}-\x{801}\x{d7ff}-\x{e000}\x{ffff}-\x{10001}]+`,
}

// whole is the oracle.
func whole(pattern string) (matches func(string) bool, err error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	re.Longest()
	return func(text string) bool {
		at := re.FindStringIndex(text)
		return at != nil && at[0] == 0 && at[1] == len(text)
	}, nil
}

// checkWalks holds every output, and every place at which it might have ended, to the oracle.
func checkWalks(t *testing.T, l lexicon, g *grammar.Grammar, matches func(string) bool, walks int) (finished int) {
	random, m := rand.New(rand.NewPCG(1, 2)), l.mask(t, g)
	for range walks {
		tokens, ended := l.wander(t, m, random, 40, nil)
		if ended {
			finished++
			m.Rewind(1)
			require.True(t, matches(l.Decode(tokens)), "%q", l.Decode(tokens))
		}
		for i := len(tokens); i >= 0; i-- {
			var bytes []byte
			for _, token := range tokens[:i] {
				bytes = append(bytes, l.TokenBytes(token)...)
			}
			require.Equal(t, utf8.Valid(bytes) && matches(l.Decode(tokens[:i])), l.matches(m, nil), "%q", bytes)
			m.Rewind(1)
		}
	}
	return finished
}

func TestWalksOfPatternsMatchThem(t *testing.T) {
	for _, family := range tinyFamilies {
		for _, pattern := range patterns {
			t.Run(family+"/"+pattern, func(t *testing.T) {
				matches, err := whole(pattern)
				require.NoError(t, err)
				assert.Positive(t, checkWalks(t, tinyLexicon(t, family), must(grammar.Regexp(pattern)), matches, 12))
			})
		}
	}
}

func TestWalksOfChoicesGiveEachAndNoOther(t *testing.T) {
	choices := []string{"", "yes", "yes, but", " no", "né", "日本", "a.*"}
	for _, family := range tinyFamilies {
		l, random, seen := tinyLexicon(t, family), rand.New(rand.NewPCG(3, 4)), map[string]bool{}
		for range 300 {
			tokens, ended := l.wander(t, l.mask(t, must(grammar.Choice(choices...))), random, 20, nil)
			require.True(t, ended)
			seen[l.Decode(tokens)] = true
		}
		assert.ElementsMatch(t, choices, slices.Collect(maps.Keys(seen)), family)
	}
}

func randomPattern(random *rand.Rand, depth int) string {
	if depth == 0 {
		leaves := []string{"a", "b", "é", "ab", "[ab]", "[^a]", "^", "$", ""}
		return leaves[random.IntN(len(leaves))]
	}
	forms := []string{"%s%s", "%s%s", "(%s|%s)", "(%s)*%s", "%s(%s)+", "(%s)?%s", "(%s){2,3}%s", "%s(%s){2,}"}
	return fmt.Sprintf(forms[random.IntN(len(forms))], randomPattern(random, depth-1), randomPattern(random, random.IntN(depth)))
}

// shortTexts returns every string of up to so many of the characters.
func shortTexts(chars string, most int) []string {
	texts := []string{""}
	for i := 0; utf8.RuneCountInString(texts[i]) < most; i++ {
		for _, char := range chars {
			texts = append(texts, texts[i]+string(char))
		}
	}
	return texts
}

func TestRandomPatternsMatchWhatGoDoes(t *testing.T) {
	l, random, texts := tinyLexicon(t, "kimi"), rand.New(rand.NewPCG(5, 6)), shortTexts("abé", 4)
	var encoded [][]int
	for _, text := range texts {
		encoded = append(encoded, l.encode(t, text))
	}
	for range 300 {
		pattern, banned := randomPattern(random, 3), texts[1+random.IntN(12)]
		matches, err := whole(pattern)
		require.NoError(t, err)
		var all, without *grammar.Mask // nil if they match nothing
		if g, err := grammar.Regexp(pattern); err == nil {
			all = l.mask(t, g)
			without, _ = l.masks.NewMask(grammar.Without(g, banned))
		}
		for i, text := range texts {
			if want := matches(text); want != (all != nil && l.matches(all, encoded[i])) {
				t.Fatalf("%s on %q: want %v", pattern, text, want)
			} else if want = want && !strings.Contains(text, banned); want != (without != nil && l.matches(without, encoded[i])) {
				t.Fatalf("%s without %q on %q: want %v", pattern, banned, text, want)
			}
		}
	}
}

func TestWithoutLeadsToNoDeadEnd(t *testing.T) {
	l := tinyLexicon(t, "kimi")
	m := l.mask(t, grammar.Without(must(grammar.Regexp(`(a|b|c)d{3}(x|dy)z|ad{3}q`)), "dx"))
	for _, token := range l.encode(t, "b") {
		require.True(t, m.Accept(token))
	}
	assert.True(t, l.matches(m, l.encode(t, "ddddyz")))

	m = l.mask(t, grammar.Without(must(grammar.Regexp(`ad{30}x|bd{30}y`)), "dx"))
	assert.False(t, m.Accept(l.encode(t, "a")[0]))
	assert.True(t, m.Accept(l.encode(t, "b")[0]))
}

func FuzzRegexp(f *testing.F) {
	for _, pattern := range patterns {
		f.Add(pattern, "ab")
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		l := tinyLexicon(t, "kimi")
		g, err := grammar.Regexp(pattern)
		matches, invalid := whole(pattern)
		if invalid != nil {
			require.Error(t, err)
			return
		} else if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, grammar.ErrTooComplex) {
			return
		}
		if tokens, unencodable := l.EncodeBare(text); unencodable == nil && l.Decode(tokens) == text {
			require.Equal(t, matches(text), err == nil && l.matches(l.mask(t, g), tokens))
		}
		if err == nil && len(pattern) < 40 && !strings.Contains(pattern, "{") { // too simple to run out of work
			checkWalks(t, l, g, matches, 1)
		}
	})
}
