package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/examples/internal/madeup"
	"github.com/eaglet/eaglet/quant"
)

// A family is one card's share of a layer of a model. What it lacks is zero.
type family struct {
	name   string
	hidden int

	experts, chosen, width, latent int
	format                         quant.Format
	activation                     op.Activation
	biased, shared                 bool

	// The cache has no layers or pages yet.
	cache backend.CacheLayout
	heads int
	sinks bool

	states    backend.StateLayout
	variant   backend.DeltaVariant
	residuals int
}

var realFamilies = []family{{
	name: "Kimi K3, TP 8", hidden: 7168,
	experts: 896, chosen: 16, width: 384, latent: 3584, format: quant.MXFP4, activation: op.Activation{GateCap: 4, UpCap: 25},
	cache: backend.CacheLayout{Heads: 1, KeyDim: 576, ValueDim: 512, Latent: true}, heads: 12,
	states: backend.StateLayout{Layers: 69, Heads: 12, KeyDim: 128, ValueDim: 128, Taps: 4}, variant: backend.DeltaVariant{LogDecayFloor: -5}, residuals: 9,
}, {
	name: "Qwen3.5-122B, TP 2", hidden: 3072,
	experts: 256, chosen: 8, width: 512, format: quant.BF16, shared: true,
	cache: backend.CacheLayout{Heads: 1, KeyDim: 256, ValueDim: 256}, heads: 16,
	states:  backend.StateLayout{Layers: 36, Heads: 32, KeyDim: 128, ValueDim: 128, Taps: 4},
	variant: backend.DeltaVariant{HeadsPerKey: 4, HeadDecay: true, SiLUGate: true},
}, {
	name: "gpt-oss-20b", hidden: 2880,
	experts: 32, chosen: 4, width: 2880, format: quant.MXFP4, activation: op.Activation{Limit: 7, Alpha: 1.702, UpOffset: 1}, biased: true,
	cache: backend.CacheLayout{Heads: 8, KeyDim: 64, ValueDim: 64}, heads: 64, sinks: true,
}}

func shrunkenFamilies() []family {
	all := slices.Clone(realFamilies)
	for i := range all {
		f := &all[i]
		f.hidden, f.experts, f.chosen, f.width, f.latent = 64, 6, 2, 32, min(f.latent, 32)
		f.cache.Heads, f.cache.KeyDim, f.cache.ValueDim, f.heads = 1, 8, 8, 2
		if f.states.Layers > 0 {
			f.states = shrunkenLinear.States
		}
	}
	return all
}

// A familyTimer returns the seconds of one operation for so many tokens, and the bytes that it moves, or 0 for both if the family lacks it.
type familyTimer func(ctx context.Context, m *madeup.Maker, f family, tokens int) (seconds float64, bytes int, err error)

func (r *report) timeFamilies(ctx context.Context) error {
	r.printf("One card's share of a layer. Attention is over %d tokens, and the experts' bytes are those expected of even routing.\n", r.longContext)
	r.printf("model\toperation\ttokens\tµs\tbound\t" + bandwidthHeadings + "\n")
	operations := []struct {
		name string
		time familyTimer
	}{{"experts", r.timeMixture}, {"attention", r.timeHeads}, {"recurrence", r.timeVariant}, {"residuals", r.timeResiduals}}
	return r.card.use(func(b backend.Backend) error {
		for _, f := range r.families {
			for _, o := range operations {
				for _, tokens := range []int{1, 4} {
					m := r.maker(b)
					seconds, bytes, err := o.time(ctx, m, f, tokens)
					switch m.Release(); {
					case errors.As(err, new(*backend.MemoryError)):
						r.printf("%s\t%s\t%d\tdoes not fit\n", f.name, o.name, tokens)
					case err != nil:
						return err
					case bytes > 0:
						r.printf("%s\t%s\t%d\t%.1f\t%s\t%s\n", f.name, o.name, tokens, 1e6*seconds, r.bound(bytes), r.bandwidth(bytes, seconds, noGoal))
					}
				}
			}
		}
		return nil
	})
}

