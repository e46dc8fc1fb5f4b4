package nn

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
)

// DeltaAttention describes linear attention by the delta rule, which [backend.Recurrent] defines.
type DeltaAttention struct {
	Query, Key, Value, Strength, Output string
	// The decay and the gate each go through a pair of matrices, with HeadDim values between them.
	DecayDown, DecayUp, GateDown, GateUp string
	// These are the tensors of [backend.DeltaWeights].
	QueryTaps, KeyTaps, ValueTaps, Rate, Bias, Norm string

	Hidden, Heads, HeadDim, Taps int
	Epsilon                      float32
}

type deltaAttention struct {
	backend                              backend.Backend
	query, key, value, strength, output  backend.Weight
	decayDown, decayUp, gateDown, gateUp backend.Weight
	weights                              backend.DeltaWeights
	state                                int
}

// DeltaAttention loads one.
func (m Module) DeltaAttention(c DeltaAttention) Mixer {
	w, whole := m.model, m.place.Block(c.Heads, 1)
	split, width := whole.ByOutputs(c.Heads), c.Heads*c.HeadDim
	state, err := w.Cache.AddState(m.layer, backend.StateLayout{Heads: whole.Own(c.Heads), KeyDim: c.HeadDim, ValueDim: c.HeadDim, Taps: c.Taps})
	w.Fail(err)
	m.cacheScales() // which a calibrated checkpoint may have here too
	// These are small, and an error in a decay adds up from token to token.
	unpacked := func(at placement.Place, name string, rows, cols int) backend.Weight {
		return w.Load(at, w.Linear(m.prefix+name, rows, cols), quant.None)
	}
	return &deltaAttention{
		backend: w.Backend, state: state,
		query:     m.matrix(split, c.Query, width, c.Hidden),
		key:       m.matrix(split, c.Key, width, c.Hidden),
		value:     m.matrix(split, c.Value, width, c.Hidden),
		strength:  unpacked(split, c.Strength, c.Heads, c.Hidden),
		decayDown: unpacked(whole, c.DecayDown, c.HeadDim, c.Hidden),
		decayUp:   unpacked(split, c.DecayUp, width, c.HeadDim),
		gateDown:  unpacked(whole, c.GateDown, c.HeadDim, c.Hidden),
		gateUp:    unpacked(split, c.GateUp, width, c.HeadDim),
		weights: backend.DeltaWeights{
			QueryTaps: m.vector(split, c.QueryTaps, width, 1, c.Taps),
			KeyTaps:   m.vector(split, c.KeyTaps, width, 1, c.Taps),
			ValueTaps: m.vector(split, c.ValueTaps, width, 1, c.Taps),
			Rate:      m.vector(split, c.Rate, 1, 1, c.Heads, 1),
			Bias:      m.vector(split, c.Bias, width),
			Norm:      m.vector(whole, c.Norm, c.HeadDim),
			Epsilon:   c.Epsilon,
		},
		output: m.matrix(whole.ByInputs(c.Heads), c.Output, c.Hidden, width),
	}
}

func (a *deltaAttention) Forward(p *Pass, residual, x backend.Tensor) {
	b := a.backend
	resultOf := func(w backend.Weight) backend.Product {
		outputs, _ := w.Shape()
		return backend.Product{Dst: b.Alloc(x.Rows, outputs), Weight: w}
	}
	query, key, value, strength := resultOf(a.query), resultOf(a.key), resultOf(a.value), resultOf(a.strength)
	narrowDecay, decay, narrowGate, gate := resultOf(a.decayDown), resultOf(a.decayUp), resultOf(a.gateDown), resultOf(a.gateUp)
	mixed := b.Alloc(x.Rows, value.Dst.Cols)
	defer b.Free(query.Dst, key.Dst, value.Dst, strength.Dst, narrowDecay.Dst, decay.Dst, narrowGate.Dst, gate.Dst, mixed)

	b.MatMul(x, query, key, value, strength, narrowDecay, narrowGate)
	b.MatMul(narrowDecay.Dst, decay)
	b.MatMul(narrowGate.Dst, gate)
	inputs := backend.DeltaInputs{Query: query.Dst, Key: key.Dst, Value: value.Dst, Decay: decay.Dst, Strength: strength.Dst, Gate: gate.Dst}
	b.(backend.Recurrent).Recur(p.plan.States, a.state, mixed, inputs, a.weights)
	b.MatMul(mixed, backend.Product{Dst: residual, Weight: a.output, Accumulate: true})
}
