// Package madeup makes up weights at the sizes of published models, for benchmarks that need no download.
package madeup

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/mla"
	"github.com/eaglet/eaglet/rope"
)

// Sizes describe a model of Kimi's kind.
type Sizes struct {
	mla.Config
	Layers, Vocabulary, Hidden, QueryRank int
	// DenseWidth is that of the first layer's MLP. The others have a shared expert beside the routed ones.
	DenseWidth, ExpertWidth, Experts, Chosen int
	// States with any layers make the model one of Kimi-Linear's kind. Those layers come first.
	States backend.StateLayout
}

// K2 has the published sizes.
var K2 = Sizes{
	Config: mla.Config{Heads: 64, LatentRank: 512, PlainDim: 128, RotaryDim: 64, ValueDim: 128, Epsilon: 1e-6, Rope: rope.Config{Theta: 50000}},
	Layers: 61, Vocabulary: 163840, Hidden: 7168, QueryRank: 1536,
	DenseWidth: 18432, ExpertWidth: 2048, Experts: 384, Chosen: 8,
}

// LinearStates are those of the published Kimi-Linear.
var LinearStates = backend.StateLayout{Layers: 20, Heads: 32, KeyDim: 128, ValueDim: 128, Taps: 4}

// Linear has the published sizes.
var Linear = Sizes{
	Config: mla.Config{Heads: 32, LatentRank: 512, PlainDim: 128, RotaryDim: 64, ValueDim: 128},
	Layers: 27, Vocabulary: 163840, Hidden: 2304, DenseWidth: 9216, ExpertWidth: 1024, Experts: 256, Chosen: 8, States: LinearStates,
}

// WithLayers returns a model of so many layers, as large a share of which have states.
func (s Sizes) WithLayers(layers int) Sizes {
	s.States.Layers, s.Layers = (s.States.Layers*layers+s.Layers/2)/s.Layers, layers
	return s
}

// Routing returns Kimi's rule.
func (s Sizes) Routing() backend.Routing {
	return backend.Routing{Chosen: s.Chosen, Normalize: true, Scale: 2.827}
}

// QueryWidth is the outputs of q_b_proj.
func (s Sizes) QueryWidth() int { return s.Heads * (s.PlainDim + s.RotaryDim) }

// LatentWidth is the outputs of kv_a_proj_with_mqa, which the cache holds.
func (s Sizes) LatentWidth() int { return s.LatentRank + s.RotaryDim }

// ExpandedWidth is the outputs of kv_b_proj.
func (s Sizes) ExpandedWidth() int { return s.Heads * (s.PlainDim + s.ValueDim) }

// AttentionWidth is the inputs of o_proj.
func (s Sizes) AttentionWidth() int { return s.Heads * s.ValueDim }
