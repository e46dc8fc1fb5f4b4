package checkpoint

import (
	"errors"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
)

// A Scope loads weights that have one place in the model and one way of being split.
// Neither matters on a backend of one device.
type Scope struct {
	*Weights
	share placement.Share
	// undivided is set in a block that every rank computes whole.
	undivided bool
}

// PlaceLayers settles the stages of so many layers. It must come before all else that concerns layers.
func (w *Weights) PlaceLayers(count int) {
	var err error
	if w.Draft || w.group == nil {
		w.stageLayers = append(make([]int, w.layout.Pipeline-1), count)
	} else if w.stageLayers, err = w.layout.Stages(count); err != nil {
		w.Fail(err)
	}
}

// byStage counts, for each stage, those of the layers that it has.
func (w *Weights) byStage(layers []int) []int {
	counts := make([]int, w.layout.Pipeline)
	for _, layer := range layers {
		counts[w.InLayer(layer).share.Stage]++
	}
	return counts
}

// NewCache makes the cache of all the layers but those that have states. It closes with w.
func (w *Weights) NewCache(layout backend.CacheLayout, stateLayers []int) backend.Cache {
	if w.group == nil {
		return w.Hold(w.Backend.NewCache(layout))
	}
	counts := w.byStage(stateLayers)
	for stage, all := range w.stageLayers {
		counts[stage] = all - counts[stage]
	}
	return w.Hold(w.group.NewStagedCache(layout, counts))
}

// NewStates makes the recurrent states of those layers. They close with w.
func (w *Weights) NewStates(layout backend.StateLayout, layers []int) (backend.Recurrent, backend.States) {
	switch b, ok := w.Backend.(backend.Recurrent); {
	case !ok:
		w.Fail(fmt.Errorf("%w: recurrent attention on %s, which is no backend.Recurrent", errors.ErrUnsupported, w.Backend.Name()))
		return nil, nil
	case w.group == nil:
		return b, w.Hold(b.NewStates(layout))
	default:
		return b, w.Hold(w.group.NewStagedStates(layout, w.byStage(layers)))
	}
}

// InLayer returns the scope of a layer, and of the embedding before layer 0.
func (w *Weights) InLayer(layer int) Scope {
	s := w.inStage(0)
	for _, count := range w.stageLayers {
		if layer -= count; layer >= 0 {
			s.share.Stage++
		}
	}
	return s
}

// AtEnd returns the scope of what follows the layers.
func (w *Weights) AtEnd() Scope { return w.inStage(w.layout.Pipeline - 1) }

func (w *Weights) inStage(stage int) Scope {
	// Rounding would turn the last bit of a sum into a whole step. That is no matter in a draft,
	// and a card does not round for integer weights.
	rounds := !w.Draft && (w.RoundActivations || !w.onCards && (w.Quantize == quant.Int8 || w.Quantize == quant.Int4))
	return Scope{Weights: w, share: placement.Share{Stage: stage, Exact: rounds || w.scheme.Reordered()}}
}

// Beside reports whether two scopes have their weights on the same devices.
func (s Scope) Beside(other Scope) bool { return s.share.Stage == other.share.Stage }

// Block returns the scope of a block that is split by so many heads or channels, which
// have so many key heads. A draft's stays whole if those do not divide: that costs only speed.
func (s Scope) Block(heads, keyHeads int) Scope {
	ranks := s.layout.Tensor
	s.undivided = s.Draft && (heads%ranks != 0 || keyHeads%ranks != 0 && ranks%keyHeads != 0)
	if s.Draft && s.share.Experts > 0 && heads%(ranks*quant.Int8Group) != 0 {
		s.share.Exact = true // so that packing, which is a draft's default, cuts no group
	}
	return s
}

// Own returns how many of the block's heads or channels one device has.
func (s Scope) Own(count int) int {
	if s.undivided {
		return count
	}
	return max(count/s.layout.Tensor, 1)
}

func (s Scope) split(how placement.Split, heads int) Scope {
	if !s.undivided {
		s.share.Split, s.share.Heads = how, heads
	}
	return s
}

// ByOutputs splits a matrix by whole heads, or with 0 heads by channels.
func (s Scope) ByOutputs(heads int) Scope { return s.split(placement.Outputs, heads) }

