package op

import (
	"cmp"
	"errors"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// LayerNorm sets each row of Dst to Scale·d/sqrt(mean(d²) + Epsilon) + Bias, where d is that row of Src
// minus its mean. Dst may be Src.
type LayerNorm struct {
	Dst         backend.Tensor `op:"dst"`
	Src         backend.Tensor
	Scale, Bias backend.Weight
	Epsilon     float32
}

// Validate implements [Op].
func (n LayerNorm) Validate(Sizes) error {
	if !hasShape(n.Scale, 1, n.Src.Cols) || !hasShape(n.Bias, 1, n.Src.Cols) {
		return errors.New("the scale or the bias is no vector of the source's width")
	}
	return cmp.Or(sameShape(n.Dst, n.Src), sameOrApart(n.Dst, n.Src))
}

// Reference implements [Basic].
func (n LayerNorm) Reference(t Token) []Result {
	var r Result
	width, summing := float64(n.Src.Cols), reference.SumError(n.Src.Cols)+4*reference.Roundoff
	for _, row := range t.Tensors[n.Src] {
		var mean, magnitude, variance float64
		for _, x := range row {
			mean, magnitude = mean+x/width, magnitude+math.Abs(x)/width
		}
		for _, x := range row {
			variance += (x - mean) * (x - mean) / width
		}
		for i, x := range row {
			factor := t.Weights[n.Scale][0][i] / math.Sqrt(variance+float64(n.Epsilon))
			value := (x-mean)*factor + t.Weights[n.Bias][0][i]
			tolerance := summing*(magnitude+math.Abs(x-mean))*math.Abs(factor) + reference.Roundoff*math.Abs(value)
			r.Values, r.Tolerances = append(r.Values, value), append(r.Tolerances, tolerance)
		}
	}
	return []Result{r}
}

// Examples implements [Op].
func (LayerNorm) Examples() []Example {
	norm := func(rows, cols, scales, biases int, epsilon float32) LayerNorm {
		return LayerNorm{shape(rows, cols), shape(rows, cols), ExampleWeight{Rows: 1, Cols: scales}, ExampleWeight{Rows: 1, Cols: biases}, epsilon}
	}
	return []Example{
		{Name: "a large epsilon", Op: norm(2, 45, 45, 45, 0.3)},
		{Name: "in place", Op: norm(1, 1152, 1152, 1152, 1e-5), InPlace: true},
		{Name: "a short scale", Op: norm(1, 8, 7, 8, 1e-5)},
		{Name: "a short bias", Op: norm(1, 8, 8, 7, 1e-5)},
	}
}
