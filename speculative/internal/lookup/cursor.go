package lookup

import (
	"math"
	"math/bits"

	"github.com/eaglet/eaglet/speculative/internal/depth"
)

const (
	// A match of solidMatch tokens shows that the output is copying from that place. Once a match has sureMatch
	// tokens, the cursor stops looking for a better place.
	solidMatch, sureMatch = 16, 32
	// window is the most tokens that an edit is assumed to skip or to insert.
	window = 128
	// tokenBits is the evidence for a place, in bits, from one matching token.
	tokenBits = 2
	// backward is how many times less likely the output is to go back in the text than forward.
	backward = 4
	// preamble is how many tokens an output may take to begin copying a prediction.
	preamble = 8
	// editChance is the minimum chance of an edit at any token. A long correct run says little about when the next
	// edit comes.
	editChance = 0.01
	// nowhere is a place outside every text.
	nowhere = -1
)

// priors holds the initial chance that a match continues. The first index is 1 if the place is near where the output
// last copied, and the second is the bit length of the match's length.
var priors = [2][7]float64{{0, 0.1, 0.3, 0.55, 0.8, 0.93, 0.98}, {0.3, 0.5, 0.7, 0.85, 0.93, 0.97, 0.99}}

// A Cursor follows one output through an index, and finds its place again after an edit.
// It learns how often it is right from every token, whether or not it proposed that one.
type Cursor struct {
	index *Index
	// The output's last matched tokens equal those before place.
	place, matched int
	// anchor is where the last solid match ended, and lost the number of tokens since then.
	anchor, lost int
	copied       bool // there has been a solid match
	own          bool // the index holds the same text that the cursor follows
	rates        [2][7]depth.Rate
}

// Predict returns a cursor for an output that is expected to repeat a text from its start.
func Predict(prediction []int) *Cursor {
	c := &Cursor{index: new(Index)}
	c.index.Add(prediction)
	return c
}

// Repeat returns a cursor for an output that may quote its prompt or itself. It guesses only after solidMatch
// matching tokens, since drafts see the same text and handle short matches better.
func Repeat(prompt []int) *Cursor {
	c := &Cursor{index: new(Index), place: nowhere, anchor: nowhere, own: true}
	c.index.Add(prompt)
	return c
}

// Advance moves past the last token of the text. It must see every token of the output.
func (c *Cursor) Advance(text []int) {
	expected := c.index.token(c.place)
	hit := expected == text[len(text)-1]
	if expected != boundary {
		rate, _ := c.rate(c.matched)
		rate.Count(hit)
	}
	if c.lost++; hit {
		c.place, c.matched = c.place+1, c.matched+1
	}
	if !hit || c.matched < sureMatch {
		c.seek(text, hit)
	}
	if c.matched >= solidMatch {
		c.anchor, c.lost, c.copied = c.place, 0, true
	}
	if c.own { // only now, or the text would match itself
		c.index.extend(text[len(text)-1:])
	}
}

// seek moves to the likeliest place. One matching token is enough near the anchor, and elsewhere it takes a whole
// gram.
func (c *Cursor) seek(text []int, hit bool) {
	best, current := math.Inf(-1), c.place
	try := func(place int) {
		matched := c.index.match(text, place, sureMatch)
		if score := float64(tokenBits*matched) - c.distanceBits(place); matched > 0 && score > best {
			c.place, c.matched, best = place, matched, score
		}
	}
	if c.place, c.matched = nowhere, 0; hit {
		try(current)
	}
	if c.anchor != nowhere {
		for place := max(c.anchor-solidMatch, 1); place < min(c.anchor+window, len(c.index.tokens)); place++ {
			if c.index.token(place-1) == text[len(text)-1] {
				try(place)
			}
		}
	}
	for place := range c.index.places(text) {
		try(place)
	}
	if c.place == nowhere && c.anchor != nowhere {
		c.place = c.anchor + 1 // as if one token had been replaced
	}
}

// distanceBits is the evidence against a place for its distance from the anchor.
func (c *Cursor) distanceBits(place int) float64 {
	if c.anchor == nowhere {
		return 0
	}
	return math.Log2(float64(1 + max(place-c.anchor, backward*(c.anchor-place))))
}

// rate returns the rate at which a match of some length goes on from the cursor's place, and its prior.
func (c *Cursor) rate(matched int) (*depth.Rate, float64) {
	near, level := 0, bits.Len(uint(min(matched, sureMatch)))
	if c.anchor != nowhere && c.lost < window && c.place >= c.anchor && c.place < c.anchor+window {
		near = 1
	}
	return &c.rates[near][level], priors[near][level]
}

// Guess returns up to most tokens that follow the cursor. With each comes the chance that it and all before it are
// right.
func (c *Cursor) Guess(most int) (tokens []int, chances []float64) {
	const negligible = 0.02
	if c.own && c.matched < solidMatch {
		return nil, nil
	}
	chance := 1.0
	for i := 0; i < most && c.index.token(c.place+i) != boundary; i++ {
		rate, prior := c.rate(c.matched + i)
		if chance *= min(rate.Chance(prior), 1-editChance); chance < negligible {
			break
		}
		tokens, chances = append(tokens, c.index.token(c.place+i)), append(chances, chance)
	}
	return tokens, chances
}

// Gap estimates how many tokens will pass before the output copies again, as the number since it last did. The result
// is not ok if nothing suggests that it will copy again.
func (c *Cursor) Gap() (tokens int, ok bool) {
	return c.lost, c.index.token(c.anchor) != boundary && (c.copied || c.lost < preamble)
}
