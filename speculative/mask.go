package speculative

import (
	"fmt"
	"math"
	"slices"
)

// A Mask limits which tokens may come next, as a grammar does. Package grammar makes masks for JSON Schemas, patterns
// and choices. To write your own, get each token's text from chat.Tokenizer.TokenBytes.
//
// A mask follows one generation's output, so give each request its own. The decoder advances it over proposed tokens,
// and rewinds it if those are rejected. When the generation ends, the mask has accepted exactly the output.
//
// The mask constrains the draft too. If what it allows depends only on the tokens that it has accepted, the output is
// the same with any draft or none.
//
// A mask cannot end the output itself, so it must allow an end token once its grammar is complete. If it fails or
// bans every token at a position that the output reaches, the request fails.
type Mask interface {
	// Apply gets a zero for each token of the vocabulary, and sets those that may not
	// come next to −∞. The values are added to the logits, after any penalties.
	Apply(bias []float32) error
	// Accept advances past a token. If the token is not allowed, it returns false and changes nothing.
	Accept(token int) bool
	// Rewind exactly undoes the last count successful calls of Accept.
	Rewind(count int)
}

// A maskCursor moves a mask between the paths of a proposal, with as few calls as possible.
type maskCursor struct {
	mask    Mask
	grammar GrammarMask // the same, or nil
	ahead   []int       // what it has accepted beyond the settled tokens
	bias    []float32
	// deadEnds become errors only if the output continues past one, as would happen without a draft.
	deadEnds []deadEnd
}

func newMaskCursor(mask Mask, vocabulary int) *maskCursor {
	if grammar, ok := mask.(GrammarMask); ok {
		return &maskCursor{mask: mask, grammar: grammar}
	}
	return &maskCursor{mask: mask, bias: make([]float32, vocabulary)}
}

// A deadEnd is a path after which the mask failed or allowed nothing, as a finished grammar does.
type deadEnd struct {
	path []int
	err  error
}

// seek moves the mask to the end of path, and reports whether the mask allows that path.
func (c *maskCursor) seek(path []int) bool {
	shared := 0
	for shared < min(len(path), len(c.ahead)) && path[shared] == c.ahead[shared] {
		shared++
	}
	if shared < len(c.ahead) {
		c.mask.Rewind(len(c.ahead) - shared)
		c.ahead = c.ahead[:shared]
	}
	for _, token := range path[shared:] {
		if !c.mask.Accept(token) {
			return false
		}
		c.ahead = append(c.ahead, token)
	}
	return true
}

// settle moves past a token of the output, or says why there can be no such token.
func (c *maskCursor) settle(token int) error {
	var later []deadEnd
	for _, end := range c.deadEnds {
		if len(end.path) == 0 {
			return end.err
		} else if end.path[0] == token {
			later = append(later, deadEnd{end.path[1:], end.err})
		}
	}
	if (len(c.ahead) == 0 || c.ahead[0] != token) && !c.seek([]int{token}) {
		return invalidf("the mask allowed token %d, but did not accept it", token)
	}
	c.ahead, c.deadEnds = c.ahead[1:], later
	return nil
}

// apply masks the logits that follow path. Logit i belongs to token ids[i], or to token i if ids is nil. It leaves
// them unchanged if the path is banned or the mask fails, since the output cannot continue there.
func (c *maskCursor) apply(logits []float32, ids, path []int) {
	if !c.seek(path) {
		return
	}
	apply := c.addBias
	if c.grammar != nil {
		apply = c.ban
	}
	if err := apply(logits, ids); err != nil {
		c.fail(path, err)
	}
}

func (c *maskCursor) fail(path []int, err error) {
	c.deadEnds = append(c.deadEnds, deadEnd{slices.Clone(path), err})
}

var errNothingAllowed = invalidf("the mask allows no token")

func (c *maskCursor) addBias(logits []float32, ids []int) error {
	clear(c.bias)
	switch err := c.mask.Apply(c.bias); {
	case err != nil:
		return fmt.Errorf("the mask failed: %w", err)
	case slices.ContainsFunc(c.bias, func(bias float32) bool { return !(bias <= math.MaxFloat32) }):
		return invalidf("the mask set a bias to NaN or +Inf; a ban is -Inf")
	case !slices.ContainsFunc(c.bias, func(bias float32) bool { return bias >= lowestLogit }):
		return errNothingAllowed
	}
	addBias(logits, ids, c.bias)
	return nil
}
