package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/mla"
	"github.com/eaglet/eaglet/speculative/internal/cache"
)

// A Pass is some rows of some sequences on their way through the layers.
type Pass struct {
	plan *cache.Plan
	// ExpandFrom, if set, is the number of new tokens from which a sequence takes latent attention's expanded form.
	ExpandFrom int
	// The first latent layer makes the expansion, which may be nil, for all of them.
	expansion *mla.Expansion
	expanded  bool
	err       error
}

// NewPass plans the rows. The caller must call End.
func (m *Model) NewPass(rows []cache.Rows) *Pass { return &Pass{plan: m.Cache.Plan(rows)} }

// Repeat queues work as an [op.Routine] over the pass's plans.
func (p *Pass) Repeat(b backend.Backend, key any, tensors []backend.Tensor, work func()) {
	op.Repeat(b, op.Routine{Key: key, Tensors: tensors, Plans: p.plan.All()}, work)
}

// End releases the pass after its last layer. It returns the errors that the backend does not report itself.
func (p *Pass) End() error {
	p.plan.Release()
	p.expansion.Release()
	return p.err
}

// A Mixer is attention of any kind: the part of a layer that reads other tokens.
type Mixer interface {
	// Forward caches the pass's rows of x, and adds their attention to residual.
	Forward(p *Pass, residual, x backend.Tensor)
}

// A FeedForward is an MLP or a mixture of experts, which treats each row alone.
type FeedForward interface {
	// Forward adds its output for the rows of x to residual.
	Forward(residual, x backend.Tensor)
}
