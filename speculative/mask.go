package speculative

import (
	"fmt"
	"math"
	"slices"
)

// A Mask limits which tokens may come next, as a grammar does. It follows one
// generation's output. Proposals move it ahead, and it is rewound past those that
// are rejected; when the generation ends, it has accepted just the output.
//
// It constrains the draft too. If what it allows depends only on the tokens that it
// has accepted, the output is the same with any draft or none.
//
// A mask cannot end the output: once its grammar is complete, it must allow an end token.
// Give each request a mask of its own.
type Mask interface {
	// Apply gets a zero for each token of the vocabulary, and sets those that may not
	// come next to −∞. The values are added to the logits, after any penalties.
	Apply(bias []float32) error
	// Accept moves past a token. If that is not allowed, it returns false and stays.
	Accept(token int) bool
	// Rewind takes back the last count tokens that it accepted.
	Rewind(count int)
}

// A maskCursor moves a mask as little as it can.
type maskCursor struct {
	mask    Mask
	grammar GrammarMask // the same, or nil
	ahead   []int       // what it has accepted beyond the settled tokens
	bias    []float32
	// deadEnds count only if the output goes on past one, as it would without a draft.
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

// seek reports whether the mask allows the path.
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

// apply masks the logits that follow path, each of which belongs to its entry in ids or,
// without those, to its index. After a dead end, or a path that is not allowed, they cannot matter.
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
