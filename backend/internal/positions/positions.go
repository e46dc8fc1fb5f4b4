// Package positions works out, for any backend, what each new token of a pass sees and how it is turned.
package positions

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

// A Token is token Index of its sequence. It sees the first Span, and then those of Branch.
type Token struct {
	Index, Span int
	Branch      []int
	// Later counts the tokens that follow it in its block, each the child of the one before.
	Later int
}

// Seen returns the number of tokens that it sees, itself included.
func (t Token) Seen() int { return t.Span + len(t.Branch) }

// NewTokens returns the tokens that a valid sequence adds in its pass.
func NewTokens(s backend.Sequence) []Token {
	tokens := make([]Token, len(s.Parents))
	for i, parent := range s.Parents {
		t := Token{Span: s.Committed}
		if parent >= 0 {
			t = tokens[parent]
		}
		if t.Index = s.Committed + i; t.Span == t.Index {
			t.Span++
		} else {
			t.Branch = append(slices.Clip(t.Branch), t.Index)
		}
		tokens[i] = t
	}
	for i := len(tokens) - 1; i > 0; i-- {
		if s.Parents[i] == i-1 {
			tokens[i-1].Later = tokens[i].Later + 1
		}
	}
	return tokens[len(tokens)-s.New:]
}

// A Turn is the cosine and sine of a rotation, each multiplied by the table's scale.
type Turn struct{ Cos, Sin float32 }

// AppendTurns adds the turn of each pair at a position.
func AppendTurns(turns []Turn, table backend.RotaryTable, position int) []Turn {
	for _, frequency := range table.Frequencies {
		sin, cos := math.Sincos(float64(float32(float32(position) * frequency)))
		turns = append(turns, Turn{float32(cos) * table.Scale, float32(sin) * table.Scale})
	}
	return turns
}
