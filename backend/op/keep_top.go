package op

import (
	"cmp"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
)

// KeepTop sets Dst to Src, with −∞ for each value that is less than the K-th largest of its row.
// NaN counts as larger than any number, and stays. Dst may be Src.
type KeepTop struct {
	Dst backend.Tensor `op:"dst"`
	Src backend.Tensor
	K   int
}

// Validate implements [Op].
func (k KeepTop) Validate(Sizes) error {
	if k.K < 1 || k.K > k.Src.Cols {
		return fmt.Errorf("cannot keep %d of %d values", k.K, k.Src.Cols)
	}
	return cmp.Or(sameShape(k.Dst, k.Src), sameOrApart(k.Dst, k.Src))
}

// Reference implements [Basic]. It allows no error.
func (k KeepTop) Reference(t Token) []Result {
	var r Result
	for _, row := range t.Tensors[k.Src] {
		for _, x := range row {
			larger := 0
			for _, other := range row {
				if other > x || math.IsNaN(other) {
					larger++
				}
			}
			if larger >= k.K && !math.IsNaN(x) {
				x = math.Inf(-1)
			}
			r.Values, r.Tolerances = append(r.Values, x), append(r.Tolerances, 0)
		}
	}
	return []Result{r}
}

// Examples implements [Op].
func (KeepTop) Examples() []Example {
	return []Example{
		{Name: "16 of many", Op: KeepTop{shape(1, 600), shape(1, 600), 16}},
		{Name: "one, in place", Op: KeepTop{shape(2, 45), shape(2, 45), 1}, InPlace: true},
		{Name: "ties", Op: KeepTop{shape(1, 45), shape(1, 45), 7}, IDs: 9},
		{Name: "all but one", Op: KeepTop{shape(1, 9), shape(1, 9), 8}},
		{Name: "none", Op: KeepTop{shape(1, 8), shape(1, 8), 0}},
		{Name: "more than all", Op: KeepTop{shape(1, 8), shape(1, 8), 9}},
	}
}
