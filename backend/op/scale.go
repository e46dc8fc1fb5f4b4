package op

import "github.com/eaglet/eaglet/backend"

// Scale sets Dst to Factor·Src or, with Accumulate, adds that to Dst. The product is rounded
// to float32 before the sum. Dst may be Src.
type Scale struct {
	Dst        backend.Tensor `op:"dst"`
	Src        backend.Tensor
	Factor     float32
	Accumulate bool
}

// Validate implements [Op].
func (s Scale) Validate(Sizes) error { return sameShape(s.Dst, s.Src) }

// Reference implements [Basic]. It allows no error.
func (s Scale) Reference(t Token) []Result {
	var r Result
	for i, row := range t.Tensors[s.Src] {
		for j, x := range row {
			value := float32(float64(s.Factor) * x)
			if s.Accumulate {
				value += float32(t.Tensors[s.Dst][i][j])
			}
			r.Values, r.Tolerances = append(r.Values, float64(value)), append(r.Tolerances, 0)
		}
	}
	return []Result{r}
}

// Examples implements [Op].
func (Scale) Examples() []Example {
	return []Example{
		{Name: "set", Op: Scale{shape(1, 45), shape(1, 45), 0.22, false}},
		{Name: "accumulate", Op: Scale{shape(1, 300), shape(1, 300), -1.0 / 6, true}},
		{Name: "set in place", Op: Scale{shape(3, 1), shape(3, 1), 12, false}, InPlace: true},
		{Name: "accumulate in place", Op: Scale{shape(2, 39), shape(2, 39), 0.7, true}, InPlace: true},
		{Name: "by zero", Op: Scale{shape(1, 8), shape(1, 8), 0, false}},
		{Name: "another shape of the same size", Op: Scale{shape(2, 4), shape(1, 8), 1, false}},
	}
}