// ByKeys is ByOutputs for key heads, which several devices may share.
func (s Scope) ByKeys(heads int) Scope {
	s.share.Shared = true
	return s.ByOutputs(heads)
}

// ByInputs splits the matrix that ends a block, whose results are then summed.
func (s Scope) ByInputs(heads int) Scope { return s.split(placement.Inputs, heads) }

// AsTable splits a matrix whose results are needed whole.
func (s Scope) AsTable() Scope { return s.split(placement.Table, 0) }

// InExpert returns the scope of one among so many routed experts.
func (s Scope) InExpert(expert, experts int) Scope {
	s.share.Expert, s.share.Experts = expert, experts
	return s
}

// Matrix loads a module to multiply by, packed if that was asked for.
func (s Scope) Matrix(module string, rows, cols int) backend.Weight {
	return s.Load(s.Linear(module, rows, cols), s.Quantize)
}

// Vector loads a float tensor as one row, which is split if outputs are. Its shape may have other dimensions of 1.
func (s Scope) Vector(name string, shape ...int) backend.Weight {
	if s.share.Split == placement.Outputs {
		s.share.Split = placement.Entries
	} else {
		s.share = placement.Share{Stage: s.share.Stage}
	}
	if stored := s.Shape(name); len(shape) > 1 && slices.Equal(squeezed(stored), squeezed(shape)) {
		shape = stored
	}
	t, values := s.Tensor(name, shape...), 1
	for _, size := range t.Shape {
		values *= size
	}
	t.Shape = []int{values}
	m, err := quant.FromTensor(t)
	s.Fail(err)
	return s.LoadExact(Linear{Name: name, Matrix: m})
}

func squeezed(shape []int) []int {
	return slices.DeleteFunc(slices.Clone(shape), func(size int) bool { return size == 1 })
}

// Load puts a module on the backend to multiply by, packed to the given format unless it is packed already.
func (s Scope) Load(l Linear, quantize quant.Format) backend.Weight {
	return s.load(l, backend.LoadOptions{Quantize: quantize, Activations: l.Activations})
}

// LoadExact puts a module on the backend as it is stored, and leaves its activations alone.
func (s Scope) LoadExact(l Linear) backend.Weight { return s.load(l, backend.LoadOptions{}) }

// Exact loads a float tensor, a matrix or a vector, as it is stored.
func (s Scope) Exact(name string, shape ...int) backend.Weight {
	m, err := quant.FromTensor(s.Tensor(name, shape...))
	s.Fail(err)
	return s.LoadExact(Linear{Name: name, Matrix: m})
}

func (s Scope) load(l Linear, opts backend.LoadOptions) (weight backend.Weight) {
	if s.Fail(s.loading.Err()); s.Failed() {
		return nil
	}
	var err error
	if s.group != nil { // whose ranks evict for themselves, after the matrix has counted as passed
		s.share.Name, opts.Consumed = l.Name, func([]byte) { s.progress.copy(0) }
		weight, err = s.group.LoadShare(l.Matrix, opts, s.share)
	} else {
		opts.Consumed = s.consume
		if weight, err = s.Backend.Load(l.Matrix, opts); err != nil {
			err = fmt.Errorf("loading tensor %s: %w", l.Name, err)
		}
	}
	s.Hold(weight, err)
	s.progress.pass(l.Matrix)
	return weight
}

// Pieces returns how many a pass of so many tokens should be queued in; see [placement.Group.Pieces].
func (w *Weights) Pieces(tokens int) int {
	if w.group == nil || w.Draft {
		return 1
	}
	return w.group.Pieces(tokens)
}

// SplitsExperts reports whether the backend was told to give each device whole experts.
func (w *Weights) SplitsExperts() bool { return w.layout.Expert > 1 }

// HeadersOnly reports whether the tensors' data must not be read. It may be absent.
func (w *Weights) HeadersOnly() bool { return w.group != nil && w.group.Dry() }

func (w *Weights) joinGroup(dir string) (err error) {
	w.layout = placement.LayoutOf(w.Backend)
	if w.group = placement.GroupOf(w.Backend); w.group != nil {
		w.onCards = w.group.Usage()[0].Bounded
		w.attachment, err = w.group.Attach(dir, w.files)
	}
	return err
}
