package mla

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// attendInParts runs each part of the expansion on its own rows of the step, in the absorbed or the expanded form.
func (a *Attention) attendInParts(step op.LatentAttend, e *Expansion) {
	values, queries, at, from := step.Dst, step.Queries, step.At, 0
	for i, p := range e.parts {
		to := from + p.rows*a.config.Heads
		if i == len(e.parts)-1 { // so that the backend refuses an expansion of another batch
			to = queries.Rows
		}
		dst, src := values.Slice(from, to), queries.Slice(from, to)
		if from, at.Plan = to, p.plan; p.pieces == nil {
			step.At, step.Dst, step.Queries = at, dst, src
			step.AttendAbsorbed(a.backend)
			continue
		}
		for _, piece := range p.pieces {
			at.Plan = piece.latent
			a.expand(backend.CacheLayer{Cache: e.scratch, Plan: piece.scratch}, at, piece.tokens)
		}
		a.backend.Attend(backend.CacheLayer{Cache: e.scratch, Plan: p.plan}, dst, src, a.scale)
	}
}

// expand stores every head's keys and values for the given number of tokens of the latent cache.
func (a *Attention) expand(dst, src backend.CacheLayer, tokens int) {
	b, c := a.backend, a.config
	keyDim, upDim := c.PlainDim+c.RotaryDim, c.PlainDim+c.ValueDim
	latents, up := b.Alloc(tokens, c.LatentRank+c.RotaryDim), b.Alloc(tokens, c.Heads*upDim)
	turned, keys := b.Alloc(tokens, c.Heads*c.RotaryDim), b.Alloc(tokens*c.Heads, keyDim)
	defer b.Free(latents, up, turned, keys)
	b.Recall(latents, src)
	b.MatMul(latents.Columns(0, c.LatentRank), backend.Product{Dst: up, Weight: a.weights.LatentUp})

	// All heads have the same rotary key. Each copy doubles the number that hold it.
	b.Copy(turned.Columns(0, c.RotaryDim), latents.Columns(c.LatentRank, latents.Cols))
	for filled := c.RotaryDim; filled < turned.Cols; filled *= 2 {
		count := min(filled, turned.Cols-filled)
		b.Copy(turned.Columns(filled, filled+count), turned.Columns(0, count))
	}
	heads := up.Reshape(upDim)
	b.Copy(keys.Columns(0, c.PlainDim), heads.Columns(0, c.PlainDim))
	b.Copy(keys.Columns(c.PlainDim, keyDim), turned.Reshape(c.RotaryDim))
	b.Store(dst, keys, heads.Columns(c.PlainDim, upDim))
}
