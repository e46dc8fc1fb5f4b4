package layers

import (
	"strconv"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/checkpoint"
	"github.com/eaglet/eaglet/moe"
)

// A Mixture shapes the experts that take the place of a layer's MLP.
type Mixture struct {
	backend.Routing
	Experts, Width int
	// SharedWidth is 0 without a shared expert.
	SharedWidth int
	// Biased routers have an e_score_correction_bias.
	Biased bool
}

func (s *Stack) mixture(prefix string, m Mixture) feedForward {
	w, hidden := s.weights, int(s.config.HiddenSize)
	expert := func(w checkpoint.Scope, prefix string, width int) backend.Expert {
		w = w.Block(width, 1)
		return backend.Expert{
			Gate: w.ByOutputs(0).Matrix(prefix+"gate_proj", width, hidden),
			Up:   w.ByOutputs(0).Matrix(prefix+"up_proj", width, hidden),
			Down: w.ByInputs(0).Matrix(prefix+"down_proj", hidden, width),
		}
	}
	// A router is small, and rounding it would change the choices.
	parts := moe.Weights{Router: w.LoadExact(w.Linear(prefix+"gate", m.Experts, hidden))}
	if m.Biased {
		parts.Bias = w.Exact(prefix+"gate.e_score_correction_bias", m.Experts)
	}
	for i := 0; i < m.Experts && !w.Failed(); i++ {
		parts.Experts = append(parts.Experts, expert(w.InExpert(i, m.Experts), prefix+"experts."+strconv.Itoa(i)+".", m.Width))
	}
	if m.SharedWidth > 0 {
		parts.Shared = expert(w, prefix+"shared_experts.", m.SharedWidth)
	}
	block, err := moe.New(w.Backend, m.Routing, parts)
	w.Hold(block, err)
	return block
}
