package speculative

import "slices"

// A Mask limits which tokens may come next, as a grammar does. It follows one
// generation's output. Proposals move it ahead, and it is rewound past those that
// are rejected; when the generation ends, it has accepted just the output.
//
// It constrains the draft too. If what it allows depends only on the tokens that it
// has accepted, the output is the same with any draft or none.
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
	mask  Mask
	ahead []int // what it has accepted beyond the settled tokens
	bias  []float32
	// refused is set if it allowed a token and then did not accept it.
	refused error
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

func (c *maskCursor) settle(token int) {
	if len(c.ahead) > 0 && c.ahead[0] == token || c.seek([]int{token}) {
		c.ahead = c.ahead[1:]
	} else {
		c.refused = invalidf("the mask allowed token %d, but did not accept it", token)
	}
}

// apply masks the logits that follow path, each of which belongs to its entry in ids or,
// without those, to its index. After a path that is not allowed they cannot matter.
func (c *maskCursor) apply(logits []float32, ids, path []int) error {
	if c.refused != nil || !c.seek(path) {
		return c.refused
	}
	clear(c.bias)
	if err := c.mask.Apply(c.bias); err != nil {
		return err
	}
	if !slices.ContainsFunc(c.bias, func(bias float32) bool { return bias >= lowestLogit }) {
		return invalidf("the mask allows no token")
	}
	for i := range logits {
		if ids == nil {
			logits[i] += c.bias[i]
		} else {
			logits[i] += c.bias[ids[i]]
		}
	}
	return nil
}
