package layers

import (
	"strconv"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/moe"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// A Mixture shapes the experts that take the place of a layer's MLP.
type Mixture struct {
	backend.Routing
	Experts, Width int
	// SharedWidth is 0 without a shared expert.
	SharedWidth int
	// Biased routers have an e_score_correction_bias.
	Biased bool
	// Numbered mixtures are a block_sparse_moe, whose routed experts have w1, w3 and w2.
	Numbered bool
}

func (s *Stack) mixture(layer string, m Mixture) feedForward {
	w, hidden := s.weights, int(s.config.HiddenSize)
	named := [3]string{"gate_proj", "up_proj", "down_proj"}
	prefix, routed := layer+"mlp.", named
	if m.Numbered {
		prefix, routed = layer+"block_sparse_moe.", [3]string{"w1", "w3", "w2"}
	}
	expert := func(w checkpoint.Scope, prefix string, names [3]string, width int) backend.Expert {
		w = w.Block(width, 1)
		return backend.Expert{
			Gate: w.ByOutputs(0).Matrix(prefix+names[0], width, hidden),
			Up:   w.ByOutputs(0).Matrix(prefix+names[1], width, hidden),
			Down: w.ByInputs(0).Matrix(prefix+names[2], hidden, width),
		}
	}
	// A router is small, and rounding it would change the choices.
	parts := moe.Weights{Router: w.LoadExact(w.Linear(prefix+"gate", m.Experts, hidden))}
	if m.Biased {
		parts.Bias = w.Exact(prefix+"gate.e_score_correction_bias", m.Experts)
	}
	for i := 0; i < m.Experts && !w.Failed(); i++ {
		parts.Experts = append(parts.Experts, expert(w.InExpert(i, m.Experts), prefix+"experts."+strconv.Itoa(i)+".", routed, m.Width))
	}
	if m.SharedWidth > 0 {
		parts.Shared = expert(w, prefix+"shared_experts.", named, m.SharedWidth)
	}
	block, err := moe.New(w.Backend, m.Routing, parts)
	w.Hold(block, err)
	return block
}
