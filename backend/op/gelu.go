package op

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// GELU sets Dst to x·Φ(x), where x is Src and Φ is the normal distribution function. Its tolerance is relative to x. Dst may be Src.
type GELU struct {
	Dst backend.Tensor `op:"dst"`
	Src backend.Tensor
	// Tanh approximates Φ(x) by (1 + tanh(√(2/π)·(x + 0.044715·x³)))/2.
	Tanh bool
}

// Validate implements [Op].
func (g GELU) Validate(Sizes) error {
	return cmp.Or(sameShape(g.Dst, g.Src), sameOrApart(g.Dst, g.Src))
}

// Reference implements [Basic].
func (g GELU) Reference(t Token) []Result {
	var r Result
	for _, row := range t.Tensors[g.Src] {
		for _, x := range row {
			odd := math.Erf(x / math.Sqrt2)
			if g.Tanh {
				odd = math.Tanh(math.Sqrt(2/math.Pi) * (x + 0.044715*x*x*x))
			}
			r.Values, r.Tolerances = append(r.Values, x*(1+odd)/2), append(r.Tolerances, 8*reference.Roundoff*math.Abs(x))
		}
	}
	return []Result{r}
}

// Examples implements [Op].
func (GELU) Examples() []Example {
	return []Example{
		{Name: "exact", Op: GELU{shape(1, 45), shape(1, 45), false}},
		{Name: "by tanh", Op: GELU{shape(2, 45), shape(2, 45), true}},
		{Name: "exact in place", Op: GELU{shape(1, 300), shape(1, 300), false}, InPlace: true},
		{Name: "by tanh in place", Op: GELU{shape(1, 300), shape(1, 300), true}, InPlace: true},
		{Name: "another shape of the same size", Op: GELU{shape(2, 4), shape(1, 8), false}},
	}
}
