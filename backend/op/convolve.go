package op

import (
	"errors"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// Convolve is a causal convolution along each run of Block rows, with a kernel that each row adjusts.
// It sets row j of Dst to this sum over the taps t ≤ j or, with Accumulate, adds the sum to it:
//
//	Σ (Kernel[t][c] + Deltas[j][t][c/group]) · Src[j−t][c]
//
// The number of taps is the length of Kernel divided by Src.Cols, and the size of a group is that length
// divided by Deltas.Cols. Dst must not overlap a source.
type Convolve struct {
	Dst backend.Tensor `op:"dst"`
	Src backend.Tensor
	// A row of Deltas has a value for each group of columns, tap by tap.
	Deltas backend.Tensor
	// Kernel is a vector with a value for each column, tap by tap.
	Kernel     backend.Weight
	Block      int
	Accumulate bool
}

// Validate implements [Op].
func (c Convolve) Validate(Sizes) error {
	switch rows, values := c.Kernel.Shape(); {
	case c.Dst.Rows != c.Src.Rows || c.Dst.Cols != c.Src.Cols || c.Deltas.Rows != c.Src.Rows:
		return errors.New("the destination or the deltas do not fit the source")
	case c.Block < 1 || c.Src.Rows%c.Block != 0:
		return fmt.Errorf("%d rows do not make blocks of %d", c.Src.Rows, c.Block)
	case rows != 1 || min(c.Src.Cols, c.Deltas.Cols) < 1 || values%c.Src.Cols != 0:
		return errors.New("the kernel is no vector of whole taps")
	case values%c.Deltas.Cols != 0 || c.Src.Cols%(values/c.Deltas.Cols) != 0:
		return errors.New("the deltas do not divide each tap into equal groups")
	}
	return apart(c.Dst, c.Src, c.Deltas)
}

// Reference implements [Basic]. Its token is a block.
func (c Convolve) Reference(t Token) []Result {
	var r Result
	_, values := c.Kernel.Shape()
	taps, group := values/c.Src.Cols, values/c.Deltas.Cols
	for j, deltas := range t.Tensors[c.Deltas] {
		for col := range c.Src.Cols {
			var sum float64
			if c.Accumulate {
				sum = t.Tensors[c.Dst][j][col]
			}
			magnitude := math.Abs(sum)
			for tap := range min(taps, j+1) {
				i := tap*c.Src.Cols + col
				term := (t.Weights[c.Kernel][0][i] + deltas[i/group]) * t.Tensors[c.Src][j-tap][col]
				sum, magnitude = sum+term, magnitude+math.Abs(term)
			}
			r.Values, r.Tolerances = append(r.Values, sum), append(r.Tolerances, float64(taps+3)*reference.Roundoff*magnitude)
		}
	}
	return []Result{r}
}

// Examples implements [Op].
func (Convolve) Examples() []Example {
	example := func(name string, rows, cols, deltas, values, block int, accumulate bool) Example {
		return Example{Name: name, Op: Convolve{shape(rows, cols), shape(rows, cols), shape(rows, deltas), ExampleWeight{Rows: 1, Cols: values}, block, accumulate}}
	}
	return []Example{
		example("two taps in groups of 16", 8, 48, 6, 96, 8, false),
		example("three taps in groups of 5, accumulated", 4, 275, 165, 825, 4, true),
		example("more taps than rows", 2, 7, 28, 28, 2, false),
		example("half a block", 4, 48, 6, 96, 8, false),
		example("a block of 0", 4, 48, 6, 96, 0, false),
		example("half a tap", 4, 48, 6, 72, 4, false),
		example("groups that span taps", 4, 48, 3, 96, 4, false),
	}
}
