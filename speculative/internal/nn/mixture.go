package nn

import (
	"strconv"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/moe"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// Mixture describes a mixture of experts.
type Mixture struct {
	backend.Routing
	// Router is a linear module, and RouterBias, if set, a vector that corrects its choices.
	Router, RouterBias string
	// LogitBias, if set, is a vector that is added to the router's products.
	LogitBias string
	// There are Count routed experts, in the list named Experts.
	Count   int
	Experts string
	Expert  MLP
	// GateUp and Down, if set, replace that list with two tensors that stack all the experts' matrices. In GateUp,
	// each expert's gate rows come before its up rows.
	GateUp, Down string
	// With Interleaved, gate rows and up rows alternate instead. Such a stack is either in MXFP4, or in floats and
	// transposed.
	Interleaved bool
	// GateUpBias and DownBias, if set, stack the biases of interleaved experts.
	GateUpBias, DownBias string
	// Every token also visits the expert named Shared, unless its width is 0. Its activation is that of Expert.
	Shared       string
	SharedExpert MLP
	// SharedGate, if set, is a linear module with one output, whose sigmoid multiplies the shared expert's.
	SharedGate string
}

// Mixture loads a mixture of experts.
func (m Module) Mixture(c Mixture) FeedForward { return m.mixture(c, c.Expert.Hidden, nil) }

// mixture loads a mixture for inputs of the given width. The latent weight is [moe.Weights.Latent].
func (m Module) mixture(c Mixture, hidden int, latent backend.Weight) FeedForward {
	w := m.model
	// A router is small, and rounding it would change the choices.
	parts := moe.Weights{Router: m.exact(m.place, c.Router, c.Count, hidden), Latent: latent, Activation: c.Expert.Activation}
	if c.RouterBias != "" {
		parts.Bias = m.vector(m.place, c.RouterBias, c.Count)
	}
	if c.LogitBias != "" {
		parts.LogitBias = m.vector(m.place, c.LogitBias, c.Count)
	}
	if c.GateUpBias != "" {
		parts.ExpertBiases = m.expertBiases(c)
	}
	for i := 0; i < c.Count && !w.Failed(); i++ {
		parts.Experts = append(parts.Experts, m.expert(c, i))
	}
	if c.SharedExpert.Width > 0 {
		parts.Shared = m.Sub(c.Shared).mlp(c.SharedExpert).asExpert()
	}
	if c.SharedGate != "" {
		parts.SharedGate = m.exact(m.place, c.SharedGate, 1, c.Expert.Hidden)
	}
	block, err := moe.New(w.Backend, c.Routing, parts)
	w.Hold(block, err)
	w.TokensPerVisit = max(w.TokensPerVisit, 1+(c.Count-1)/max(c.Chosen, 1))
	return block
}

func (m Module) expert(c Mixture, i int) backend.Expert {
	if m.place = m.place.InExpert(i, c.Count); c.GateUp == "" {
		return m.Sub(c.Experts).Sub(strconv.Itoa(i)).mlp(c.Expert).asExpert()
	}
	w, hidden, width := m.model, c.Expert.Hidden, c.Expert.Width
	at, gateUp, down := m.place.Block(width, 1), m.prefix+c.GateUp, m.prefix+c.Down
	if c.Interleaved {
		return backend.Expert{
			Gate: w.Load(at.ByOutputs(0), w.StackedStrand(gateUp, i, c.Count, width, hidden, gateStrand), w.Quantize),
			Up:   w.Load(at.ByOutputs(0), w.StackedStrand(gateUp, i, c.Count, width, hidden, upStrand), w.Quantize),
			Down: w.Load(at.ByInputs(0), w.StackedStrand(down, i, c.Count, hidden, width, downStrand), w.Quantize),
		}
	}
	return backend.Expert{
		Gate: w.Load(at.ByOutputs(0), w.StackedRows(gateUp, [3]int{c.Count, 2 * width, hidden}, 2*i*width, width), w.Quantize),
		Up:   w.Load(at.ByOutputs(0), w.StackedRows(gateUp, [3]int{c.Count, 2 * width, hidden}, (2*i+1)*width, width), w.Quantize),
		Down: w.Load(at.ByInputs(0), w.StackedRows(down, [3]int{c.Count, hidden, width}, i*hidden, hidden), w.Quantize),
	}
}

var gateStrand, upStrand, downStrand = checkpoint.Strand{Step: 2}, checkpoint.Strand{First: 1, Step: 2}, checkpoint.Strand{Step: 1}

func (m Module) expertBiases(c Mixture) op.ExpertBiases {
	w, at, gateUp := m.model, m.place.InExpert(0, c.Count).Block(c.Expert.Width, 1), m.prefix+c.GateUpBias
	return op.ExpertBiases{
		Gate: w.LoadExact(at.ByOutputs(0).AsExpertVectors(), w.BiasStrand(gateUp, c.Count, c.Expert.Width, gateStrand)),
		Up:   w.LoadExact(at.ByOutputs(0).AsExpertVectors(), w.BiasStrand(gateUp, c.Count, c.Expert.Width, upStrand)),
		Down: w.LoadExact(at.ByInputs(0).AsExpertVectors(), w.Floats(m.prefix+c.DownBias, c.Count, c.Expert.Hidden)),
	}
}
