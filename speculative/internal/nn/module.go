// Package nn has the layers that models are written in. Each takes its sizes, parameters and tensor
// names from the model, and decides for itself how it is packed, split among ranks and cached.
package nn

import (
	"context"
	"strconv"
	"strings"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/internal/cache"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

// A Model is the weights and the cache of one model on a backend.
type Model struct {
	*checkpoint.Weights
	Cache *cache.Cache
	// TokensPerVisit is how many tokens it takes, on average, for each routed expert to be chosen once. It is 0
	// until a mixture has been loaded.
	TokensPerVisit int
	rotaries       []rotary
}

// Open maps the checkpoint in dir. The model's layers are then loaded from [Model.Root], and [Model.Finish] ends that.
func Open(ctx context.Context, dir string, opts checkpoint.Options, cacheType quant.Format) (*Model, error) {
	if cacheType == quant.F32 && opts.Arithmetic == backend.ArithmeticAuto { // an F32 cache is used to compare with float32 references
		opts.Arithmetic = backend.ArithmeticF32
	}
	w, err := checkpoint.Open(ctx, dir, opts)
	if err != nil {
		return nil, err
	}
	return &Model{Weights: w, Cache: cache.New(w.Placement, cacheType, opts.Arithmetic)}, nil
}

// Part returns an empty model over the same files; see [checkpoint.Weights.Part].
func (m *Model) Part(ctx context.Context) *Model {
	w := m.Weights.Part(ctx)
	return &Model{Weights: w, Cache: cache.New(w.Placement, m.Cache.Format, m.Arithmetic)}
}

// Finish builds the cache, and returns the first fault of loading; see [checkpoint.Weights.Finish].
func (m *Model) Finish(ignorable func(name string) bool) error {
	if !m.Failed() {
		m.Cache.Build(m.Hold)
	}
	// Older checkpoints store the rotary frequencies, which transformers recomputes too.
	return m.Weights.Finish(func(name string) bool { return ignorable(name) || strings.HasSuffix(name, "rotary_emb.inv_freq") })
}

// A Module is a part of the checkpoint, such as "model.layers.3.self_attn", from which layers are
// loaded by names within it. Faults are kept for [Model.Finish], so model code checks none.
type Module struct {
	model        *Model
	prefix       string
	layer        int
	place        placement.Place
	unrounded    bool // its matrices take float32 activations under any arithmetic
	asStored     bool // they are never packed
	zeroCentered bool // its norms multiply by 1 + weight
}

// Root returns the whole checkpoint.
func (m *Model) Root() Module { return Module{model: m, place: m.Placement.AtEnd()} }

// Sub returns the module of that name.
func (m Module) Sub(name string) Module {
	m.prefix += name + "."
	return m
}

// AsLayer marks the module as the model's layer of that index.
func (m Module) AsLayer(index int) Module {
	m.layer, m.place = index, m.model.Placement.InLayer(index)
	return m
}

// AsStored keeps the module's matrices from being packed at load, or rearranged later. Neither helps a matrix that
// always multiplies many rows.
func (m Module) AsStored() Module {
	m.asStored = true
	return m
}

// Layers loads the first count entries of a list, as the model's layers, until there is a fault.
func Layers[L any](list Module, count int, load func(m Module, index int) L) (layers []L) {
	for i := 0; i < count && !list.model.Failed(); i++ {
		layers = append(layers, load(list.Sub(strconv.Itoa(i)).AsLayer(i), i))
	}
	return layers
}

// Name returns a tensor's full name.
func (m Module) Name(tensor string) string { return m.prefix + tensor }

// Has reports whether the module holds a linear module or a norm of that name, in any format.
func (m Module) Has(name string) bool { return m.model.HasLinear(m.prefix + name) }

// Model returns the model that is being loaded, for tensors that belong to no layer.
func (m Module) Model() *Model { return m.model }

// matrix loads a linear module, packed if that was asked for.
func (m Module) matrix(at placement.Place, name string, rows, cols int) backend.Weight {
	return m.loadMatrix(at, m.model.Linear(m.prefix+name, rows, cols))
}

func (m Module) loadMatrix(at placement.Place, l checkpoint.Linear) backend.Weight {
	load := m.model.Load
	if m.unrounded {
		load = m.model.LoadUnrounded
	}
	if m.asStored {
		return load(at, l.Unmoved(), quant.None)
	}
	return load(at, l, m.model.Quantize)
}

// exact loads a linear module as it is stored, and leaves its activations alone.
func (m Module) exact(at placement.Place, name string, rows, cols int) backend.Weight {
	return m.model.LoadExact(at, m.model.Linear(m.prefix+name, rows, cols))
}

func (m Module) vector(at placement.Place, name string, shape ...int) backend.Weight {
	return m.model.LoadVector(at, m.prefix+name, shape...)
}
