package layers

import "github.com/eaglet/eaglet/backend"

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

func (s *Stack) linear(name string, outputs, inputs int, biased bool) linear {
	l := linear{weight: s.weights.Matrix(name, outputs, inputs)}
	if biased {
		l.bias = s.weights.Exact(name+".bias", outputs)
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
	return mlp{
		backend: s.weights.Backend,
		gate:    s.linear(prefix+"gate_proj", width, hidden, biased),
		up:      s.linear(prefix+"up_proj", width, hidden, biased),
		down:    s.linear(prefix+"down_proj", hidden, width, biased),
		width:   width,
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
