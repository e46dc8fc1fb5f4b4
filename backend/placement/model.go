package placement

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
)

// ModelOptions describes a model that is to be placed.
type ModelOptions struct {
	Layers int
	// Draft keeps all the layers on the last stage, and lets a block stay whole if the ranks cannot share it out.
	Draft bool
	// Quantize is the format that its matrices are packed to at load.
	Quantize quant.Format
	// RoundsActivations says that activations are rounded by the checkpoint's own rule. Reordered says that its
	// quantization groups are not in order.
	RoundsActivations, Reordered bool
}

// A Model puts one model's weights and caches on the ranks of a backend. A backend that is no
// [Group] counts as one rank, so the code that uses a Model need not tell the two apart.
type Model struct {
	backend backend.Backend
	group   Group // nil on one device
	layout  Layout
	stages  []int // the number of layers on each
	draft   bool
	exact   bool
}

// NewModel shares the layers out among the stages.
func NewModel(b backend.Backend, opts ModelOptions) (m *Model, err error) {
	m = &Model{backend: b, group: GroupOf(b), layout: LayoutOf(b), draft: opts.Draft}
	// Rounding would turn the last bit of a sum into a whole step. That is no matter in a draft,
	// and a card does not round for integer weights.
	rounds := opts.RoundsActivations || !OnCards(b) && (opts.Quantize == quant.Int8 || opts.Quantize == quant.Int4)
	if m.exact = rounds && !opts.Draft || opts.Reordered; opts.Draft {
		m.stages = append(make([]int, m.layout.Pipeline-1), opts.Layers)
		return m, nil
	}
	m.stages, err = m.layout.Stages(opts.Layers)
	return m, err
}

// Backend returns the backend that the model is on.
func (m *Model) Backend() backend.Backend { return m.backend }

// Attach is [Group.Attach], and returns nil on one device.
func (m *Model) Attach(path string, checkpoint *safetensors.Checkpoint) (backend.Resource, error) {
	if m.group == nil {
		return nil, nil
	}
	return m.group.Attach(path, checkpoint)
}

// Dry reports whether the model is only being counted. Its tensors' data must not be read then, and may be absent.
func (m *Model) Dry() bool { return m.group != nil && m.group.Dry() }

// Grouped reports whether the weights go to a [Group], whose ranks read and evict them for themselves.
func (m *Model) Grouped() bool { return m.group != nil }

// NeedsExperts reports whether the model must have experts, as a target must under expert parallelism.
func (m *Model) NeedsExperts() bool { return m.layout.Expert > 1 && !m.draft }

// Pieces is [Group.Pieces].
func (m *Model) Pieces(tokens int) int {
	if m.group == nil || m.draft {
		return 1
	}
	return m.group.Pieces(tokens)
}

// NewCache makes a cache for the given layers of the model.
func (m *Model) NewCache(layout backend.CacheLayout, layers []int) (backend.Cache, error) {
	if m.group == nil {
		return m.backend.NewCache(layout)
	}
	return m.group.NewStagedCache(layout, m.byStage(layers))
}

// NewStates makes recurrent states for those layers. The backend must be a [backend.Recurrent].
func (m *Model) NewStates(layout backend.StateLayout, layers []int) (backend.States, error) {
	if m.group == nil {
		return m.backend.(backend.Recurrent).NewStates(layout)
	}
	return m.group.NewStagedStates(layout, m.byStage(layers))
}

// byStage counts, for each stage, those of the layers that it has.
func (m *Model) byStage(layers []int) []int {
	counts := make([]int, m.layout.Pipeline)
	for _, layer := range layers {
		counts[m.InLayer(layer).share.Stage]++
	}
	return counts
}

// InLayer returns the place of a layer, and of the embedding before layer 0.
func (m *Model) InLayer(layer int) Place {
	p := Place{model: m, share: Share{Exact: m.exact}}
	for _, count := range m.stages {
		if layer -= count; layer >= 0 {
			p.share.Stage++
		}
	}
	return p
}

// AtEnd returns the place of what follows the layers.
func (m *Model) AtEnd() Place {
	return Place{model: m, share: Share{Stage: m.layout.Pipeline - 1, Exact: m.exact}}
}

// Load puts a matrix in its place. The name is for errors.
func (p Place) Load(name string, matrix quant.Matrix, opts backend.LoadOptions) (backend.Weight, error) {
	if p.share.Name = name; p.model.group != nil {
		return p.model.group.LoadShare(matrix, opts, p.share)
	}
	weight, err := p.model.backend.Load(matrix, opts)
	if err != nil {
		return nil, fault.In(err, "tensor %s", name)
	}
	return weight, nil
}
