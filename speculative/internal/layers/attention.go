package layers

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/mla"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// groupedAttention is the attention of Llama and Qwen, in which several query heads share a key.
type groupedAttention struct {
	backend                   backend.Backend
	query, key, value, output linear
	queryNorm, keyNorm        Norm
	rotary                    backend.Rotary
	heads, keyHeads, dim      int
}

func (s *Stack) attentionScope() checkpoint.Scope {
	if s.config.Latent {
		return s.weights.Block(int(s.config.Heads), 1)
	}
	return s.weights.Block(int(s.config.Heads), int(s.config.KeyValueHeads))
}

func (s *Stack) groupedAttention(prefix string, inputs int) attention {
	c, w := s.config, s.attentionScope()
	heads, keyHeads, biased := int(c.Heads), int(c.KeyValueHeads), c.AttentionBias || c.InputBias
	a := &groupedAttention{backend: w.Backend, rotary: s.rotary, heads: w.Own(heads), keyHeads: w.Own(keyHeads), dim: int(c.HeadDim)}
	a.query = loadLinear(w.ByOutputs(heads), prefix+"q_proj", heads*a.dim, inputs, biased)
	a.key = loadLinear(w.ByKeys(keyHeads), prefix+"k_proj", keyHeads*a.dim, inputs, biased)
	a.value = loadLinear(w.ByKeys(keyHeads), prefix+"v_proj", keyHeads*a.dim, inputs, biased)
	a.output = loadLinear(w.ByInputs(heads), prefix+"o_proj", int(c.HiddenSize), heads*a.dim, c.AttentionBias && !c.InputBias)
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
		ValueDim: int(c.ValueDim), Epsilon: cmp.Or(c.LatentEpsilon, c.Epsilon), Rope: c.Rope, Unrotated: c.Unrotated,
	}
}

// ownMLA has one device's heads.
func (s *Stack) ownMLA() mla.Config {
	c := s.config.mla()
	c.Heads = s.attentionScope().Own(c.Heads)
	return c
}

func (s *Stack) latentAttention(prefix string, inputs int) attention {
	c, w := s.config.mla(), s.attentionScope()
	var parts mla.Weights
	if rank, queries := int(s.config.QueryRank), c.Heads*(c.PlainDim+c.RotaryDim); rank == 0 {
		parts.Query = w.ByOutputs(c.Heads).Matrix(prefix+"q_proj", queries, inputs)
	} else {
		parts.QueryDown = w.Matrix(prefix+"q_a_proj", rank, inputs)
		parts.QueryNorm = w.Exact(prefix+"q_a_layernorm.weight", rank)
		parts.Query = w.ByOutputs(c.Heads).Matrix(prefix+"q_b_proj", queries, rank)
	}
	parts.LatentDown = w.Matrix(prefix+"kv_a_proj_with_mqa", c.LatentRank+c.RotaryDim, inputs)
	parts.LatentNorm = w.Exact(prefix+"kv_a_layernorm.weight", c.LatentRank)
	parts.LatentUp = w.ByOutputs(c.Heads).LoadExact(w.Linear(prefix+"kv_b_proj", c.Heads*(c.PlainDim+c.ValueDim), c.LatentRank))
	parts.Output = w.ByInputs(c.Heads).Matrix(prefix+"o_proj", int(s.config.HiddenSize), c.Heads*c.ValueDim)
	block, err := mla.New(w.Backend, s.ownMLA(), parts, s.rotary)
	w.Fail(err)
	return latentAttention{block}
}

type latentAttention struct{ block *mla.Attention }

func (a latentAttention) attend(residual, x backend.Tensor, site Site) {
	a.block.ForwardExpanded(residual, x, site.CacheLayer, site.expansion)
}
