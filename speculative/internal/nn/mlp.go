package nn

import "github.com/eaglet/eaglet/backend"

// MLP describes Down(silu(Gate(x)) · Up(x)).
type MLP struct {
	Gate, Up, Down Linear
	Hidden, Width  int
}

type mlp struct {
	backend        backend.Backend
	gate, up, down linear
	width          int // of one device
}

// MLP loads one.
func (m Module) MLP(c MLP) FeedForward { return m.mlp(c) }

func (m Module) mlp(c MLP) mlp {
	at := m.place.Block(c.Width, 1)
	return mlp{
		backend: m.model.Backend,
		gate:    m.linear(at.ByOutputs(0), c.Gate, c.Width, c.Hidden),
		up:      m.linear(at.ByOutputs(0), c.Up, c.Width, c.Hidden),
		down:    m.linear(at.ByInputs(0), c.Down, c.Hidden, c.Width),
		width:   at.Own(c.Width),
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

func (m mlp) asExpert() backend.Expert {
	return backend.Expert{Gate: m.gate.weight, Up: m.up.weight, Down: m.down.weight}
}
