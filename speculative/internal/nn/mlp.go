package nn

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// MLP describes Down(Activation(Gate(x), Up(x))).
type MLP struct {
	Gate, Up, Down Linear
	Hidden, Width  int
	Activation     op.Activation
}

type mlp struct {
	backend        backend.Backend
	gate, up, down linear
	activation     op.Activation
	width          int // of one device
}

// MLP loads a gated MLP.
func (m Module) MLP(c MLP) FeedForward {
	if c.Activation != (op.Activation{}) {
		m.model.Fail(cmp.Or(c.Activation.Check(), op.Check(m.model.Backend, op.Activate{})))
	}
	return m.mlp(c)
}

func (m Module) mlp(c MLP) mlp {
	at := m.place.Block(c.Width, 1)
	return mlp{
		backend:    m.model.Backend,
		gate:       m.linear(at.ByOutputs(0), c.Gate, c.Width, c.Hidden),
		up:         m.linear(at.ByOutputs(0), c.Up, c.Width, c.Hidden),
		down:       m.linear(at.ByInputs(0), c.Down, c.Hidden, c.Width),
		activation: c.Activation,
		width:      at.Own(c.Width),
	}
}

func (m mlp) Forward(residual, x backend.Tensor) {
	b := m.backend
	gate, up := b.Alloc(x.Rows, m.width), b.Alloc(x.Rows, m.width)
	defer b.Free(gate, up)
	b.MatMul(x, m.gate.into(gate), m.up.into(up))
	op.Run(b, op.Activate{Dst: gate, Gate: gate, Up: up, Activation: m.activation})
	b.MatMul(gate, m.down.onto(residual))
}

func (m mlp) asExpert() backend.Expert {
	return backend.Expert{Gate: m.gate.weight, Up: m.up.weight, Down: m.down.weight}
}
