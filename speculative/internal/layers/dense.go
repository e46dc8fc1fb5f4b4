package layers

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// A Norm is an RMS norm. The zero value does nothing in place.
type Norm struct {
	scale   backend.Weight
	epsilon float32
}

// Norm loads the norm of that name.
func (s *Stack) Norm(name string, size int) Norm {
	return Norm{s.weights.Exact(name+".weight", size), s.config.Epsilon}
}

// Apply sets dst, which may be src, to the norm of src.
func (n Norm) Apply(b backend.Backend, dst, src backend.Tensor) {
	if n.scale != nil || dst != src {
		b.RMSNorm(dst, src, n.scale, n.epsilon)
	}
}

type linear struct{ weight, bias backend.Weight }

func loadLinear(w checkpoint.Scope, name string, outputs, inputs int, biased bool) linear {
	l := linear{weight: w.Matrix(name, outputs, inputs)}
	if biased {
		l.bias = w.Vector(name+".bias", outputs)
	}
	return l
}

func (l linear) into(dst backend.Tensor) backend.Product {
	return backend.Product{Dst: dst, Weight: l.weight, Bias: l.bias}
}

func (l linear) onto(dst backend.Tensor) backend.Product {
	return backend.Product{Dst: dst, Weight: l.weight, Bias: l.bias, Accumulate: true}
}

type mlp struct {
	backend        backend.Backend
	gate, up, down linear
	width          int
}

func (s *Stack) mlp(prefix string) mlp {
	hidden, width, biased := int(s.config.HiddenSize), int(s.config.IntermediateSize), s.config.MLPBias
	w := s.weights.Block(width, 1)
	return mlp{
		backend: w.Backend,
		gate:    loadLinear(w.ByOutputs(0), prefix+"gate_proj", width, hidden, biased),
		up:      loadLinear(w.ByOutputs(0), prefix+"up_proj", width, hidden, biased),
		down:    loadLinear(w.ByInputs(0), prefix+"down_proj", hidden, width, biased),
		width:   w.Own(width),
	}
}

func (m mlp) Forward(residual, x backend.Tensor) {
	b := m.backend
	gate, up := b.Alloc(x.Rows, m.width), b.Alloc(x.Rows, m.width)
	defer b.Free(gate, up)
	b.MatMul(x, m.gate.into(gate), m.up.into(up))
	b.SwiGLU(gate, gate, up)
	b.MatMul(gate, m.down.onto(residual))
}