// timeMixture has other tokens in each call, so that no expert stays in the card's cache.
func (r *report) timeMixture(ctx context.Context, m *madeup.Maker, f family, tokens int) (float64, int, error) {
	m.Sizes.Hidden, m.Sizes.ExpertWidth = cmp.Or(f.latent, f.hidden), f.width
	o := op.Mixture{
		Dst: m.Tensor(tokens, m.Sizes.Hidden), Experts: m.Hold(m.NewExperts(m.Experts(f.format, f.experts))),
		Routing: backend.Routing{Chosen: f.chosen, Softmax: true, Normalize: true, Scale: 1}, Activation: f.activation,
	}
	unvisited := float64(m.Bytes) * math.Pow(1-float64(f.chosen)/float64(f.experts), float64(tokens))
	o.Router = m.Matrix(quant.BF16, f.experts, f.hidden)
	if f.latent > 0 {
		o.Latent = m.Matrix(quant.BF16, f.latent, f.hidden)
	}
	if f.shared {
		o.Shared, o.SharedGate = m.Experts(quant.BF16, 1)[0], m.Matrix(quant.BF16, 1, f.hidden)
	}
	if f.biased {
		inner := m.Matrix(quant.BF16, f.experts, f.width)
		o.LogitBias, o.Biases = m.Vector(f.experts, 0), op.ExpertBiases{Gate: inner, Up: inner, Down: m.Matrix(quant.BF16, f.experts, f.hidden)}
	}
	x := m.Gaussian(r.calls*tokens, f.hidden)
	seconds, err := r.secondsEach(ctx, m, r.calls, func(turn int) {
		o.X = x.Slice(turn*tokens, (turn+1)*tokens)
		op.Run(m.Backend, o)
	})
	return seconds, m.Bytes - int(unvisited), err
}

func (r *report) timeHeads(ctx context.Context, m *madeup.Maker, f family, tokens int) (float64, int, error) {
	l := f.cache
	l.Layers, l.Pages, l.Format = 1, r.longContext/backend.PageSize, cacheType
	bytes := r.longContext * l.TokenBytes()
	l.Layers = (r.rotationBytes + bytes - 1) / bytes
	o := op.Attention{
		At: m.At(m.FilledCache(l), r.longContext-tokens, tokens), Sinks: m.Vector(f.heads, 1),
		Dst: m.Tensor(tokens*f.heads, l.ValueDim), Queries: m.Gaussian(tokens*f.heads, l.KeyDim), Scale: float32(1 / math.Sqrt(float64(l.KeyDim))),
	}
	defer o.At.Plan.Release()
	seconds, err := r.secondsEach(ctx, m, l.Layers, func(layer int) {
		if o.At.Layer = layer; f.sinks {
			op.Run(m.Backend, o)
		} else {
			m.Attend(o.At, o.Dst, o.Queries, o.Scale)
		}
	})
	return seconds, bytes, err
}

// timeVariant replays as many tokens as it drafts.
func (r *report) timeVariant(ctx context.Context, m *madeup.Maker, f family, tokens int) (float64, int, error) {
	if f.states.Layers == 0 {
		return 0, 0, nil
	}
	if err := backend.CheckDeltaVariants(m.Backend); err != nil {
		return 0, 0, err
	}
	p := kdaPass{replayed: tokens - 1, sure: 1, drafted: tokens - 1}
	seconds, err := r.timeKDAPass(ctx, r.maker(m.Backend), m.Backend.(backend.Recurrent), f.states, f.variant, p)
	return seconds, p.layerBytes(f.states, f.variant), err
}

// timeResiduals leaves its terms in the card's cache, as a model does.
func (r *report) timeResiduals(ctx context.Context, m *madeup.Maker, f family, tokens int) (float64, int, error) {
	if f.residuals == 0 {
		return 0, 0, nil
	}
	weight := m.Vector(f.hidden, 0.1)
	o := op.MixResiduals{Dst: m.Tensor(tokens, f.hidden), Src: m.Gaussian(tokens, f.residuals*f.hidden), Query: weight, KeyNorm: weight, Norm: weight, Epsilon: 1e-5}
	seconds, err := r.secondsEach(ctx, m, 1, func(int) { op.Run(m.Backend, o) })
	return seconds, 4 * tokens * (f.residuals + 1) * f.hidden, err
}
