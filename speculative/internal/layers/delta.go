package layers

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative/internal/kda"
)

// DeltaKind names Kimi Delta Attention in layer_types.
const DeltaKind = "linear_attention"

// Delta says which layers have Kimi Delta Attention, and shapes them. The zero value has none.
type Delta struct {
	// Layers count from 0, and ascend.
	Layers           []int
	Heads, Dim, Taps int
}

func (s *Stack) deltaScope() checkpoint.Scope { return s.weights.Block(s.config.Delta.Heads, 1) }

func (s *Stack) newStates() {
	d := s.config.Delta
	layout := backend.StateLayout{Layers: len(d.Layers), Heads: s.deltaScope().Own(d.Heads), KeyDim: d.Dim, ValueDim: d.Dim, Taps: d.Taps}
	b, states := s.weights.NewStates(layout, d.Layers)
	s.States, s.StateBytes, s.RecordBytes = kda.NewPool(b, states), layout.StateBytes(), layout.RecordBytes()
}

func (s *Stack) deltaAttention(prefix string, inputs int) attention {
	d, whole := s.config.Delta, s.deltaScope()
	w, width := whole.ByOutputs(d.Heads), d.Heads*d.Dim
	// These are small, and an error in a decay adds up from token to token.
	unpacked := func(w checkpoint.Scope, module string, rows, cols int) backend.Weight {
		return w.Load(w.Linear(prefix+module, rows, cols), quant.None)
	}
	return deltaAttention{&kda.Attention{
		Backend:   w.Backend,
		Query:     w.Matrix(prefix+"q_proj", width, inputs),
		Key:       w.Matrix(prefix+"k_proj", width, inputs),
		Value:     w.Matrix(prefix+"v_proj", width, inputs),
		Strength:  unpacked(w, "b_proj", d.Heads, inputs),
		DecayDown: unpacked(whole, "f_a_proj", d.Dim, inputs),
		DecayUp:   unpacked(w, "f_b_proj", width, d.Dim),
		GateDown:  unpacked(whole, "g_a_proj", d.Dim, inputs),
		GateUp:    unpacked(w, "g_b_proj", width, d.Dim),
		DeltaWeights: backend.DeltaWeights{
			QueryTaps: w.Vector(prefix+"q_conv1d.weight", width, 1, d.Taps),
			KeyTaps:   w.Vector(prefix+"k_conv1d.weight", width, 1, d.Taps),
			ValueTaps: w.Vector(prefix+"v_conv1d.weight", width, 1, d.Taps),
			Rate:      w.Vector(prefix+"A_log", 1, 1, d.Heads, 1),
			Bias:      w.Vector(prefix+"dt_bias", width),
			Norm:      whole.Vector(prefix+"o_norm.weight", d.Dim),
			Epsilon:   s.config.Epsilon,
		},
		Output: whole.ByInputs(d.Heads).Matrix(prefix+"o_proj", int(s.config.HiddenSize), width),
	}}
}

type deltaAttention struct{ block *kda.Attention }

func (a deltaAttention) attend(residual, x backend.Tensor, site Site) {
	a.block.Forward(residual, x, site.states, site.Layer)
}
