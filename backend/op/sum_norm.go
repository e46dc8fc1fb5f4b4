package op

import (
	"errors"

	"github.com/eaglet/eaglet/backend"
)

// SumNorm is Sum(Dst, Parts, Accumulate), and then RMSNorm(Normed, Dst, Scale, Epsilon). Under tensor
// parallelism it adds the ranks' results to the residual stream, and starts the next block. Normed may be Dst.
type SumNorm struct {
	Dst        backend.Tensor `op:"dst"`
	Normed     backend.Tensor `op:"dst"`
	Parts      backend.Tensor `op:"stacked"`
	Accumulate bool
	Scale      backend.Weight
	Epsilon    float32
}

// Validate implements [Op].
func (s SumNorm) Validate(Sizes) error {
	switch rows, cols := s.Scale.Shape(); {
	case s.Parts.Cols != s.Dst.Cols || s.Parts.Rows != s.Parts.Rows/max(s.Dst.Rows, 1)*s.Dst.Rows:
		return errors.New("the parts are no whole number of terms of the destination's shape")
	case s.Normed.Rows != s.Dst.Rows || s.Normed.Cols != s.Dst.Cols || rows != 1 || cols != s.Dst.Cols:
		return errors.New("the norm's shapes do not fit the sum")
	}
	return nil
}

// Unfused implements [Fused].
func (s SumNorm) Unfused(b backend.Backend) {
	b.Sum(s.Dst, s.Parts, s.Accumulate)
	b.RMSNorm(s.Normed, s.Dst, s.Scale, s.Epsilon)
}

// Examples implements [Op].
func (SumNorm) Examples() []Example {
	example := func(name string, terms, cols, scales int, accumulate bool) Example {
		return Example{Name: name, Op: SumNorm{shape(1, cols), shape(1, cols), shape(terms, cols), accumulate, ExampleWeight{Rows: 1, Cols: scales}, 1e-5}}
	}
	return []Example{
		example("of two", 2, 45, 45, true),
		example("of eight long rows", 8, 4200, 4200, true),
		example("of eleven", 11, 130, 130, false),
		example("of none", 0, 8, 8, true),
		example("a short scale", 2, 8, 7, false),
	}
}
