// Package kda is Kimi Delta Attention: the block, and the recurrent states of its sequences.
//
// A sequence has one state. A token that may yet be rejected leaves only a small record,
// which the sequence's next pass replays if the token was kept.
package kda

import "github.com/eaglet/eaglet/backend"

// Attention is one layer's block, with one device's heads. It does not own its weights.
type Attention struct {
	Backend backend.Backend
	// The decay and the gate each go through a narrow pair of matrices.
	Query, Key, Value, Strength, Output  backend.Weight
	DecayDown, DecayUp, GateDown, GateUp backend.Weight
	backend.DeltaWeights
}

// Forward runs a plan of [Pool.Plan], whose tokens are the rows of x, and adds their attention to residual.
func (a *Attention) Forward(residual, x backend.Tensor, plan backend.Plan, layer int) {
	b := a.Backend
	resultOf := func(w backend.Weight) backend.Product {
		outputs, _ := w.Shape()
		return backend.Product{Dst: b.Alloc(x.Rows, outputs), Weight: w}
	}
	query, key, value, strength := resultOf(a.Query), resultOf(a.Key), resultOf(a.Value), resultOf(a.Strength)
	narrowDecay, decay, narrowGate, gate := resultOf(a.DecayDown), resultOf(a.DecayUp), resultOf(a.GateDown), resultOf(a.GateUp)
	mixed := b.Alloc(x.Rows, value.Dst.Cols)
	defer b.Free(query.Dst, key.Dst, value.Dst, strength.Dst, narrowDecay.Dst, decay.Dst, narrowGate.Dst, gate.Dst, mixed)

	b.MatMul(x, query, key, value, strength, narrowDecay, narrowGate)
	b.MatMul(narrowDecay.Dst, decay)
	b.MatMul(narrowGate.Dst, gate)
	inputs := backend.DeltaInputs{Query: query.Dst, Key: key.Dst, Value: value.Dst, Decay: decay.Dst, Strength: strength.Dst, Gate: gate.Dst}
	b.(backend.Recurrent).Recur(plan, layer, mixed, inputs, a.DeltaWeights)
	b.MatMul(mixed, backend.Product{Dst: residual, Weight: a.Output, Accumulate: true})
}
