package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/placement"
)

// Linear names a linear module, and says whether it has a bias.
type Linear struct {
	Name string
	Bias bool
}

type linear struct{ weight, bias backend.Weight }

func (m Module) linear(at placement.Place, l Linear, outputs, inputs int) linear {
	loaded := linear{weight: m.matrix(at, l.Name, outputs, inputs)}
	if l.Bias {
		loaded.bias = m.vector(at, l.Name+".bias", outputs)
	}
	return loaded
}

func (l linear) into(dst backend.Tensor) backend.Product {
	return backend.Product{Dst: dst, Weight: l.weight, Bias: l.bias}
}

func (l linear) onto(dst backend.Tensor) backend.Product {
	return backend.Product{Dst: dst, Weight: l.weight, Bias: l.bias, Accumulate: true}
}

// A Projection is a linear module that stands by itself, outside any attention or MLP.
type Projection struct {
	backend backend.Backend
	linear  linear
}

// Projection loads a linear module that stands by itself.
func (m Module) Projection(l Linear, outputs, inputs int) Projection {
	return Projection{m.model.Backend, m.linear(m.place.AsTable(), l, outputs, inputs)}
}

// WholeProjection loads a small projection, which every rank holds whole, so that it needs no exchange.
func (m Module) WholeProjection(l Linear, outputs, inputs int) Projection {
	return Projection{m.model.Backend, m.linear(m.place, l, outputs, inputs)}
}

// ExactProjection is like WholeProjection, but the module has a bias and is never packed.
func (m Module) ExactProjection(name string, outputs, inputs int) Projection {
	return Projection{m.model.Backend, linear{m.exact(m.place, name, outputs, inputs), m.vector(m.place, name+".bias", outputs)}}
}

// Add adds the projection of x to dst.
func (p Projection) Add(dst, x backend.Tensor) { p.backend.MatMul(x, p.linear.onto(dst)) }

// Apply sets dst to the projection of x.
func (p Projection) Apply(dst, x backend.Tensor) { p.backend.MatMul(x, p.linear.into(dst)) }

// A Multiplier scales tensors by a constant. The zero value stands for 1.
type Multiplier struct {
	backend backend.Backend
	factor  float32
}

// Multiplier returns a multiplier. A factor of 1 costs nothing.
func (m Module) Multiplier(factor float32) Multiplier {
	if factor == 1 {
		return Multiplier{}
	}
	m.model.Fail(op.Check(m.model.Backend, op.Scale{}))
	return Multiplier{m.model.Backend, factor}
}

// Apply scales x in place.
func (s Multiplier) Apply(x backend.Tensor) {
	if s.backend != nil {
		op.Run(s.backend, op.Scale{Dst: x, Src: x, Factor: s.factor})
	}
}

// addProduct adds the scaled product of x and l to residual.
func (s Multiplier) addProduct(b backend.Backend, residual, x backend.Tensor, l linear) {
	if s.backend == nil {
		b.MatMul(x, l.onto(residual))
		return
	}
	product := b.Alloc(residual.Rows, residual.Cols)
	defer b.Free(product)
	b.MatMul(x, l.into(product))
	op.Run(b, op.Scale{Dst: residual, Src: product, Factor: s.factor, Accumulate: true})
}
