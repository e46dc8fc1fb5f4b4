package layers

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/rope"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/kda"
	"github.com/eaglet/eaglet/speculative/internal/paging"
)

// A Stack loads the layers of one model, and holds the rotary table and the cache that they share.
type Stack struct {
	Pages *paging.Pool
	// TokenBytes is the cache that one token takes, in all layers and with one device's heads.
	TokenBytes int
	// States is nil without recurrent layers. StateBytes and RecordBytes are counted as TokenBytes is.
	States                  *kda.Pool
	StateBytes, RecordBytes int

	config Config
	// weights is the scope of one layer, or of what follows them.
	weights   checkpoint.Scope
	rotary    backend.Rotary
	cacheType quant.Format
}

// NewStack makes the shared parts, which close with w. The cache is F16 by default. Faults go to w.
func NewStack(w *checkpoint.Weights, c Config, cacheType quant.Format) *Stack {
	s := &Stack{config: c, weights: w.AtEnd(), cacheType: cmp.Or(cacheType, quant.F16)}
	w.PlaceLayers(int(c.Layers))
	layout := backend.CacheLayout{
		Pages: paging.MostPages, Layers: int(c.Layers) - len(c.Delta.Layers), Format: s.cacheType,
		Heads: s.attentionScope().Own(int(c.KeyValueHeads)), KeyDim: int(c.HeadDim), ValueDim: int(c.HeadDim),
	}
	if c.Latent {
		layout = c.mla().CacheLayout(layout.Layers, layout.Pages, layout.Format)
	}
	if !c.Unrotated {
		table, err := c.rotaryTable()
		w.Fail(err)
		s.rotary = w.Hold(w.Backend.NewRotary(table))
	}
	s.TokenBytes, s.Pages = layout.TokenBytes(), paging.NewPool(w.Backend, w.NewCache(layout, c.Delta.Layers))
	if len(c.Delta.Layers) > 0 {
		s.newStates()
	}
	return s
}

func (c Config) rotaryTable() (backend.RotaryTable, error) {
	if c.Latent {
		return c.mla().RotaryTable()
	}
	return c.Rope.Table(int(c.HeadDim), rope.Halves)
}

// An attention stores the rows of x, and adds their attention to residual.
type attention interface {
	attend(residual, x backend.Tensor, at Site)
}

// A feedForward adds its output for the rows of x to residual.
type feedForward interface {
	Forward(residual, x backend.Tensor)
}

// A Layer is attention and then an MLP or a mixture, each reading a norm of the residual stream and adding to it.
type Layer struct {
	InputNorm, PostAttentionNorm Norm
	attention                    attention
	keyScale, valueScale         float32
	// index counts among the layers that share its cache, or its states.
	index       int
	feedForward feedForward
}

// Layer loads one from the tensors under prefix. Its attention takes rows of inputs values.
// Without a mixture it is dense.
func (s *Stack) Layer(index int, prefix string, inputs int, mixture *Mixture) *Layer {
	s = new(*s)
	s.weights = s.weights.InLayer(index)
	hidden := int(s.config.HiddenSize)
	l := &Layer{InputNorm: s.Norm(prefix+"input_layernorm", hidden)}
	switch deltas, isDelta := slices.BinarySearch(s.config.Delta.Layers, index); {
	case isDelta:
		l.attention, l.index = s.deltaAttention(prefix+"self_attn.", inputs), deltas
	case s.config.Latent:
		l.attention, l.index = s.latentAttention(prefix+"self_attn.", inputs), index-deltas
	default:
		l.attention, l.index = s.groupedAttention(prefix+"self_attn.", inputs), index-deltas
	}
	l.keyScale, l.valueScale = s.cacheScales(prefix + "self_attn.")
	l.PostAttentionNorm = s.Norm(prefix+"post_attention_layernorm", hidden)
	switch {
	case mixture != nil:
		l.feedForward = s.mixture(prefix, *mixture)
	case s.weights.HasLinear(prefix + "block_sparse_moe.up_proj"): // as transformers saves Kimi-Linear
		l.feedForward = s.mlp(prefix + "block_sparse_moe.")
	default:
		l.feedForward = s.mlp(prefix + "mlp.")
	}
	return l
}

// Attend runs the first half of the layer.
func (l *Layer) Attend(b backend.Backend, residual backend.Tensor, at Site) {
	x := b.Alloc(residual.Rows, residual.Cols)
	defer b.Free(x)
	l.InputNorm.Apply(b, x, residual)
	l.AttendTo(residual, x, at)
}

// AttendTo is Attend for an input that the caller has made.
func (l *Layer) AttendTo(residual, x backend.Tensor, at Site) {
	at.Layer, at.KeyScale, at.ValueScale = l.index, l.keyScale, l.valueScale
	l.attention.attend(residual, x, at)
}

// FeedForward runs the second half, which treats each row alone.
func (l *Layer) FeedForward(b backend.Backend, residual backend.Tensor) {
	x := b.Alloc(residual.Rows, residual.Cols)
	defer b.Free(x)
	l.PostAttentionNorm.Apply(b, x, residual)
	l.feedForward.Forward(residual, x)
}
