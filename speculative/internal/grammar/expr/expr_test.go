package expr

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func finished(t *testing.T, n *Node) *Node {
	n, err := Finish(n)
	require.NoError(t, err)
	return n
}

func pattern(t *testing.T, text string, search bool) *Node {
	re, err := syntax.Parse(text, syntax.Perl)
	require.NoError(t, err)
	n, err := Pattern(re, search)
	require.NoError(t, err)
	return n
}

func (d *Deriver) after(n *Node, text string) *Node {
	for _, b := range []byte(text) {
		n, _ = d.Byte(n, b, nil)
	}
	return n
}

func TestSearchFindsWhatGoDoes(t *testing.T) {
	for _, text := range []string{`ab`, `^a|b$`, `(^a)+b`, `a(b|$)`, `^$`, `$^`, `(^|a){2}b`, `a^`} {
		n := pattern(t, text, true)
		for _, subject := range []string{"", "a", "b", "ab", "ba", "aab", "bab", "abb", "c\nab"} {
			assert.Equal(t, regexp.MustCompile(text).MatchString(subject), NewDeriver(MaxWork).Matches(n, subject), "%s in %q", text, subject)
		}
	}
}

func TestEscapedSpellsCharactersAsJSONDoes(t *testing.T) {
	edges := []rune{0, '\n', 0x1F, '"', '/', '<', '\\', 0x7F, 0x80, 0x7FF, 0x800, 0x1234, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x103FF, 0x10400, 0x1F600, 0x10FFFF}
	d := NewDeriver(MaxWork)
	for i, first := range edges {
		for _, last := range edges[i:] {
			n := finished(t, Escaped(Chars(first, last)))
			for _, char := range edges {
				quoted, err := json.Marshal(string(char))
				require.NoError(t, err)
				spellings := []string{string(quoted[1 : len(quoted)-1]), `\/`}
				if char != '/' {
					spellings[1] = ""
					for i, unit := range utf16.Encode([]rune{char}) {
						spellings[1] += fmt.Sprintf([]string{`\u%04X`, `\u%04x`}[i], unit)
					}
				}
				for _, spelling := range spellings {
					require.Equal(t, first <= char && char <= last, d.after(n, spelling).nullable, "%s in %U to %U", spelling, first, last)
				}
			}
		}
	}
	for _, text := range []string{`"`, "\n", `\x`, `\udc`, `\ud83dx`, `\ud83d\u0`, "\x80", "\xc1", "\xe0\x9f", "\xed\xa0", "\xf4\x90"} {
		assert.Same(t, None, d.after(finished(t, Escaped(Anything)), text), "%q", text)
	}
}

func TestLengthsDecideWhetherAPatternIsEmpty(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, text := range []string{`(aaa)*`, `a(a{7}|a{11})*`, `a{40}|a{50}(aa)+`, `a{0,45}`} {
		oracle := regexp.MustCompile("^(" + text + ")$")
		for range 60 {
			least := random.IntN(80)
			most, want := least+random.IntN(3), true
			for length := least; length <= most; length++ {
				want = want && !oracle.MatchString(strings.Repeat("a", length))
			}
			n := And(pattern(t, text, false), Repeat(AnyChar, least, most))
			require.Equal(t, want, finished(t, n) == None, "%s of %d to %d", text, least, most)
		}
	}
}

func TestFinishRemovesRulesThatNeverEnd(t *testing.T) {
	endless, defineEndless := Rule()
	balanced, defineBalanced := Rule()
	defineEndless(Seq(Text("["), balanced, endless))
	defineBalanced(Repeat(Alt(endless, Seq(Text("("), balanced, Text(")"))), 0, -1))
	assert.Same(t, None, finished(t, endless))
	n, d := finished(t, balanced), NewDeriver(MaxWork)
	assert.True(t, d.after(n, "(()(()))()").nullable)
	assert.False(t, d.after(n, "(()").nullable)
	assert.Same(t, None, d.after(n, "())"))
	assert.Same(t, None, d.after(n, "(["))

	left, define := Rule()
	define(Alt(Text("a"), Seq(Optional(Text("b")), left, Text("c"))))
	_, err := Finish(left)
	assert.ErrorIs(t, err, ErrLeftRecursion)
}

func TestSpaceIsBounded(t *testing.T) {
	d, oracle := NewDeriver(MaxWork), regexp.MustCompile(`^( ?|\n\n?[ \t]{0,64})$`)
	for _, start := range []string{"", " ", "\t", "\r", "\n", "\n\n", "\n\n\n", " \n", "\n \n", "\n\t"} {
		for _, width := range []int{0, 1, 63, 64, 65} {
			text := start + strings.Repeat(" ", width)
			assert.Equal(t, oracle.MatchString(text), d.after(Space, text).nullable, "%q", text)
		}
	}
}

func TestTextsMatchesJustThose(t *testing.T) {
	all := []string{"", "a", "ab", "abc", "abd", "é", "è", "éa", "aé", "aè", "aèb"}
	random := rand.New(rand.NewPCG(3, 4))
	for range 100 {
		some := slices.DeleteFunc(slices.Concat(all, all), func(string) bool { return random.IntN(3) > 0 })
		n := Texts(some)
		for _, text := range all {
			require.Equal(t, slices.Contains(some, text), NewDeriver(MaxWork).Matches(n, text), "%q in %q", text, some)
		}
	}
}

func TestWidenForgetsAMostLengthThatIsFarOff(t *testing.T) {
	d, pattern := NewDeriver(MaxWork), Repeat(Alt(Text("a"), Text("%20")), 0, -1)
	widened := func(most int) Key {
		return d.Widen(finished(t, Escaped(And(pattern, Repeat(AnyChar, 0, most)))), 100).Key()
	}
	assert.Equal(t, widened(2083), widened(104))
	assert.NotEqual(t, widened(2083), widened(101), "the 100th character may not begin an escape")
}

func TestWidenDoesNotCopyAVeryDeepOutput(t *testing.T) {
	d, n, items := NewDeriver(MaxWork), Empty, Repeat(Text(","), 0, 1000)
	for range 2 * MaxDepth {
		n = seq(items, n)
	}
	d.Widen(n, 100)
	assert.Less(t, d.Size(), 1<<20)
}
