package nn

import "github.com/eaglet/eaglet/backend"

// A Norm is an RMS norm. The zero value does nothing in place.
type Norm struct {
	backend backend.Backend
	scale   backend.Weight
	epsilon float32
}

// WithZeroCenteredNorms returns the module with norms that multiply by 1 + weight. That of delta attention does not.
func (m Module) WithZeroCenteredNorms() Module {
	m.zeroCentered = true
	return m
}

// Norm loads the norm of that name.
func (m Module) Norm(name string, size int, epsilon float32) Norm {
	if m.zeroCentered {
		return Norm{m.model.Backend, m.model.LoadShiftedVector(m.place, m.prefix+name+".weight", size, 1), epsilon}
	}
	return Norm{m.model.Backend, m.vector(m.place, name+".weight", size), epsilon}
}

// Apply sets dst, which may be src, to the norm of src.
func (n Norm) Apply(dst, src backend.Tensor) {
	if n.backend != nil {
		n.backend.RMSNorm(dst, src, n.scale, n.epsilon)
	}
}

// With calls use with the norm of src, in a tensor that lasts only for the call.
func (n Norm) With(src backend.Tensor, use func(normed backend.Tensor)) {
	normed := n.backend.Alloc(src.Rows, src.Cols)
	defer n.backend.Free(normed)
	n.Apply(normed, src)
	use(normed)
}
