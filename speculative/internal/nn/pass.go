package nn

import (
	"github.com/eaglet/eaglet/backend"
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

// End follows the last layer. The backend reports most faults, and this the others.
func (p *Pass) End() error {
	p.plan.Release()
	p.expansion.Release()
	return p.err
}

// A Mixer is the part of a layer in which tokens meet: attention of any kind.
type Mixer interface {
	// Forward remembers the pass's rows of x, and adds their attention to residual.
	Forward(p *Pass, residual, x backend.Tensor)
}

// A FeedForward is an MLP or a mixture of experts, which treats each row alone.
type FeedForward interface {
	// Forward adds its output for the rows of x to residual.
	Forward(residual, x backend.Tensor)
}
