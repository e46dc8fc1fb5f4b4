// Package moe is a mixture of experts, as in DeepSeek-V3, Kimi, Qwen and gpt-oss, on any backend.
//
// A router sends each token to a few experts. The rows of a pass are grouped by
// expert, so verifying several tokens reads each chosen expert once. A token's
// experts are summed in ascending order and the shared one is added last, so its
// result does not depend on the other rows.
package moe

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/shape"
)

// Weights are one layer's tensors, with their names in a checkpoint.
type Weights struct {
	// Router is gate. Bias, which may be nil, is gate.e_score_correction_bias. It changes which experts are chosen,
	// but not their weights.
	Router, Bias backend.Weight
	// Experts are the routed experts, in order.
	Experts []backend.Expert
	// Shared, unless it is zero, is shared_experts, which every token visits.
	Shared backend.Expert
	// LogitBias, if set, is added to the router's logits, as in gpt-oss. Unlike Bias, it changes the experts'
	// weights too.
	LogitBias backend.Weight
	// Latent, if set, projects x to the inputs of the routed experts, as in Kimi K3. Shared must then be zero.
	Latent backend.Weight
	// SharedGate, if set, has one row, as in Qwen3.5. The shared expert's output is multiplied by
	// sigmoid(SharedGate·x). It needs a backend with [op.SigmoidGate].
	SharedGate backend.Weight
	// ExpertBiases, if set, are the routed experts' biases, as in gpt-oss. They need a backend with
	// [op.GeneralExperts].
	ExpertBiases op.ExpertBiases
	// Activation is that of every expert. The zero value is SwiGLU. Any other needs a backend with
	// [op.GeneralExperts] and, if there is a shared expert, [op.Activate].
	Activation op.Activation
}

// A Block is one layer's mixture. It does not own its weights.
type Block struct {
	backend backend.Backend
	op      op.Mixture // without its tensors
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
	inputs := hidden // of the routed experts
	if w.Latent != nil {
		inputs, _ = w.Latent.Shape()
	}
	err := shape.Check("Router", w.Router, len(w.Experts), hidden)
	for i, expert := range w.Experts { // a backend would take a zero one to be held elsewhere
		if fault := checkExpert(fmt.Sprintf("Experts[%d]", i), expert, inputs); fault != nil {
			err = errors.Join(err, fault)
			break
		}
	}
	err = errors.Join(err, w.checkOptional(hidden, inputs))
	if w.Shared != (backend.Expert{}) {
		err = errors.Join(err, checkExpert("Shared", w.Shared, hidden))
	}
	m := &Block{b, op.Mixture{
		Router: w.Router, Bias: w.Bias, Routing: routing, Shared: w.Shared, Accumulate: w.Latent == nil,
		LogitBias: w.LogitBias, Latent: w.Latent, SharedGate: w.SharedGate, Biases: w.ExpertBiases, Activation: w.Activation,
	}}
	if err = errors.Join(err, w.Activation.Check(), w.checkOps(b)); err == nil {
		m.op.Experts, err = b.NewExperts(w.Experts)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (w Weights) checkOptional(hidden, inputs int) (err error) {
	check := func(name string, weight backend.Weight, rows, cols int) {
		if weight != nil {
			err = errors.Join(err, shape.Check(name, weight, rows, cols))
		}
	}
	count, width := len(w.Experts), 0
	if gate := w.Experts[0].Gate; gate != nil {
		width, _ = gate.Shape()
	}
	check("Bias", w.Bias, 1, count)
	check("LogitBias", w.LogitBias, 1, count)
	check("Latent", w.Latent, inputs, hidden)
	check("SharedGate", w.SharedGate, 1, hidden)
	check("ExpertBiases.Gate", w.ExpertBiases.Gate, count, width)
	check("ExpertBiases.Up", w.ExpertBiases.Up, count, width)
	check("ExpertBiases.Down", w.ExpertBiases.Down, count, inputs)
	if shared := w.Shared != (backend.Expert{}); shared && w.Latent != nil || !shared && w.SharedGate != nil {
		err = errors.Join(err, errors.New("SharedGate needs Shared, and Latent cannot go with it"))
	}
	return err
}

// checkOps returns an error that names the first operation that the weights need and b lacks.
func (w Weights) checkOps(b backend.Backend) (err error) {
	if w.Activation != (op.Activation{}) || w.ExpertBiases != (op.ExpertBiases{}) {
		err = op.Check(b, op.GeneralExperts{})
	}
	if w.Activation != (op.Activation{}) && w.Shared != (backend.Expert{}) {
		err = cmp.Or(err, op.Check(b, op.Activate{}))
	}
	if w.SharedGate != nil {
		err = cmp.Or(err, op.Check(b, op.SigmoidGate{}))
	}
	return err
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
func (m *Block) Release() { m.op.Experts.Release() }

// Forward adds the mixture's output for the rows of x to residual, which must not overlap x. A new tensor's values
// are undefined, so write residual first. With [Weights.Latent], Forward sets residual instead of adding to it, and
// residual must be as wide as the experts' inputs. The backend's next Read or Sync reports any error.
func (m *Block) Forward(residual, x backend.Tensor) {
	o := m.op
	o.Dst, o.X = residual, x
	op.Run(m.backend, o)
}
