package op

import (
	"cmp"
	"errors"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// GeneralMixture is a [Mixture] with further parts, each of which may be left zero.
type GeneralMixture struct {
	Mixture
	// LogitBias is added to the router's products. Unlike Bias, it changes the experts' weights too.
	LogitBias backend.Weight `op:"optional"`
	// Latent projects X to the inputs of the routed experts. There is then no shared one.
	Latent backend.Weight `op:"optional"`
	// SharedGate has one row. The sigmoid of its product with X multiplies the shared expert's output.
	SharedGate backend.Weight `op:"optional"`
	// Biases are those of the routed experts, and Activation is that of all.
	Biases     ExpertBiases `op:"optional"`
	Activation Activation
}

// Queue runs the operation, as a Mixture if it has nothing more.
func (m GeneralMixture) Queue(b backend.Backend) {
	further := m
	if further.Mixture = (Mixture{}); further == (GeneralMixture{}) { // which compares no buffers, as some cannot be
		Run(b, m.Mixture)
	} else {
		Run(b, m)
	}
}

// Check returns the error of [Check] for the first [Basic] operation that this one needs and b lacks.
func (m GeneralMixture) Check(b backend.Backend) (err error) {
	if m.Activation != (Activation{}) || m.Biases != (ExpertBiases{}) {
		err = Check(b, GeneralExperts{})
	}
	if m.Activation != (Activation{}) && m.hasShared() {
		err = cmp.Or(err, Check(b, Activate{}))
	}
	if m.SharedGate != nil {
		err = cmp.Or(err, Check(b, SigmoidGate{}))
	}
	return err
}

// Validate implements [Op].
func (m GeneralMixture) Validate(sizes Sizes) (err error) {
	switch {
	case m.LogitBias != nil && !hasShape(m.LogitBias, 1, rowsOf(m.Router)):
		err = errors.New("the bias of the logits does not fit the router")
	case m.Latent != nil && (m.hasShared() || !hasShape(m.Latent, rowsOf(m.Latent), m.X.Cols)):
		err = errors.New("the latent projection does not fit the input, or comes with a shared expert")
	case m.SharedGate != nil && (!m.hasShared() || !hasShape(m.SharedGate, 1, m.X.Cols)):
		err = errors.New("the shared expert's gate does not fit the input, or has no expert")
	}
	return cmp.Or(m.Mixture.Validate(sizes), err, m.Activation.Check())
}

// Unfused implements [Fused].
func (m GeneralMixture) Unfused(b backend.Backend) {
	tokens, inputs := m.X.Rows, m.X
	logits := b.Alloc(tokens, rowsOf(m.Router))
	choices := backend.Choices{Experts: b.Alloc(tokens, m.Routing.Chosen), Weights: b.Alloc(tokens, m.Routing.Chosen)}
	defer b.Free(logits, choices.Experts, choices.Weights)
	products := []backend.Product{{Dst: logits, Weight: m.Router, Bias: m.LogitBias}}
	if m.Latent != nil {
		inputs = b.Alloc(tokens, rowsOf(m.Latent))
		defer b.Free(inputs)
		products = append(products, backend.Product{Dst: inputs, Weight: m.Latent})
	}
	b.MatMul(m.X, products...)
	b.Route(choices, logits, m.Bias, m.Routing)
	if !m.Accumulate {
		// These are a view of a tensor that is already on the experts' stage, so that the zeros are made there.
		noTerms := backend.Tensor{Buffer: logits.Buffer, Cols: m.Dst.Cols, Stride: m.Dst.Cols}
		b.Sum(m.Dst, noTerms, false)
	}
	GeneralExperts{m.Dst, choices, inputs, m.Experts, m.Biases, m.Activation}.Queue(b)
	if m.hasShared() {
		m.addShared(b)
	}
}

func (m GeneralMixture) addShared(b backend.Backend) {
	tokens := m.X.Rows
	gate, up := b.Alloc(tokens, rowsOf(m.Shared.Gate)), b.Alloc(tokens, rowsOf(m.Shared.Gate))
	defer b.Free(gate, up)
	b.MatMul(m.X, backend.Product{Dst: gate, Weight: m.Shared.Gate}, backend.Product{Dst: up, Weight: m.Shared.Up})
	Activate{gate, gate, up, m.Activation}.Queue(b)
	if m.SharedGate == nil {
		b.MatMul(gate, backend.Product{Dst: m.Dst, Weight: m.Shared.Down, Accumulate: true})
		return
	}
	logit, output := b.Alloc(tokens, 1), b.Alloc(tokens, m.Dst.Cols)
	defer b.Free(logit, output)
	b.MatMul(m.X, backend.Product{Dst: logit, Weight: m.SharedGate})
	b.MatMul(gate, backend.Product{Dst: output, Weight: m.Shared.Down})
	Run(b, SigmoidGate{Dst: output, Src: output, Gate: logit})
	b.Sum(m.Dst, output, true)
}

// Into implements [Summing].
func (m GeneralMixture) Into(dst backend.Tensor, accumulate bool) Op {
	m.Dst, m.Accumulate = dst, accumulate
	return m
}

// Examples implements [Op].
func (GeneralMixture) Examples() []Example {
	const count, width, hidden = 6, 32, 64
	example := func(name string, format quant.Format, edit func(*GeneralMixture)) Example {
		m := GeneralMixture{Mixture: Mixture{
			Dst: shape(1, hidden), X: shape(1, hidden), Router: ExampleWeight{Rows: count, Cols: hidden}, Accumulate: true,
			Routing: backend.Routing{Chosen: 3, Softmax: true, Normalize: true, Scale: 1},
			Experts: ExampleExperts{Count: count, Absent: 1, Gate: ExampleWeight{width, hidden, format}},
		}}
		edit(&m)
		return Example{Name: name, Op: m}
	}
	inner, outer := ExampleWeight{Rows: 20, Cols: hidden}, ExampleWeight{Rows: hidden, Cols: 20}
	shared, gate := backend.Expert{Gate: inner, Up: inner, Down: outer}, ExampleWeight{Rows: 1, Cols: hidden}
	return []Example{
		example("clamped with biases", quant.MXFP4, func(m *GeneralMixture) {
			bias := ExampleWeight{Rows: count, Cols: width}
			m.LogitBias, m.Activation = ExampleWeight{Rows: 1, Cols: count}, exampleClamped
			m.Biases = ExpertBiases{bias, bias, ExampleWeight{Rows: count, Cols: hidden}}
		}),
		example("latent and capped", quant.MXFP4, func(m *GeneralMixture) {
			m.X, m.Router, m.Latent = shape(1, 88), ExampleWeight{Rows: count, Cols: 88}, ExampleWeight{Rows: hidden, Cols: 88}
			m.Accumulate, m.Activation = false, exampleCapped
		}),
		example("a gated shared expert", quant.BF16, func(m *GeneralMixture) { m.Shared, m.SharedGate = shared, gate }),
		example("a capped shared expert", quant.BF16, func(m *GeneralMixture) { m.Shared, m.Activation = shared, exampleCapped }),
		example("a gate without its expert", quant.BF16, func(m *GeneralMixture) { m.SharedGate = gate }),
	}
}
