package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// A ResidualMixture attends over some states of each token, which lie side by side; see [op.MixResiduals].
type ResidualMixture struct {
	backend backend.Backend
	op      op.MixResiduals // without its tensors
}

// ResidualMixture loads a mixture from a linear module with one output, and the norm of that module's inputs.
func (m Module) ResidualMixture(query, keyNorm string, size int, epsilon float32) ResidualMixture {
	m.model.Fail(op.Check(m.model.Backend, op.MixResiduals{}))
	return ResidualMixture{m.model.Backend, op.MixResiduals{
		Query: m.exact(m.place, query, 1, size), KeyNorm: m.Norm(keyNorm, size, epsilon).scale, Epsilon: epsilon,
	}}
}

// Apply sets dst to the mixture of states.
func (r ResidualMixture) Apply(dst, states backend.Tensor) {
	r.op.Dst, r.op.Src = dst, states
	op.Run(r.backend, r.op)
}

// WithNormed calls use with the norm of that mixture, in a tensor that lasts only for the call. The norm must have the same epsilon.
func (r ResidualMixture) WithNormed(norm Norm, states backend.Tensor, use func(normed backend.Tensor)) {
	_, size := norm.scale.Shape()
	normed := r.backend.Alloc(states.Rows, size)
	defer r.backend.Free(normed)
	r.op.Norm = norm.scale
	r.Apply(normed, states)
	use(normed)
}
