// Package mla is multi-head latent attention, as in DeepSeek-V3, Kimi K2 and Kimi K3, on any backend.
//
// For each token, the cache holds one latent vector and one rotary key, which all heads share. By default, the
// matrix that would turn a latent into keys and values is applied to the query and the output instead. This is
// called the absorbed form. It is used for prompts too, so a token's result does not depend on how the text was
// split into passes.
//
// The expanded form computes every head's keys and values. It takes less arithmetic for long prompts, but its
// results differ in their last bits. To use it, call [NewExpansion] once for a pass, and [Attention.ForwardExpanded]
// in each layer.
package mla

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/shape"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/rope"
)

// Config gives the sizes that all layers of a model share, with their keys in config.json.
type Config struct {
	Heads      int // num_attention_heads
	LatentRank int // kv_lora_rank
	PlainDim   int // qk_nope_head_dim
	RotaryDim  int // qk_rope_head_dim
	ValueDim   int // v_head_dim
	// Epsilon belongs to the two norms inside the block. The default is 1e-6, which
	// transformers always uses there; vLLM uses rms_norm_eps.
	Epsilon float32
	// Rope holds the rotary settings.
	Rope rope.Config
	// Unrotated (mla_use_nope) leaves the RotaryDim values as they are, so there is no rotary table.
	Unrotated bool
	// Window (sliding_window), if set, is how many of the latest tokens a token sees, itself included. It needs a
	// backend with [op.Attention]. A layer with a window always uses the absorbed form.
	Window int
}

// CacheLayout returns the layout of a cache with the given numbers of layers and pages.
func (c Config) CacheLayout(layers, pages int, format quant.Format) backend.CacheLayout {
	return backend.CacheLayout{
		Pages: pages, Layers: layers, Format: format,
		Heads: 1, KeyDim: c.LatentRank + c.RotaryDim, ValueDim: c.LatentRank, Latent: true,
	}
}

// RotaryTable returns the table that [New] needs on the backend.
func (c Config) RotaryTable() (backend.RotaryTable, error) {
	return c.Rope.Table(c.RotaryDim, rope.Adjacent)
}

// Weights are one layer's tensors, with their names in a checkpoint.
type Weights struct {
	// QueryDown is q_a_proj, QueryNorm is q_a_layernorm, and Query is q_b_proj. In a model without q_lora_rank, the
	// first two are nil and Query is q_proj.
	QueryDown, QueryNorm, Query backend.Weight
	// LatentDown is kv_a_proj_with_mqa, and LatentNorm kv_a_layernorm. LatentUp is
	// kv_b_proj, which must not have been packed to integers at load.
	LatentDown, LatentNorm, LatentUp backend.Weight
	// Output is o_proj.
	Output backend.Weight
	// Gate is Kimi K3's g_proj, or nil. The inputs of Output are multiplied by sigmoid(Gate·x). It needs a backend
	// with [op.SigmoidGate].
	Gate backend.Weight
}

// Attention is one layer's block. It owns neither its weights nor its rotary table.
type Attention struct {
	backend   backend.Backend
	config    Config
	weights   Weights
	rotary    backend.Rotary
	queryRank int
	scale     float32
}

