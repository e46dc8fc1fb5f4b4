package op

import (
	"cmp"
	"errors"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// SigmoidGate sets Dst to Src·sigmoid(Gate). Gate is as wide as Src, or has one column for the
// whole row. Dst may be Src, and must not overlap Gate.
type SigmoidGate struct {
	Dst       backend.Tensor `op:"dst"`
	Src, Gate backend.Tensor
}

// Validate implements [Op].
func (s SigmoidGate) Validate(Sizes) (err error) {
	if s.Gate.Rows != s.Src.Rows || s.Gate.Cols != s.Src.Cols && s.Gate.Cols != 1 {
		err = errors.New("the gate has neither a value for each of the source's nor one for each row")
	}
	return cmp.Or(sameShape(s.Dst, s.Src), err, sameOrApart(s.Dst, s.Src), apart(s.Dst, s.Gate))
}

// Reference implements [Basic].
func (s SigmoidGate) Reference(t Token) []Result {
	var r Result
	for i, row := range t.Tensors[s.Src] {
		for j, x := range row {
			gate := t.Tensors[s.Gate][i][j%s.Gate.Cols]
			value := x / (1 + math.Exp(-gate))
			tolerance := (reference.ExpError(gate)+5*reference.Roundoff)*math.Abs(value) + reference.SmallestNormal*(1+math.Abs(x))
			r.Values, r.Tolerances = append(r.Values, value), append(r.Tolerances, tolerance)
		}
	}
	return []Result{r}
}

// Examples implements [Op].
func (SigmoidGate) Examples() []Example {
	example := func(name string, rows, cols, gates int, inPlace bool) Example {
		return Example{Name: name, Op: SigmoidGate{shape(rows, cols), shape(rows, cols), shape(rows, gates)}, InPlace: inPlace}
	}
	return []Example{
		example("of each value", 1, 45, 45, false),
		example("of each value in place", 2, 1100, 1100, true),
		example("of each row", 3, 45, 1, false),
		example("of each row in place", 1, 1100, 1, true),
		example("of half a row", 1, 8, 4, false),
		{Name: "of too few rows", Op: SigmoidGate{shape(2, 4), shape(2, 4), shape(1, 4)}},
	}
}
