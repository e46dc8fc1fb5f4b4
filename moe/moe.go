// Package moe is a mixture of experts, as in DeepSeek-V3, Kimi K2 and Qwen3-MoE, on any backend.
//
// A router sends each token to a few experts. The rows of a pass are grouped by
// expert, so verifying several tokens reads each chosen expert once. A token's
// experts are summed in ascending order and the shared one is added last, so its
// result does not depend on the other rows.
package moe

import (
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/shape"
)

// Weights are one layer's tensors, with their names in a checkpoint.
type Weights struct {
	// Router is gate. Bias, which may be nil, is gate.e_score_correction_bias.
	Router, Bias backend.Weight
	Experts      []backend.Expert
	// Shared, unless it is zero, is shared_experts, which every token visits.
	Shared backend.Expert
}

// A Block is one layer's mixture. It does not own its weights.
type Block struct {
	backend backend.Backend
	routing backend.Routing
	weights Weights
	experts backend.Experts
}

// New returns a block, or an error that names a weight of the wrong shape. The caller must call Release.
func New(b backend.Backend, routing backend.Routing, w Weights) (*Block, error) {
	if b == nil || w.Router == nil {
		return nil, errors.New("a mixture of experts needs a backend and a Router")
	}
	if err := routing.Check(len(w.Experts)); err != nil {
		return nil, err
	}
	_, hidden := w.Router.Shape()
	err := shape.Check("Router", w.Router, len(w.Experts), hidden)
	for i, expert := range w.Experts { // a backend would take a zero one to be held elsewhere
		if fault := checkExpert(fmt.Sprintf("Experts[%d]", i), expert, hidden); fault != nil {
			err = errors.Join(err, fault)
			break
		}
	}
	if w.Bias != nil {
		err = errors.Join(err, shape.Check("Bias", w.Bias, 1, len(w.Experts)))
	}
	if w.Shared != (backend.Expert{}) {
		err = errors.Join(err, checkExpert("Shared", w.Shared, hidden))
	}
	m := &Block{backend: b, routing: routing, weights: w}
	if err == nil {
		m.experts, err = b.NewExperts(w.Experts)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

func checkExpert(name string, e backend.Expert, hidden int) error {
	if e.Gate == nil {
		return shape.Check(name+".Gate", nil, 0, hidden)
	}
	width, _ := e.Gate.Shape()
	return errors.Join(shape.Check(name+".Gate", e.Gate, width, hidden),
		shape.Check(name+".Up", e.Up, width, hidden), shape.Check(name+".Down", e.Down, hidden, width))
}

// Release implements [backend.Resource].
func (m *Block) Release() { m.experts.Release() }

// Forward adds the mixture's output for the rows of x to residual, which must not
// overlap x. Faults surface at the backend's next Sync.
func (m *Block) Forward(residual, x backend.Tensor) {
	w := m.weights
	op.Run(m.backend, op.Mixture{
		Dst: residual, X: x, Router: w.Router, Bias: w.Bias, Routing: m.routing, Experts: m.experts, Shared: w.Shared, Accumulate: true,
	})
}
