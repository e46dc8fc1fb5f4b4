package nn

import (
	"cmp"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/quant"
)

// DeltaAttention describes linear attention by the delta rule, which [backend.Recurrent] defines.
type DeltaAttention struct {
	Query, Key, Value, Strength, Output string
	// The decay and the gate are each computed by a pair of matrices, with HeadDim values between them. If the first
	// of a pair is not named, the second reads x directly.
	DecayDown, DecayUp, GateDown, GateUp string
	// These are the tensors of [backend.DeltaWeights].
	QueryTaps, KeyTaps, ValueTaps, Rate, Bias, Norm string
	// Fused, if set, is one matrix that replaces Query, Key and Value. FusedTaps then replaces their three
	// convolutions.
	Fused, FusedTaps string
	// StoredRates, if set, is the length of Rate, which is padded with zeros.
	StoredRates int

	Hidden, Heads, HeadDim, Taps int
	// KeyHeads and KeyDim are those of queries and keys. The defaults are Heads and HeadDim.
	KeyHeads, KeyDim int
	Epsilon          float32
	// These are as in [backend.DeltaVariant].
	HeadDecay, SiLUGate bool
	LogDecayFloor       float32
}

type deltaAttention struct {
	backend                             backend.Backend
	query, key, value, strength, output backend.Weight
	decay, gate                         factored
	weights                             backend.DeltaWeights
	state                               int
}

// A factored matrix is applied as first and then second. If second is nil, first is the whole matrix.
type factored struct{ first, second backend.Weight }

// DeltaAttention loads a layer of delta-rule attention.
func (m Module) DeltaAttention(c DeltaAttention) Mixer {
	c.KeyHeads, c.KeyDim = cmp.Or(c.KeyHeads, c.Heads), cmp.Or(c.KeyDim, c.HeadDim)
	w, whole := m.model, m.place.Block(c.Heads, c.KeyHeads)
	split, width, decays := whole.ByOutputs(c.Heads), c.Heads*c.HeadDim, c.Heads*c.KeyDim
	if c.HeadDecay {
		decays = c.Heads
	}
	state, err := w.Cache.AddState(m.layer, backend.StateLayout{Heads: whole.Own(c.Heads), KeyDim: c.KeyDim, ValueDim: c.HeadDim, Taps: c.Taps})
	w.Fail(err)
	m.cacheScales() // which a calibrated checkpoint may have here too
	// These are small, and an error in a decay adds up from token to token.
	unpacked := func(at placement.Place, name string, rows, cols int) backend.Weight {
		return w.Load(at, w.Linear(m.prefix+name, rows, cols), quant.None)
	}
	a := &deltaAttention{backend: w.Backend, state: state}
	a.weights = backend.DeltaWeights{
		Rate:    w.LoadPaddedVector(split, m.prefix+c.Rate, c.Heads, cmp.Or(c.StoredRates, c.Heads)),
		Bias:    m.vector(split, c.Bias, decays),
		Norm:    m.vector(whole, c.Norm, c.HeadDim),
		Epsilon: c.Epsilon,
		Variant: m.deltaVariant(c, whole),
	}
	a.loadConvolved(m, c, whole)
	a.strength = unpacked(split, c.Strength, c.Heads, c.Hidden)
	if c.DecayDown == "" {
		a.decay.first = unpacked(split, c.DecayUp, decays, c.Hidden)
	} else {
		a.decay = factored{unpacked(whole, c.DecayDown, c.HeadDim, c.Hidden), unpacked(split, c.DecayUp, decays, c.HeadDim)}
	}
	if c.GateDown == "" {
		a.gate.first = m.matrix(split, c.GateUp, width, c.Hidden)
	} else {
		a.gate = factored{unpacked(whole, c.GateDown, c.HeadDim, c.Hidden), unpacked(split, c.GateUp, width, c.HeadDim)}
	}
	a.output = m.matrix(whole.ByInputs(c.Heads), c.Output, c.Hidden, width)
	return a
}

