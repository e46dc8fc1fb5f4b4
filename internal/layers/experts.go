package layers

import (
	"strconv"

	"github.com/eaglet/eaglet/backend"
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
	expert := func(prefix string, width int) backend.Expert {
		return backend.Expert{
			Gate: w.Matrix(prefix+"gate_proj", width, hidden),
			Up:   w.Matrix(prefix+"up_proj", width, hidden),
			Down: w.Matrix(prefix+"down_proj", hidden, width),
		}
	}
	// A router is small, and rounding it would change the choices.
	parts := moe.Weights{Router: w.LoadExact(w.Linear(prefix+"gate", m.Experts, hidden))}
	if m.Biased {
		parts.Bias = w.Exact(prefix+"gate.e_score_correction_bias", m.Experts)
	}
	for i := 0; i < m.Experts && !w.Failed(); i++ {
		parts.Experts = append(parts.Experts, expert(prefix+"experts."+strconv.Itoa(i)+".", m.Width))
	}
	if m.SharedWidth > 0 {
		parts.Shared = expert(prefix+"shared_experts.", m.SharedWidth)
	}
	block, err := moe.New(w.Backend, m.Routing, parts)
	w.Hold(block, err)
	return block
}
