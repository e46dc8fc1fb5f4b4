package nn

import (
	"cmp"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/rope"
	"github.com/eaglet/eaglet/speculative/internal/cache"
)

// Attention describes grouped-query attention with rotary positions.
type Attention struct {
	Query, Key, Value, Output Linear
	// Inputs is the width of x, and Hidden that of the residual stream.
	Inputs, Hidden           int
	Heads, KeyHeads, HeadDim int
	// QueryNorm and KeyNorm, if set, name norms over each head.
	QueryNorm, KeyNorm string
	Epsilon            float32
	Rope               rope.Config
	// Rotated, if set, is how many of each head's first values are rotated. The default is all.
	Rotated int
	// Gated doubles the rows of Query: each head's query is followed by a gate, whose sigmoid multiplies its result.
	Gated bool
	// Window, if set, is how many of the latest tokens a token sees, itself included.
	Window int
	// Sinks, if set, names a vector with one more logit for the softmax of each head.
	Sinks string
	// Scale multiplies the scores; the default is 1/√HeadDim. OutputScale multiplies the result.
	Scale, OutputScale float32
	// InMixture is set in a model with experts, and computes keys and values in float32. Their rounding errors reach
	// every later token, and even a small error can make a router choose other experts.
	InMixture bool
}

type attention struct {
	backend                   backend.Backend
	query, key, value, output linear
	queryNorm, keyNorm        Norm
	rotary                    backend.Rotary
	sinks                     backend.Weight
	pages                     pages
	// These count the heads on one device.
	heads, keyHeads, dim, window int
	scale                        float32
	outputScale                  Multiplier
	rotated                      int
	seesAhead, gated             bool
}

// Attention loads the attention of a layer.
func (m Module) Attention(c Attention) Mixer { return m.attention(c) }

// A BlockMixer is attention over a context that it was given, and over a block of its own rows.
type BlockMixer interface {
	Mixer
	// Remember caches the keys and values of the pass's rows of x, and attends to nothing.
	Remember(p *Pass, x backend.Tensor)
}

// BlockAttention loads a [BlockMixer]. With seesAhead, a row also sees the later rows of its chain in the pass.
func (m Module) BlockAttention(c Attention, seesAhead bool) BlockMixer {
	a := m.attention(c)
	if a.seesAhead = seesAhead; seesAhead {
		m.model.Fail(op.Check(m.model.Backend, op.Attention{}))
	}
	return a
}

func (m Module) attention(c Attention) *attention {
	at, cached := m.place.Block(c.Heads, c.KeyHeads), m
	cached.unrounded = c.InMixture
	rotated, queries := cmp.Or(c.Rotated, c.HeadDim), c.Heads*c.HeadDim
	if c.Gated {
		queries *= 2
		m.model.Fail(op.Check(m.model.Backend, op.SigmoidGate{}))
	}
	a := &attention{
		rotated: rotated, gated: c.Gated,
		backend: m.model.Backend,
		rotary:  m.rotary(c.Rope.Table(rotated, rope.Halves)),
		query:   m.linear(at.ByOutputs(c.Heads), c.Query, queries, c.Inputs),
		key:     cached.linear(at.ByKeys(c.KeyHeads), c.Key, c.KeyHeads*c.HeadDim, c.Inputs),
		value:   cached.linear(at.ByKeys(c.KeyHeads), c.Value, c.KeyHeads*c.HeadDim, c.Inputs),
		output:  m.linear(at.ByInputs(c.Heads), c.Output, c.Hidden, c.Heads*c.HeadDim),
		heads:   at.Own(c.Heads), keyHeads: at.Own(c.KeyHeads), dim: c.HeadDim, window: c.Window,
		scale:       cmp.Or(c.Scale, float32(1/math.Sqrt(float64(c.HeadDim)))),
		outputScale: m.Multiplier(cmp.Or(c.OutputScale, 1)),
	}
	if c.QueryNorm != "" {
		a.queryNorm, a.keyNorm = m.Norm(c.QueryNorm, c.HeadDim, c.Epsilon), m.Norm(c.KeyNorm, c.HeadDim, c.Epsilon)
	}
	if c.Sinks != "" {
		m.model.Fail(op.Check(m.model.Backend, op.Attention{}))
		a.sinks = m.vector(at.ByOutputs(c.Heads), c.Sinks, c.Heads)
	}
	a.pages = m.pages(backend.CacheLayout{Heads: a.keyHeads, KeyDim: a.dim, ValueDim: a.dim}, c.Window)
	return a
}

