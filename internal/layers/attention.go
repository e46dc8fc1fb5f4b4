package layers

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/mla"
)

// groupedAttention is the attention of Llama and Qwen, in which several query heads share a key.
type groupedAttention struct {
	backend                   backend.Backend
	query, key, value, output linear
	queryNorm, keyNorm        Norm
	rotary                    backend.Rotary
	heads, keyHeads, dim      int
}

func (s *Stack) groupedAttention(prefix string, inputs int) attention {
	c := s.config
	a := &groupedAttention{backend: s.weights.Backend, rotary: s.rotary, heads: int(c.Heads), keyHeads: int(c.KeyValueHeads), dim: int(c.HeadDim)}
	biased := c.AttentionBias || c.InputBias
	a.query = s.linear(prefix+"q_proj", a.heads*a.dim, inputs, biased)
	a.key = s.linear(prefix+"k_proj", a.keyHeads*a.dim, inputs, biased)
	a.value = s.linear(prefix+"v_proj", a.keyHeads*a.dim, inputs, biased)
	a.output = s.linear(prefix+"o_proj", int(c.HiddenSize), a.heads*a.dim, c.AttentionBias && !c.InputBias)
	if c.HeadNorms {
		a.queryNorm, a.keyNorm = s.Norm(prefix+"q_norm", a.dim), s.Norm(prefix+"k_norm", a.dim)
	}
	return a
}

func (a *groupedAttention) attend(residual, x backend.Tensor, site Site) {
	b, at := a.backend, site.CacheLayer
	q, mixed := b.Alloc(x.Rows, a.heads*a.dim), b.Alloc(x.Rows, a.heads*a.dim)
	k, v := b.Alloc(x.Rows, a.keyHeads*a.dim), b.Alloc(x.Rows, a.keyHeads*a.dim)
	defer b.Free(q, k, v, mixed)
	b.MatMul(x, a.query.into(q), a.key.into(k), a.value.into(v))

	queries, keys := q.Reshape(a.dim), k.Reshape(a.dim)
	a.queryNorm.Apply(b, queries, queries)
	a.keyNorm.Apply(b, keys, keys)
	b.Rotate(queries, a.rotary, at.Plan)
	b.Rotate(keys, a.rotary, at.Plan)
	b.Store(at, keys, v.Reshape(a.dim))
	b.Attend(at, mixed.Reshape(a.dim), queries, float32(1/math.Sqrt(float64(a.dim))))
	b.MatMul(mixed, a.output.onto(residual))
}

func (c Config) mla() mla.Config {
	return mla.Config{
		Heads: int(c.Heads), LatentRank: int(c.LatentRank), PlainDim: int(c.PlainDim), RotaryDim: int(c.RotaryDim),
		ValueDim: int(c.ValueDim), Epsilon: cmp.Or(c.LatentEpsilon, c.Epsilon), Rope: c.Rope,
	}
}

func (s *Stack) latentAttention(prefix string, inputs int) attention {
	c, w := s.config.mla(), s.weights
	var parts mla.Weights
	if rank, queries := int(s.config.QueryRank), c.Heads*(c.PlainDim+c.RotaryDim); rank == 0 {
		parts.Query = w.Matrix(prefix+"q_proj", queries, inputs)
	} else {
		parts.QueryDown = w.Matrix(prefix+"q_a_proj", rank, inputs)
		parts.QueryNorm = w.Exact(prefix+"q_a_layernorm.weight", rank)
		parts.Query = w.Matrix(prefix+"q_b_proj", queries, rank)
	}
	parts.LatentDown = w.Matrix(prefix+"kv_a_proj_with_mqa", c.LatentRank+c.RotaryDim, inputs)
	parts.LatentNorm = w.Exact(prefix+"kv_a_layernorm.weight", c.LatentRank)
	parts.LatentUp = w.LoadExact(w.Linear(prefix+"kv_b_proj", c.Heads*(c.PlainDim+c.ValueDim), c.LatentRank))
	parts.Output = w.Matrix(prefix+"o_proj", int(s.config.HiddenSize), c.Heads*c.ValueDim)
	block, err := mla.New(w.Backend, c, parts, s.rotary)
	w.Fail(err)
	return latentAttention{block}
}

type latentAttention struct{ block *mla.Attention }

func (a latentAttention) attend(residual, x backend.Tensor, site Site) {
	a.block.ForwardExpanded(residual, x, site.CacheLayer, site.expansion)
}
