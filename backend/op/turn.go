package op

import (
	"errors"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// Turn is [backend.Backend.Rotate] with angles that the caller gives, as an image's patches need. A row of X has one
// token's heads side by side, and the same row of Turns is as wide as one head. Values 2i and 2i+1 of each head are
// rotated in place, by the angle whose cosine and sine are in those two columns of Turns.
type Turn struct {
	X     backend.Tensor `op:"dst"`
	Turns backend.Tensor
}

// Validate implements [Op].
func (u Turn) Validate(Sizes) error {
	if u.Turns.Rows != u.X.Rows || u.Turns.Cols < 2 || u.Turns.Cols%2 != 0 || u.X.Cols%u.Turns.Cols != 0 {
		return errors.New("the turns do not give each token the pairs of one whole head")
	}
	return apart(u.X, u.Turns)
}

// Reference implements [Basic].
func (u Turn) Reference(t Token) []Result {
	var r Result
	for i, row := range t.Tensors[u.X] {
		for col, x := range row {
			turn := t.Tensors[u.Turns][i][col%u.Turns.Cols&^1:]
			own, crossed := x*turn[0], row[col^1]*turn[1]
			if col%2 == 0 {
				crossed = -crossed
			}
			r.Values, r.Tolerances = append(r.Values, own+crossed), append(r.Tolerances, 2*reference.Roundoff*(math.Abs(own)+math.Abs(crossed)))
		}
	}
	return []Result{r}
}

// Examples implements [Op].
func (Turn) Examples() []Example {
	return []Example{
		{Name: "three heads of 72", Op: Turn{shape(1, 216), shape(1, 72)}},
		{Name: "one head of 14", Op: Turn{shape(2, 14), shape(2, 14)}},
		{Name: "half a pair", Op: Turn{shape(1, 6), shape(1, 3)}},
		{Name: "half a head", Op: Turn{shape(1, 6), shape(1, 4)}},
	}
}
