package layers

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/checkpoint"
	"github.com/eaglet/eaglet/internal/paging"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/rope"
)

// A Stack loads the layers of one model, and holds the rotary table and the cache that they share.
type Stack struct {
	Pages *paging.Pool
	// TokenBytes is the cache that one token takes.
	TokenBytes int

	config    Config
	weights   *checkpoint.Weights
	rotary    backend.Rotary
	cacheType quant.Format
}

// NewStack makes the shared parts, which close with w. The cache is F16 by default. Faults go to w.
func NewStack(w *checkpoint.Weights, c Config, cacheType quant.Format) *Stack {
	format, pages := cmp.Or(cacheType, quant.F16), paging.MostPages
	layout := backend.CacheLayout{
		Pages: pages, Layers: int(c.Layers), Format: format,
		Heads: int(c.KeyValueHeads), KeyDim: int(c.HeadDim), ValueDim: int(c.HeadDim),
	}
	table, err := c.Rope.Table(int(c.HeadDim), rope.Halves)
	if c.Latent {
		layout = c.mla().CacheLayout(int(c.Layers), pages, format)
		table, err = c.mla().RotaryTable()
	}
	w.Fail(err)
	return &Stack{
		config: c, weights: w, cacheType: format, TokenBytes: layout.TokenBytes(),
		rotary: w.Hold(w.Backend.NewRotary(table)),
		Pages:  paging.NewPool(w.Backend, w.Hold(w.Backend.NewCache(layout))),
	}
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
	feedForward                  feedForward
}

// Layer loads the tensors under prefix. Its attention takes rows of inputs values.
// Without a mixture it is dense.
func (s *Stack) Layer(prefix string, inputs int, mixture *Mixture) *Layer {
	hidden := int(s.config.HiddenSize)
	l := &Layer{InputNorm: s.Norm(prefix+"input_layernorm", hidden)}
	if s.config.Latent {
		l.attention = s.latentAttention(prefix+"self_attn.", inputs)
	} else {
		l.attention = s.groupedAttention(prefix+"self_attn.", inputs)
	}
	l.keyScale, l.valueScale = s.cacheScales(prefix + "self_attn.")
	l.PostAttentionNorm = s.Norm(prefix+"post_attention_layernorm", hidden)
	if mixture != nil {
		l.feedForward = s.mixture(prefix+"mlp.", *mixture)
	} else {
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
	at.KeyScale, at.ValueScale = l.keyScale, l.valueScale
	l.attention.attend(residual, x, at)
}

// FeedForward runs the second half, which treats each row alone.
func (l *Layer) FeedForward(b backend.Backend, residual backend.Tensor) {
	x := b.Alloc(residual.Rows, residual.Cols)
	defer b.Free(x)
	l.PostAttentionNorm.Apply(b, x, residual)
	l.feedForward.Forward(residual, x)
}
