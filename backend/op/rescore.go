package op

import (
	"errors"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
	"github.com/eaglet/eaglet/quant"
)

// Rescore adds Σ Left[i]·Right[i]·Table[c][i] to each logit c of a row that is not −∞, in float32.
// It reads only those rows of the table, and is meant for the few that [KeepTop] leaves.
type Rescore struct {
	Logits      backend.Tensor `op:"dst"`
	Left, Right backend.Tensor
	// Table must not have been packed to integers at load.
	Table backend.Weight `op:"sparse"`
}

// Validate implements [Op].
func (s Rescore) Validate(Sizes) error {
	rows, cols := s.Table.Shape()
	if s.Logits.Cols != rows || s.Left.Cols != cols || s.Right.Cols != cols || s.Left.Rows != s.Logits.Rows || s.Right.Rows != s.Logits.Rows {
		return errors.New("the logits or the factors do not fit the table or each other")
	}
	return apart(s.Logits, s.Left, s.Right)
}

// Reference implements [Basic].
func (s Rescore) Reference(t Token) []Result {
	var r Result
	for row, logits := range t.Tensors[s.Logits] {
		for col, sum := range logits {
			var magnitude float64
			if !math.IsInf(sum, -1) {
				magnitude = math.Abs(sum)
				for i, weight := range t.Weights[s.Table][col] {
					term := t.Tensors[s.Left][row][i] * t.Tensors[s.Right][row][i] * weight
					sum, magnitude = sum+term, magnitude+math.Abs(term)
				}
			}
			r.Values, r.Tolerances = append(r.Values, sum), append(r.Tolerances, reference.SumError(s.Left.Cols+2)*magnitude)
		}
	}
	return []Result{r}
}

// Examples implements [Op].
func (Rescore) Examples() []Example {
	example := func(name string, rows, logits, rank int, table ExampleWeight) Example {
		return Example{Name: name, Op: Rescore{shape(rows, logits), shape(rows, rank), shape(rows, rank), table}, Sparse: true}
	}
	return []Example{
		example("of rank 70", 1, 300, 70, ExampleWeight{Rows: 300, Cols: 70}),
		example("of rank 256", 1, 19, 256, ExampleWeight{Rows: 19, Cols: 256, Format: quant.F16}),
		example("of rank 3", 2, 45, 3, ExampleWeight{Rows: 45, Cols: 3, Format: quant.F32}),
		example("a short table", 1, 20, 8, ExampleWeight{Rows: 19, Cols: 8}),
	}
}
