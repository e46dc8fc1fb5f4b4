package op

import (
	"cmp"
	"errors"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
	"github.com/eaglet/eaglet/quant"
)

// ExpertBiases are added to the three products of each expert. Each is nil, or a float matrix with a row for
// every expert of the list, absent ones included. The rows of absent ones are not used.
type ExpertBiases struct {
	Gate, Up, Down backend.Weight `op:"sparse"`
}

// GeneralExperts is [backend.Backend.MixExperts] with any activation, and with biases. An expert's bias
// is added to its output before that is weighted.
type GeneralExperts struct {
	Dst        backend.Tensor `op:"dst"`
	Choices    backend.Choices
	X          backend.Tensor
	Experts    backend.Experts
	Biases     ExpertBiases `op:"optional"`
	Activation Activation
}

// Validate implements [Op]. The shapes of the experts, and so of their biases, are for the backend to check.
func (m GeneralExperts) Validate(Sizes) (err error) {
	if m.Dst.Rows != m.X.Rows || m.Choices.Experts.Rows != m.X.Rows {
		err = errors.New("the tensors differ in their number of rows")
	}
	return cmp.Or(err, sameShape(m.Choices.Experts, m.Choices.Weights), apart(m.Dst, m.X), m.Activation.Check())
}

// Reference implements [Basic].
func (m GeneralExperts) Reference(t Token) []Result {
	ids, weights, x := t.Tensors[m.Choices.Experts][0], t.Tensors[m.Choices.Weights][0], t.Tensors[m.X][0]
	sum := Result{append([]float64(nil), t.Tensors[m.Dst][0]...), make([]float64, m.Dst.Cols)}
	for j, before := range sum.Values {
		sum.Tolerances[j] = reference.SumError(len(ids)) * math.Abs(before)
	}
	for k, id := range ids {
		e := t.Experts[m.Experts][int(id)]
		if e.Gate == nil {
			continue
		}
		input := Result{x, make([]float64, len(x))}
		hidden, up := t.product(e.Gate, m.Biases.Gate, int(id), input), t.product(e.Up, m.Biases.Up, int(id), input)
		for n, g := range hidden.Values {
			hidden.Values[n], hidden.Tolerances[n] = m.Activation.reference(g, hidden.Tolerances[n], up.Values[n], up.Tolerances[n])
		}
		output := t.product(e.Down, m.Biases.Down, int(id), hidden)
		for j, value := range output.Values {
			sum.Values[j] += weights[k] * value
			sum.Tolerances[j] += math.Abs(weights[k]) * (output.Tolerances[j] + reference.SumError(len(ids))*math.Abs(value))
		}
	}
	return []Result{sum}
}

// product multiplies x by a matrix, and adds one row of the biases, if there are any.
func (t Token) product(matrix [][]float64, biases backend.Weight, row int, x Result) (r Result) {
	relative := reference.ProductError(len(x.Values), t.MatrixUnits) + 4*reference.Roundoff // of a packed weight's scales
	if t.MatrixUnits {
		relative += reference.BF16Roundoff
	}
	for n, weights := range matrix {
		sum, magnitude := reference.SumTerms(x.Values, weights, weights)
		_, inherited := reference.SumTerms(x.Tolerances, weights, weights)
		if biases != nil {
			sum += t.Weights[biases][row][n]
		}
		r.Values, r.Tolerances = append(r.Values, sum), append(r.Tolerances, relative*(magnitude+inherited)+inherited+2*reference.Roundoff*math.Abs(sum))
	}
	return r
}

// Examples implements [Op].
func (GeneralExperts) Examples() []Example {
	example := func(name string, experts ExampleExperts, activation Activation, edit func(*ExpertBiases)) Example {
		hidden, inner := experts.Gate.Cols, ExampleWeight{Rows: experts.Count, Cols: experts.Gate.Rows}
		e, biases := Example{Name: name, Choices: experts.Count}, ExpertBiases{inner, inner, ExampleWeight{experts.Count, hidden, quant.F32}}
		if edit != nil {
			edit(&biases)
		}
		e.Op = GeneralExperts{shape(1, hidden), backend.Choices{Experts: shape(1, 3), Weights: shape(1, 3)}, shape(1, hidden), experts, biases, activation}
		return e
	}
	few := ExampleExperts{Count: 6, Gate: ExampleWeight{Rows: 24, Cols: 40}}
	packed := ExampleExperts{Count: 7, Absent: 2, Gate: ExampleWeight{32, 96, quant.MXFP4}}
	return []Example{
		example("clamped with biases", few, exampleClamped, nil),
		example("packed with absent experts", packed, exampleClamped, nil),
		example("no bias after the activation", few, Activation{}, func(b *ExpertBiases) { b.Down = nil }),
		example("capped", packed, exampleCapped, func(b *ExpertBiases) { *b = ExpertBiases{} }),
		example("plain", few, Activation{}, func(b *ExpertBiases) { *b = ExpertBiases{} }),
		example("a negative cap", few, Activation{UpCap: -1}, nil),
	}
}
