package expr

import (
	"fmt"
	"slices"
)

// MaxNodes is how many nodes a grammar may have.
const MaxNodes = 1 << 20

// A Survey is what a finished and bound node is made of.
type Survey struct {
	// Size is about the bytes that it holds.
	Size int
	// Tokens are those of its markers, and Needed those that it matches, rather than bans from free text.
	Tokens, Needed []int
}

// NewSurvey visits all of a node. It is an error if that has over [MaxNodes], or plainly needs a
// character that is not spellable. A nil class stands for all characters.
func NewSurvey(root *Node, spellable Class) (s Survey, err error) {
	seen := map[*Node]bool{}
	var visit func(n *Node, needed bool)
	visit = func(n *Node, needed bool) {
		for ; n != nil && !seen[n] && err == nil; n = n.tail {
			if seen[n] = true; len(seen) > MaxNodes {
				err = fmt.Errorf("%w, since it has more than %d parts", ErrTooComplex, MaxNodes)
			} else if needed && spellable != nil {
				err = n.checkSpelling(spellable)
			}
			s.Size += nodeSize + len(n.text) + 8*(len(n.parts)+len(n.class))
			switch n.kind {
			case kindToken:
				s.Needed = append(s.Needed, int(n.least))
			case kindFree:
				for _, marker := range n.parts {
					if marker.kind == kindToken {
						s.Tokens = append(s.Tokens, int(marker.least))
					}
				}
				return
			case kindPlain, kindEscaped:
				needed = false
			}
			visit(n.head, needed)
			for _, part := range n.parts {
				visit(part, needed)
			}
		}
	}
	visit(root, true)
	s.Needed = slices.Compact(slices.Sorted(slices.Values(s.Needed)))
	s.Tokens = slices.Compact(slices.Sorted(slices.Values(append(s.Tokens, s.Needed...))))
	return s, err
}

func (n *Node) checkSpelling(spellable Class) error {
	lacking := n.class
	if len(lacking.and(spellable)) > 0 {
		return nil
	}
	for _, char := range n.text {
		if !spellable.Has(char) {
			lacking = Class{{char, char}}
		}
	}
	if len(lacking) > 0 {
		return fmt.Errorf("the tokenizer cannot spell %q", lacking[0].First)
	}
	return nil
}