func (a *attention) Forward(p *Pass, residual, x backend.Tensor) {
	b, at := a.backend, a.pages.in(p)
	width := a.dim // of a head's projection
	if a.gated {
		width *= 2
	}
	q, mixed := b.Alloc(x.Rows, a.heads*width), b.Alloc(x.Rows, a.heads*a.dim)
	k, v := b.Alloc(x.Rows, a.keyHeads*a.dim), b.Alloc(x.Rows, a.keyHeads*a.dim)
	defer b.Free(q, k, v, mixed)
	b.MatMul(x, a.query.into(q), a.key.into(k), a.value.into(v))

	byHead := q.Reshape(width)
	queries := byHead.Columns(0, a.dim)
	op.Run(b, a.storing(at, queries, k, v))
	op.Run(b, op.Attention{At: at, Dst: mixed.Reshape(a.dim), Queries: queries, Scale: a.scale, Window: a.window, Sinks: a.sinks, Ahead: a.seesAhead})
	if heads := mixed.Reshape(a.dim); a.gated {
		op.Run(b, op.SigmoidGate{Dst: heads, Src: heads, Gate: byHead.Columns(a.dim, 2*a.dim)})
	}
	a.outputScale.addProduct(b, residual, mixed, a.output)
}

func (a *attention) Remember(p *Pass, x backend.Tensor) {
	b := a.backend
	k, v := b.Alloc(x.Rows, a.keyHeads*a.dim), b.Alloc(x.Rows, a.keyHeads*a.dim)
	defer b.Free(k, v)
	b.MatMul(x, a.key.into(k), a.value.into(v))
	a.storing(a.pages.in(p), backend.Tensor{}, k, v).Unfused(b)
}

func (a *attention) storing(at backend.CacheLayer, queries, k, v backend.Tensor) op.StoreHeads {
	return op.StoreHeads{
		At: at, Queries: queries, Keys: k.Reshape(a.dim), Values: v.Reshape(a.dim),
		QueryNorm: a.queryNorm.scale, KeyNorm: a.keyNorm.scale, Epsilon: a.keyNorm.epsilon, Rotary: a.rotary, Rotated: a.rotated,
	}
}

// pages is a layer's part of the cache, with its scales.
type pages struct {
	cache.Pages
	keyScale, valueScale float32
}

func (m Module) pages(layout backend.CacheLayout, window int) pages {
	if window > 0 {
		m.model.Fail(op.Check(m.model.Backend, op.Attention{}))
	}
	p := pages{Pages: m.model.Cache.AddPages(m.layer, layout, window)}
	p.keyScale, p.valueScale = m.cacheScales()
	return p
}

func (p pages) in(pass *Pass) backend.CacheLayer {
	at := pass.plan.At(p.Pages)
	at.KeyScale, at.ValueScale = p.keyScale, p.valueScale
	return at
}

type rotary struct {
	backend.RotaryTable
	loaded backend.Rotary
}

// rotary loads a rotary table, given the results of the call that made it. Layers with equal tables share one.
func (m Module) rotary(table backend.RotaryTable, err error) backend.Rotary {
	w := m.model
	for _, r := range w.rotaries {
		if r.Scale == table.Scale && r.Adjacent == table.Adjacent && slices.Equal(r.Frequencies, table.Frequencies) {
			return r.loaded
		}
	}
	w.Fail(err)
	loaded := w.Hold(w.Backend.NewRotary(table))
	w.rotaries = append(w.rotaries, rotary{table, loaded})
	return loaded
}
