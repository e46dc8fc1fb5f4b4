package lookup

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// span returns the tokens from one up to another.
func span(from, to int) (tokens []int) {
	for token := from; token < to; token++ {
		tokens = append(tokens, token)
	}
	return tokens
}

// misses counts the tokens of an output that the cursor does not guess.
func misses(c *Cursor, output []int) (count int) {
	for i, token := range output {
		if guess, _ := c.Guess(1); len(guess) == 0 || guess[0] != token {
			count++
		}
		c.Advance(output[:i+1])
	}
	return count
}

func TestACursorFindsItsPlaceAfterAnEdit(t *testing.T) {
	file, line := span(0, 1000), span(2000, 2012)
	for name, test := range map[string]struct {
		prediction, output []int
		misses             int
	}{
		"none":              {file, file, 0},
		"a preamble":        {file, slices.Concat(span(5000, 5005), file), 6},
		"a replaced token":  {file, slices.Concat(file[:500], []int{5000}, file[501:]), 1},
		"an insertion":      {file, slices.Concat(file[:500], span(5000, 5300), file[500:]), 301},
		"a short deletion":  {file, slices.Concat(file[:500], file[520:]), 1},
		"a long deletion":   {file, slices.Concat(file[:200], file[800:]), gram},
		"a moved part":      {file, slices.Concat(file[600:], file[:600]), 2 * gram},
		"a longer ending":   {file, span(0, 1010), 10},
		"lines that repeat": {slices.Concat(file[:300], line, file[300:600], line, file[600:900], line, file[900:]), slices.Concat(file[:300], line, file[300:599], []int{5000}, line, file[600:900], line, file[900:]), 1},
	} {
		assert.Equal(t, test.misses, misses(Predict(test.prediction), test.output), name)
	}
}

func TestAnOutputThatQuotesItsOwnTextIsFollowedWithinLongMatches(t *testing.T) {
	prompt, novel := span(0, 300), span(1000, 1100)
	text, c := slices.Concat(prompt, prompt[50:150], novel, novel), Repeat(prompt)
	var guessed []int
	for i := len(prompt); i < len(text); i++ {
		if guess, _ := c.Guess(1); len(guess) > 0 {
			guessed = append(guessed, guess[0])
		}
		c.Advance(text[:i+1])
	}
	assert.Equal(t, slices.Concat(prompt[50+solidMatch:151], novel[solidMatch:]), guessed)
}

func TestChancesFollowWhatWasRight(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	noise := func() (tokens []int) {
		for range 2000 {
			tokens = append(tokens, random.IntN(8))
		}
		return tokens
	}
	file := noise()
	right, wrong := Predict(file), Predict(noise())
	misses(right, file[:1500])
	_, chances := right.Guess(63)
	assert.InDelta(t, math.Pow(1-editChance, 63), chances[62], 1e-9)

	// Of 8 tokens, any guess is right once in 8, however long the match that chance has made.
	misses(wrong, file[:1000])
	total := 0.0
	for i := 1000; i < 2000; i++ {
		if _, chances := wrong.Guess(1); len(chances) > 0 {
			total += chances[0]
		}
		wrong.Advance(file[:i+1])
	}
	assert.InDelta(t, 1.0/8, total/1000, 0.07)
}

func TestAHistoryKeepsTenantsApart(t *testing.T) {
	h, output := NewHistory(1<<12), span(0, 100)
	h.Add("a", output)
	assert.Nil(t, h.Follow("b"))
	h.Add("b", span(200, 300))
	assert.Equal(t, gram, misses(h.Follow("a"), output))
	assert.Equal(t, len(output), misses(h.Follow("b"), output))
}

func TestAHistoryStaysWithinItsLimit(t *testing.T) {
	const limit = 2000
	h := NewHistory(limit)
	h.Add("first", span(0, 100))
	old := h.Follow("first")
	for i := range 400 {
		key, output := strconv.Itoa(i%3*i), span(1000*i, 1000*i+4+i*i%700)
		h.Add(key, output)
		held := 0
		for _, e := range h.tenants {
			x := e.Value.(*tenant)
			held += tenantTokens + len(x.tokens)
			require.LessOrEqual(t, cap(x.tokens)+len(x.latest)+len(x.earlier), 6*len(x.tokens), "24 bytes a token")
		}
		require.LessOrEqual(t, held, limit)
		require.Equal(t, gram, misses(h.Follow(key), output), "the latest output is kept")
	}
	assert.Nil(t, h.Follow("first"))
	assert.Equal(t, 100, misses(old, span(0, 100)), "a cursor outlives its tenant")

	h.Add("long", span(0, 5*limit))
	assert.LessOrEqual(t, h.size, limit)
}

func BenchmarkAdvance(b *testing.B) {
	for _, size := range []int{1 << 10, 1 << 18} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			zipf, text := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 50000), make([]int, 2*size)
			for i := range text {
				text[i] = int(zipf.Uint64())
			}
			c := Predict(text[size:])
			for i := 0; b.Loop(); i++ {
				c.Advance(text[:1+i%size])
			}
		})
	}
}
