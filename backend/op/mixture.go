package op

import (
	"cmp"
	"errors"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// Mixture is a whole mixture of experts. It adds the output for the rows of X to Dst or, without Accumulate,
// to zeros. The routed experts' sum is added first, and then the shared expert's output. Dst must not overlap X.
type Mixture struct {
	Dst backend.Tensor `op:"dst"`
	X   backend.Tensor
	// Router has a row for each of Experts, absent ones included. Its products with X are the logits that
	// [backend.Backend.Route] is given, with Bias and Routing.
	Router  backend.Weight
	Bias    backend.Weight `op:"optional"`
	Routing backend.Routing
	Experts backend.Experts
	// Shared, unless it is zero, is an expert that every token visits.
	Shared     backend.Expert `op:"optional"`
	Accumulate bool
	// LogitBias, if set, is added to the router's products. Unlike Bias, it changes the experts' weights too.
	LogitBias backend.Weight `op:"optional"`
	// Latent, if set, projects X to the inputs of the routed experts. It cannot be used with Shared.
	Latent backend.Weight `op:"optional"`
	// SharedGate, if set, has one row. The sigmoid of its product with X multiplies the shared expert's output.
	// Unfused, it needs [SigmoidGate].
	SharedGate backend.Weight `op:"optional"`
	// Biases are those of the routed experts, and Activation is that of all the experts. Unfused, either one
	// needs [GeneralExperts] unless it is zero, and a shared expert with an Activation needs [Activate].
	Biases     ExpertBiases `op:"optional"`
	Activation Activation
}

func (m Mixture) hasShared() bool { return m.Shared != backend.Expert{} }

// Validate implements [Op]. The experts' own shapes are for the backend to check.
func (m Mixture) Validate(Sizes) error {
	experts, width := rowsOf(m.Router), rowsOf(m.Shared.Gate)
	switch {
	case m.Dst.Rows != m.X.Rows || !hasShape(m.Router, experts, m.X.Cols) || m.Bias != nil && !hasShape(m.Bias, 1, experts):
		return errors.New("the shapes do not fit the router")
	case m.hasShared() && (!hasShape(m.Shared.Gate, width, m.X.Cols) || !hasShape(m.Shared.Up, width, m.X.Cols) || !hasShape(m.Shared.Down, m.Dst.Cols, width)):
		return errors.New("the shapes do not fit the shared expert")
	case m.LogitBias != nil && !hasShape(m.LogitBias, 1, experts):
		return errors.New("the bias of the logits does not fit the router")
	case m.Latent != nil && (m.hasShared() || !hasShape(m.Latent, rowsOf(m.Latent), m.X.Cols)):
		return errors.New("the latent projection does not fit the input, or comes with a shared expert")
	case m.SharedGate != nil && (!m.hasShared() || !hasShape(m.SharedGate, 1, m.X.Cols)):
		return errors.New("the shared expert's gate does not fit the input, or has no expert")
	}
	return cmp.Or(m.Routing.Check(experts), m.Activation.Check())
}

// Unfused implements [Fused].
func (m Mixture) Unfused(b backend.Backend) {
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
		// A sum of no terms writes zeros. It uses the logits' buffer so that, in a pipeline, it runs on the experts' stage.
		noTerms := backend.Tensor{Buffer: logits.Buffer, Cols: m.Dst.Cols, Stride: m.Dst.Cols}
		b.Sum(m.Dst, noTerms, false)
	}
	Run(b, GeneralExperts{m.Dst, choices, inputs, m.Experts, m.Biases, m.Activation})
	if m.hasShared() {
		m.addShared(b)
	}
}

func (m Mixture) addShared(b backend.Backend) {
	tokens := m.X.Rows
	gate, up := b.Alloc(tokens, rowsOf(m.Shared.Gate)), b.Alloc(tokens, rowsOf(m.Shared.Gate))
	defer b.Free(gate, up)
	b.MatMul(m.X, backend.Product{Dst: gate, Weight: m.Shared.Gate}, backend.Product{Dst: up, Weight: m.Shared.Up})
	Run(b, Activate{gate, gate, up, m.Activation})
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
	const count, width, hidden = 6, 32, 64
	softmax := backend.Routing{Chosen: 3, Softmax: true, Normalize: true, Scale: 1}
	oneAbsent := func(format quant.Format) ExampleExperts {
		return ExampleExperts{Count: count, Absent: 1, Gate: ExampleWeight{width, hidden, format}}
	}
	vector := func(cols int) backend.Weight { return ExampleWeight{Rows: 1, Cols: cols} }
	return []Example{
		example("with every part", few, sigmoid, func(m *Mixture) {
			shared(20, quant.BF16)(m)
			inner := ExampleWeight{Rows: few.Count, Cols: few.Gate.Rows}
			m.LogitBias, m.SharedGate = vector(few.Count), vector(m.X.Cols)
			m.Biases = ExpertBiases{inner, inner, ExampleWeight{Rows: few.Count, Cols: m.X.Cols}}
		}),
		example("with a shared expert", few, sigmoid, shared(20, quant.BF16)),
		example("packed", ExampleExperts{Count: 5, Gate: ExampleWeight{32, 64, quant.NVFP4}}, sigmoid, shared(96, quant.F16)),
		example("softmax into zeros", few, backend.Routing{Chosen: 2, Softmax: true, Scale: 1}, func(m *Mixture) { m.Accumulate = false }),
		example("groups of absent experts", ExampleExperts{Count: 72, Absent: 60, Gate: few.Gate},
			backend.Routing{Chosen: 4, Groups: 8, ChosenGroups: 3, Scale: 1}, shared(8, quant.BF16)),
		example("clamped with biases", oneAbsent(quant.MXFP4), softmax, func(m *Mixture) {
			inner := ExampleWeight{Rows: count, Cols: width}
			m.LogitBias, m.Activation = vector(count), exampleClamped
			m.Biases = ExpertBiases{inner, inner, ExampleWeight{Rows: count, Cols: hidden}}
		}),
		example("latent and capped", oneAbsent(quant.MXFP4), softmax, func(m *Mixture) {
			m.X, m.Router, m.Latent = shape(1, 88), ExampleWeight{Rows: count, Cols: 88}, ExampleWeight{Rows: hidden, Cols: 88}
			m.Accumulate, m.Activation = false, exampleCapped
		}),
		example("a gated shared expert", oneAbsent(quant.BF16), softmax, func(m *Mixture) {
			shared(20, quant.BF16)(m)
			m.SharedGate = vector(hidden)
		}),
		example("a capped shared expert", oneAbsent(quant.BF16), softmax, func(m *Mixture) {
			shared(20, quant.BF16)(m)
			m.Activation = exampleCapped
		}),
		example("a gate without its expert", few, sigmoid, func(m *Mixture) { m.SharedGate = vector(m.X.Cols) }),
		example("a shared expert of another shape", few, sigmoid, func(m *Mixture) {
			shared(20, quant.BF16)(m)
			m.Shared.Up = few.Gate
		}),
		example("too many choices", few, backend.Routing{Chosen: 7, Scale: 1}, func(*Mixture) {}),
	}
}
