package matcher_test

import (
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/grammar/expr"
	"github.com/eaglet/eaglet/speculative/internal/grammar/matcher"
)

func tinyVocabulary(t *testing.T) *matcher.Vocabulary {
	tokenizer, err := chat.LoadTokenizer("../../../chat/testdata/kimi")
	require.NoError(t, err)
	return matcher.NewVocabulary(tokenizer, tokenizer.EndTokens())
}

func newMask(t *testing.T, v *matcher.Vocabulary, n *expr.Node) *matcher.Mask {
	m, err := v.NewMask(n, nil)
	require.NoError(t, err)
	return m
}

func nested(leaf string) *expr.Node {
	rule, define := expr.Rule()
	define(expr.Alt(expr.Text(leaf), expr.Seq(expr.Text("("), rule, expr.Text(")"))))
	finished, _ := expr.Finish(rule)
	return finished
}

func TestEqualGrammarsShareAnAutomaton(t *testing.T) {
	v := tinyVocabulary(t)
	first := newMask(t, v, nested("a"))
	assert.False(t, first.Shares(newMask(t, v, nested("b"))))
	assert.True(t, first.Shares(newMask(t, v, nested("a"))))
}

func TestTheCacheKeepsTheLatestWithinItsBounds(t *testing.T) {
	v := tinyVocabulary(t)
	v.SetLimits(1<<20, 4, 100_000)
	used, unused := newMask(t, v, nested("used")), newMask(t, v, nested("unused"))
	for i := range 20 {
		newMask(t, v, nested(strconv.Itoa(i)))
		assert.True(t, used.Shares(newMask(t, v, nested("used"))))
	}
	grammars, _ := v.Cached()
	assert.Equal(t, 4, grammars)
	assert.False(t, unused.Shares(newMask(t, v, nested("unused"))))

	for _, length := range []int{40_000, 40_001, 40_002, 200_000} {
		newMask(t, v, expr.Text(strings.Repeat("a", length)))
		_, bytes := v.Cached()
		assert.LessOrEqual(t, bytes, int64(100_000))
	}
}

func TestAnAutomatonThatForgetsStaysSmallAndRight(t *testing.T) {
	const limit = 256 << 10
	// It has a state for each of the last 20 characters' 2²⁰ values.
	ab := expr.Chars('a', 'b')
	grammar := expr.Seq(expr.Repeat(ab, 0, -1), expr.Text("a"), expr.Repeat(ab, 19, 19), expr.Text("!"))
	small, random := tinyVocabulary(t), rand.New(rand.NewPCG(1, 2))
	small.SetLimits(limit, 4, 1<<30)
	m, roomy := newMask(t, small, grammar), newMask(t, tinyVocabulary(t), grammar)
	before := fixture.LiveBytes()
	for range 50 {
		for range 40 {
			want, err := roomy.Allowed()
			require.NoError(t, err)
			got, err := m.Allowed()
			require.NoError(t, err)
			require.Equal(t, want, got)
			token := 'a' + random.IntN(2)
			require.True(t, m.Accept(token) && roomy.Accept(token))
		}
		m.Rewind(40)
		roomy.Rewind(40)
	}
	withRoomy := fixture.LiveBytes() - before
	runtime.KeepAlive(roomy)
	assert.Greater(t, withRoomy, 8*limit)
	assert.Less(t, fixture.LiveBytes()-before, 2*limit)
	runtime.KeepAlive(m)
}

// The oracle is a mask with an automaton of its own, which has done nothing else.
func TestRunningOutOfWorkDoesNotDependOnTheCache(t *testing.T) {
	ab, v := expr.Chars('a', 'b'), tinyVocabulary(t)
	grammar := expr.And(
		expr.Seq(expr.Repeat(expr.Chars('a', 'z'), 0, -1), expr.Text("a"), expr.Repeat(ab, 3, 3)),
		expr.Repeat(expr.AnyChar, 0, 12), expr.Not(expr.Seq(expr.Anything, expr.Text("bb"), expr.Anything)))
	outcomes := map[bool]int{}
	for work := 20; work < 20_000; work += work / 4 {
		v.SetWork(work)
		alone := func() *matcher.Mask {
			v.Forget()
			return newMask(t, v, grammar)
		}
		used := alone()
		for range 3 {
			for token := int('a'); token <= 'c'; token++ {
				accepted := used.Accept(token)
				require.Equal(t, alone().Accept(token), accepted, "%c within %d", token, work)
				used.Expected(4)
				used.Rewind(1)
			}
			want, wantErr := alone().Allowed()
			got, err := used.Allowed()
			require.Equal(t, wantErr, err, "within %d", work)
			require.Equal(t, want, got)
			outcomes[err == nil]++
		}
	}
	assert.Len(t, outcomes, 2)
}