// deltaVariant returns the variant for one device's heads.
func (m Module) deltaVariant(c DeltaAttention, whole placement.Place) backend.DeltaVariant {
	v := backend.DeltaVariant{HeadDecay: c.HeadDecay, LogDecayFloor: c.LogDecayFloor, SiLUGate: c.SiLUGate}
	if sharers := whole.Own(c.Heads) / whole.Own(c.KeyHeads); sharers > 1 {
		v.HeadsPerKey = sharers
	}
	if v != (backend.DeltaVariant{}) {
		m.model.Fail(backend.CheckDeltaVariants(m.model.Backend))
	}
	return v
}

// loadConvolved loads the query, the key and the value, each with its taps.
func (a *deltaAttention) loadConvolved(m Module, c DeltaAttention, whole placement.Place) {
	w, keys, values := m.model, c.KeyHeads*c.KeyDim, c.Heads*c.HeadDim
	byKeys, byValues := whole.ByKeys(c.KeyHeads), whole.ByOutputs(c.Heads)
	if c.KeyHeads == c.Heads {
		byKeys = byValues
	}
	if c.Fused == "" {
		a.query, a.weights.QueryTaps = m.matrix(byKeys, c.Query, keys, c.Hidden), m.vector(byKeys, c.QueryTaps, keys, 1, c.Taps)
		a.key, a.weights.KeyTaps = m.matrix(byKeys, c.Key, keys, c.Hidden), m.vector(byKeys, c.KeyTaps, keys, 1, c.Taps)
		a.value, a.weights.ValueTaps = m.matrix(byValues, c.Value, values, c.Hidden), m.vector(byValues, c.ValueTaps, values, 1, c.Taps)
		return
	}
	matrix, taps := w.Linear(m.prefix+c.Fused, 2*keys+values, c.Hidden), w.Floats(m.prefix+c.FusedTaps, 2*keys+values, 1, c.Taps)
	part := func(at placement.Place, first, count int) (backend.Weight, backend.Weight) {
		return w.Load(at, w.Rows(matrix, first, count), w.Quantize), w.LoadAsVector(at, w.Rows(taps, first, count))
	}
	a.query, a.weights.QueryTaps = part(byKeys, 0, keys)
	a.key, a.weights.KeyTaps = part(byKeys, keys, keys)
	a.value, a.weights.ValueTaps = part(byValues, 2*keys, values)
}

func (a *deltaAttention) Forward(p *Pass, residual, x backend.Tensor) {
	b, results := a.backend, make([]backend.Tensor, 0, 9)
	defer func() { b.Free(results...) }()
	resultOf := func(w backend.Weight) backend.Product {
		outputs, _ := w.Shape()
		results = append(results, b.Alloc(x.Rows, outputs))
		return backend.Product{Dst: results[len(results)-1], Weight: w}
	}
	finish := func(f factored, first backend.Product) backend.Tensor {
		if f.second == nil {
			return first.Dst
		}
		second := resultOf(f.second)
		b.MatMul(first.Dst, second)
		return second.Dst
	}
	query, key, value, strength := resultOf(a.query), resultOf(a.key), resultOf(a.value), resultOf(a.strength)
	decay, gate, mixed := resultOf(a.decay.first), resultOf(a.gate.first), resultOf(a.value).Dst

	b.MatMul(x, query, key, value, strength, decay, gate)
	inputs := backend.DeltaInputs{
		Query: query.Dst, Key: key.Dst, Value: value.Dst, Decay: finish(a.decay, decay), Strength: strength.Dst, Gate: finish(a.gate, gate),
	}
	b.(backend.Recurrent).Recur(p.plan.States, a.state, mixed, inputs, a.weights)
	b.MatMul(mixed, backend.Product{Dst: residual, Weight: a.output, Accumulate: true})
}
