package op

import (
	"errors"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// Mixture adds a mixture of experts' output for the rows of X to Dst or, without Accumulate, to zeros. The
// routed experts' sum is added first, and then the shared expert's output. Dst must not overlap X.
type Mixture struct {
	Dst backend.Tensor `op:"dst"`
	X   backend.Tensor
	// Router has a row for each of Experts, absent ones included. Its products are the logits of Route.
	Router  backend.Weight
	Bias    backend.Weight `op:"optional"`
	Routing backend.Routing
	Experts backend.Experts
	// Every token visits Shared, unless that is zero.
	Shared     backend.Expert `op:"optional"`
	Accumulate bool
}

func (m Mixture) hasShared() bool { return m.Shared != backend.Expert{} }

// rowsOf returns 0 for a missing weight.
func rowsOf(w backend.Weight) (rows int) {
	if w != nil {
		rows, _ = w.Shape()
	}
	return rows
}

func hasShape(w backend.Weight, rows, cols int) bool {
	if w == nil {
		return false
	}
	r, c := w.Shape()
	return r == rows && c == cols
}

// Validate implements [Op]. The experts' own shapes are for the backend to check.
func (m Mixture) Validate(Sizes) error {
	experts, width := rowsOf(m.Router), rowsOf(m.Shared.Gate)
	switch {
	case m.Dst.Rows != m.X.Rows || !hasShape(m.Router, experts, m.X.Cols) || m.Bias != nil && !hasShape(m.Bias, 1, experts):
		return errors.New("the shapes do not fit the router")
	case m.hasShared() && (!hasShape(m.Shared.Gate, width, m.X.Cols) || !hasShape(m.Shared.Up, width, m.X.Cols) || !hasShape(m.Shared.Down, m.Dst.Cols, width)):
		return errors.New("the shapes do not fit the shared expert")
	}
	return m.Routing.Check(experts)
}

// Unfused implements [Fused].
func (m Mixture) Unfused(b backend.Backend) { GeneralMixture{Mixture: m}.Unfused(b) }

// Sum implements [Summing].
func (m Mixture) Sum() (dst backend.Tensor, accumulate bool, by []backend.Resource) {
	if by = []backend.Resource{m.Experts}; m.Shared.Down != nil {
		by = append(by, m.Shared.Down)
	}
	return m.Dst, m.Accumulate, by
}

// Into implements [Summing].
func (m Mixture) Into(dst backend.Tensor, accumulate bool) Op {
	m.Dst, m.Accumulate = dst, accumulate
	return m
}

// Examples implements [Op].
func (Mixture) Examples() []Example {
	example := func(name string, experts ExampleExperts, routing backend.Routing, edit func(*Mixture)) Example {
		hidden := experts.Gate.Cols
		m := Mixture{
			Dst: shape(1, hidden), X: shape(1, hidden), Router: ExampleWeight{Rows: experts.Count, Cols: hidden},
			Routing: routing, Experts: experts, Accumulate: true,
		}
		edit(&m)
		return Example{Name: name, Op: m}
	}
	shared := func(width int, format quant.Format) func(*Mixture) {
		return func(m *Mixture) {
			gate := ExampleWeight{width, m.X.Cols, format}
			m.Bias, m.Shared = ExampleWeight{Rows: 1, Cols: rowsOf(m.Router)}, backend.Expert{Gate: gate, Up: gate, Down: ExampleWeight{m.X.Cols, width, format}}
		}
	}
	few := ExampleExperts{Count: 6, Gate: ExampleWeight{Rows: 24, Cols: 40}}
	sigmoid := backend.Routing{Chosen: 3, Normalize: true, Scale: 2.8}
	return []Example{
		example("with a shared expert", few, sigmoid, shared(20, quant.BF16)),
		example("packed", ExampleExperts{Count: 5, Gate: ExampleWeight{32, 64, quant.NVFP4}}, sigmoid, shared(96, quant.F16)),
		example("softmax into zeros", few, backend.Routing{Chosen: 2, Softmax: true, Scale: 1}, func(m *Mixture) { m.Accumulate = false }),
		example("groups of absent experts", ExampleExperts{Count: 72, Absent: 60, Gate: few.Gate},
			backend.Routing{Chosen: 4, Groups: 8, ChosenGroups: 3, Scale: 1}, shared(8, quant.BF16)),
		example("a shared expert of another shape", few, sigmoid, func(m *Mixture) {
			shared(20, quant.BF16)(m)
			m.Shared.Up = few.Gate
		}),
		example("too many choices", few, backend.Routing{Chosen: 7, Scale: 1}, func(*Mixture) {}),
	}
}
