package op

import (
	"errors"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// MaxResiduals is the most terms that a [MixResiduals] takes.
const MaxResiduals = 64

// MixResiduals computes Kimi K3's attention residuals, which weight a token's earlier states instead of adding them.
// A row of Src holds those terms side by side, each as wide as Dst. That row of Dst is set to their weighted mean:
//
//	Σ pᵢ·termᵢ, where p is the softmax of Query·RMSNorm(termᵢ, KeyNorm, Epsilon)
//
// With a Norm, it is set to the RMSNorm of that mean instead. Dst must not overlap Src.
type MixResiduals struct {
	Dst            backend.Tensor `op:"dst"`
	Src            backend.Tensor
	Query, KeyNorm backend.Weight
	Norm           backend.Weight `op:"optional"`
	Epsilon        float32
}

// Validate implements [Op].
func (m MixResiduals) Validate(Sizes) error {
	fits := func(w backend.Weight) bool { return hasShape(w, 1, m.Dst.Cols) }
	switch {
	case m.Dst.Rows != m.Src.Rows || min(m.Dst.Cols, m.Src.Cols) < 1 || m.Src.Cols%m.Dst.Cols != 0:
		return errors.New("the source is no whole number of terms of the destination's shape")
	case m.Src.Cols/m.Dst.Cols > MaxResiduals:
		return fmt.Errorf("the source has more than %d terms", MaxResiduals)
	case !fits(m.Query) || !fits(m.KeyNorm) || m.Norm != nil && !fits(m.Norm):
		return errors.New("the weights are not vectors as wide as the destination")
	}
	return apart(m.Dst, m.Src)
}

// Reference implements [Basic].
func (m MixResiduals) Reference(t Token) []Result {
	var r Result
	width, query := m.Dst.Cols, make([]float64, m.Dst.Cols)
	for i := range query {
		query[i] = t.Weights[m.Query][0][i] * t.Weights[m.KeyNorm][0][i]
	}
	for _, row := range t.Tensors[m.Src] {
		var keys, terms [][]float64
		for ; len(row) > 0; row = row[width:] {
			key, root := make([]float64, width), m.root(row[:width])
			for i := range key {
				key[i] = row[i] / root
			}
			keys, terms = append(keys, key), append(terms, row[:width])
		}
		mean, tolerances := reference.Softmax{}.Attend(query, keys, terms, 1)
		for i := range tolerances {
			tolerances[i] *= 2 // since a key's root has an error too, which is less than that of its sum
		}
		if m.Norm != nil {
			m.normalize(mean, tolerances, t.Weights[m.Norm][0])
		}
		r.Values, r.Tolerances = append(r.Values, mean...), append(r.Tolerances, tolerances...)
	}
	return []Result{r}
}

func (m MixResiduals) root(x []float64) float64 {
	squares, _ := reference.SumTerms(x, x, x)
	return math.Sqrt(squares/float64(len(x)) + float64(m.Epsilon))
}

// normalize carries the tolerances of x through its norm, in place.
func (m MixResiduals) normalize(x, tolerances, scales []float64) {
	_, moved := reference.SumTerms(x, x, tolerances)
	root := m.root(x)
	rootError := moved/float64(len(x))/(root*root) + reference.SumError(len(x))/2 + 6*reference.Roundoff
	for i, scale := range scales {
		x[i] *= scale / root
		tolerances[i] = tolerances[i]*math.Abs(scale)/root + rootError*math.Abs(x[i])
	}
}

// Examples implements [Op].
func (MixResiduals) Examples() []Example {
	example := func(name string, terms, width int, change func(*MixResiduals)) Example {
		vector := ExampleWeight{Rows: 1, Cols: width}
		m := MixResiduals{shape(1, width), shape(1, terms*width), vector, vector, vector, 0.25}
		change(&m)
		return Example{Name: name, Op: m}
	}
	normed, plain := func(*MixResiduals) {}, func(m *MixResiduals) { m.Norm = nil }
	return []Example{
		example("of three, normed", 3, 19, normed),
		example("of one", 1, 45, plain),
		example("of nine long terms", 9, 1100, plain),
		example("of two long terms, normed", 2, 8300, normed),
		example("of the most terms", MaxResiduals, 4, plain),
		example("too many terms", MaxResiduals+1, 4, plain),
		example("half a term", 2, 8, func(m *MixResiduals) { m.Src.Cols += 4 }),
		example("a short query", 2, 8, func(m *MixResiduals) { m.Query = ExampleWeight{Rows: 1, Cols: 7} }),
		example("a short norm", 2, 8, func(m *MixResiduals) { m.Norm = ExampleWeight{Rows: 1, Cols: 7} }),
	}
}
