package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/mla"
)

// LatentAttention describes multi-head latent attention. Its tensors are named as in [mla.Weights].
type LatentAttention struct {
	mla.Config
	// Inputs is the width of x, and Hidden that of the residual stream.
	Inputs, Hidden int
	// Without a QueryRank, Query projects x directly, and QueryDown and QueryNorm are not read.
	QueryRank                        int
	QueryDown, QueryNorm, Query      string
	LatentDown, LatentNorm, LatentUp string
	Output                           string
	// Gate, if set, is a linear module whose sigmoid multiplies the inputs of Output.
	Gate string
}

type latentAttention struct {
	backend   backend.Backend
	block     *mla.Attention
	config    mla.Config // with one device's heads
	pages     pages
	expansion mla.ExpansionOptions
}

// LatentAttention loads a layer of latent attention.
func (m Module) LatentAttention(c LatentAttention) Mixer {
	at := m.place.Block(c.Heads, 1)
	var rotary backend.Rotary
	if !c.Unrotated {
		rotary = m.rotary(c.RotaryTable())
	}
	var parts mla.Weights
	queryInputs := c.Inputs
	if c.QueryRank > 0 {
		parts.QueryDown, queryInputs = m.matrix(at, c.QueryDown, c.QueryRank, c.Inputs), c.QueryRank
		parts.QueryNorm = m.vector(at, c.QueryNorm+".weight", c.QueryRank)
	}
	parts.Query = m.matrix(at.ByOutputs(c.Heads), c.Query, c.Heads*(c.PlainDim+c.RotaryDim), queryInputs)
	parts.LatentDown = m.matrix(at, c.LatentDown, c.LatentRank+c.RotaryDim, c.Inputs)
	parts.LatentNorm = m.vector(at, c.LatentNorm+".weight", c.LatentRank)
	parts.LatentUp = m.exact(at.ByOutputs(c.Heads), c.LatentUp, c.Heads*(c.PlainDim+c.ValueDim), c.LatentRank)
	parts.Output = m.matrix(at.ByInputs(c.Heads), c.Output, c.Hidden, c.Heads*c.ValueDim)
	if c.Gate != "" {
		parts.Gate = m.matrix(at.ByOutputs(c.Heads), c.Gate, c.Heads*c.ValueDim, c.Inputs)
	}

	a := &latentAttention{backend: m.model.Backend, config: c.Config}
	a.expansion = mla.ExpansionOptions{CacheType: m.model.Cache.Format, Arithmetic: m.model.Arithmetic}
	a.config.Heads, a.pages = at.Own(c.Heads), m.pages(c.CacheLayout(0, 0, ""), c.Window)
	var err error
	a.block, err = mla.New(a.backend, a.config, parts, rotary)
	m.model.Fail(err)
	return a
}

func (a *latentAttention) Forward(p *Pass, residual, x backend.Tensor) {
	if p.ExpandFrom > 0 && !p.expanded {
		opts := a.expansion
		p.expanded, opts.MinTokens = true, p.ExpandFrom
		p.expansion, p.err = mla.NewExpansion(a.backend, a.config, p.plan.Batch(a.pages.Pages), opts)
	}
	a.block.ForwardExpanded(residual, x, a.pages.in(p), p.expansion)
}
