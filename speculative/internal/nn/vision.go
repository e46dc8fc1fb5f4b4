package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// A LayerNorm centres each row before it scales it, and has a bias.
type LayerNorm struct {
	backend     backend.Backend
	scale, bias backend.Weight
	epsilon     float32
}

// LayerNorm loads the layer norm of that name.
func (m Module) LayerNorm(name string, size int, epsilon float32) LayerNorm {
	m.model.Fail(op.Check(m.model.Backend, op.LayerNorm{}))
	return LayerNorm{m.model.Backend, m.vector(m.place, name+".weight", size), m.vector(m.place, name+".bias", size), epsilon}
}

// Apply sets dst, which may be src, to the norm of src.
func (n LayerNorm) Apply(dst, src backend.Tensor) {
	op.Run(n.backend, op.LayerNorm{Dst: dst, Src: src, Scale: n.scale, Bias: n.bias, Epsilon: n.epsilon})
}

// PatchProjection loads a convolution, with a bias, whose square windows do not overlap. Its input has a row for each
// window, channel by channel and then row by row.
func (m Module) PatchProjection(name string, outputs, channels, side int) Projection {
	w := m.model
	weight := m.loadMatrix(m.place, w.Floats(m.Name(name+".weight"), outputs, channels, side, side))
	return Projection{w.Backend, linear{weight, m.vector(m.place, name+".bias", outputs)}}
}

// HostFloats returns the values of a float tensor that must have this shape, or nil if the planner is only measuring the model.
func (m Module) HostFloats(name string, rows int, rest ...int) []float32 {
	stored := m.model.Floats(m.Name(name), rows, rest...)
	if m.model.Failed() || m.model.Placement.Dry() {
		return nil
	}
	values, err := stored.Floats()
	m.model.Fail(err)
	return values
}

// GELU describes Down(gelu(Up(x))), where both have biases. See [op.GELU] for Tanh.
type GELU struct {
	Up, Down               string
	Inputs, Width, Outputs int
	Tanh                   bool
}

// A Perceptron is a [GELU] on a backend.
type Perceptron struct {
	backend  backend.Backend
	up, down linear
	width    int // of one device
	tanh     bool
}

// Perceptron loads the two linear modules of a [GELU].
func (m Module) Perceptron(c GELU) Perceptron {
	m.model.Fail(op.Check(m.model.Backend, op.GELU{}))
	at := m.place.Block(c.Width, 1)
	return Perceptron{
		backend: m.model.Backend,
		up:      m.linear(at.ByOutputs(0), Linear{Name: c.Up, Bias: true}, c.Width, c.Inputs),
		down:    m.linear(at.ByInputs(0), Linear{Name: c.Down, Bias: true}, c.Outputs, c.Width),
		width:   at.Own(c.Width), tanh: c.Tanh,
	}
}

// Add adds the result for x to dst.
func (p Perceptron) Add(dst, x backend.Tensor) { p.run(p.down.onto(dst), x) }

// Apply sets dst to the result for x.
func (p Perceptron) Apply(dst, x backend.Tensor) { p.run(p.down.into(dst), x) }

func (p Perceptron) run(down backend.Product, x backend.Tensor) {
	b := p.backend
	hidden := b.Alloc(x.Rows, p.width)
	defer b.Free(hidden)
	b.MatMul(x, p.up.into(hidden))
	op.Run(b, op.GELU{Dst: hidden, Src: hidden, Tanh: p.tanh})
	b.MatMul(hidden, down)
}