// New returns a block, or an error that names a weight of the wrong shape. rotary is the
// backend's NewRotary of [Config.RotaryTable], or nil for an Unrotated config.
func New(b backend.Backend, c Config, w Weights, rotary backend.Rotary) (*Attention, error) {
	if min(c.Heads, c.LatentRank, c.PlainDim, c.RotaryDim, c.ValueDim) <= 0 || c.Window < 0 {
		return nil, fmt.Errorf("every size of the latent attention must be positive in %+v", c)
	}
	if b == nil || w.LatentDown == nil || w.Output == nil {
		return nil, errors.New("latent attention needs a backend, LatentDown and Output")
	}
	if rotary == nil && !c.Unrotated {
		return nil, errors.New("a rotary table is required unless the config is Unrotated")
	}
	if c.Window != 0 {
		if err := op.Check(b, op.Attention{}); err != nil {
			return nil, err
		}
	}
	if c.Unrotated {
		rotary = nil
	}
	c.Epsilon = cmp.Or(c.Epsilon, 1e-6)
	a := &Attention{backend: b, config: c, weights: w, rotary: rotary}
	a.scale = float32(c.Rope.SoftmaxFactor() / math.Sqrt(float64(c.PlainDim+c.RotaryDim)))

	_, inputs := w.LatentDown.Shape()
	outputs, _ := w.Output.Shape()
	var faults []error
	queryInputs := inputs
	if w.QueryDown == nil && w.QueryNorm != nil {
		faults = append(faults, errors.New("weight QueryDown is missing, but there is a QueryNorm"))
	} else if w.QueryDown != nil {
		a.queryRank, _ = w.QueryDown.Shape()
		queryInputs = a.queryRank
		faults = append(faults, shape.Check("QueryDown", w.QueryDown, a.queryRank, inputs), shape.Check("QueryNorm", w.QueryNorm, 1, a.queryRank))
	}
	if w.Gate != nil {
		faults = append(faults, shape.Check("Gate", w.Gate, c.Heads*c.ValueDim, inputs), op.Check(b, op.SigmoidGate{}))
	}
	err := errors.Join(append(faults,
		shape.Check("Query", w.Query, c.Heads*(c.PlainDim+c.RotaryDim), queryInputs),
		shape.Check("LatentDown", w.LatentDown, c.LatentRank+c.RotaryDim, inputs),
		shape.Check("LatentNorm", w.LatentNorm, 1, c.LatentRank),
		shape.Check("LatentUp", w.LatentUp, c.Heads*(c.PlainDim+c.ValueDim), c.LatentRank),
		shape.Check("Output", w.Output, outputs, c.Heads*c.ValueDim),
	)...)
	if err != nil {
		return nil, err
	}
	return a, nil
}

// Forward caches the tokens of at's plan, whose rows are x, and adds their attention to residual. A new tensor's
// values are undefined, so write residual first. at.Cache must have the layout of [Config.CacheLayout]. The
// backend's next Read or Sync reports any error.
func (a *Attention) Forward(residual, x backend.Tensor, at backend.CacheLayer) {
	a.ForwardExpanded(residual, x, at, nil)
}

// ForwardExpanded is Forward with the expanded form for the sequences that e has chosen. e may be nil. The results
// of those sequences change in their last bits. Other sequences' results, and what the cache holds for x, do not
// change.
func (a *Attention) ForwardExpanded(residual, x backend.Tensor, at backend.CacheLayer, e *Expansion) {
	b, c, w := a.backend, a.config, a.weights
	queryDim, keyDim := c.PlainDim+c.RotaryDim, c.LatentRank+c.RotaryDim
	projected, keys, values := b.Alloc(x.Rows, c.Heads*queryDim), b.Alloc(x.Rows, keyDim), b.Alloc(x.Rows*c.Heads, c.ValueDim)
	defer b.Free(projected, keys, values)
	var gate backend.Tensor
	if w.Gate != nil {
		gate = b.Alloc(x.Rows, c.Heads*c.ValueDim)
		defer b.Free(gate)
	}
	a.project(projected, keys, gate, x)

	step := op.LatentAttend{
		At: at, Dst: values, Queries: projected.Reshape(queryDim), Keys: keys, Heads: c.Heads, PlainDim: c.PlainDim,
		Norm: w.LatentNorm, Epsilon: c.Epsilon, Rotary: a.rotary, Up: w.LatentUp, Scale: a.scale, Window: c.Window,
	}
	if e == nil || c.Window > 0 {
		op.Run(b, step)
	} else {
		step.StoreKeys(b)
		a.attendInParts(step, e)
	}
	joined := values.Reshape(c.Heads * c.ValueDim)
	if w.Gate != nil {
		op.Run(b, op.SigmoidGate{Dst: joined, Src: joined, Gate: gate})
	}
	b.MatMul(joined, backend.Product{Dst: residual, Weight: w.Output, Accumulate: true})
}

func (a *Attention) project(queries, keys, gate, x backend.Tensor) {
	b, w := a.backend, a.weights
	products := []backend.Product{{Dst: queries, Weight: w.Query}, {Dst: keys, Weight: w.LatentDown}, {Dst: gate, Weight: w.Gate}}
	if w.Gate == nil {
		products = products[:2]
	}
	if w.QueryDown == nil {
		b.MatMul(x, products...)
		return
	}
	compressed := b.Alloc(x.Rows, a.queryRank)
	defer b.Free(compressed)
	products[0] = backend.Product{Dst: compressed, Weight: w.QueryDown}
	b.MatMul(x, products...)
	b.RMSNorm(compressed, compressed, w.QueryNorm, a.config.Epsilon)
	b.MatMul(compressed, backend.Product{Dst: queries, Weight: w.Query})
}
