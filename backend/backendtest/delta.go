package backendtest

import (
	"math"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
)

// These number the fields of [backend.DeltaInputs].
const (
	queryInput = iota
	keyInput
	valueInput
	decayInput
	strengthInput
	gateInput
	deltaInputs
)

// inputWidths returns each input's columns.
func inputWidths(l backend.StateLayout, v backend.DeltaVariant) [deltaInputs]int {
	keys, decays := v.Columns(l)
	return [...]int{keys, keys, l.Heads * l.ValueDim, decays, l.Heads, l.Heads * l.ValueDim}
}

// ofHead returns a head's part of an input's row, or of the weights that go with it.
func (r deltaRule) ofHead(values []float64, input, head int) []float64 {
	sharers := 1
	if input == queryInput || input == keyInput {
		sharers = max(r.handles.Variant.HeadsPerKey, 1)
	}
	width := len(values) * sharers / r.Heads
	return values[head/sharers*width:][:width]
}

func asDeltaInputs(t []backend.Tensor) backend.DeltaInputs {
	return backend.DeltaInputs{
		Query: t[queryInput], Key: t[keyInput], Value: t[valueInput], Decay: t[decayInput], Strength: t[strengthInput], Gate: t[gateInput],
	}
}

// A deltaRule is one layer's weights, and the reference for [backend.Recurrent] with them.
type deltaRule struct {
	backend.StateLayout
	handles           backend.DeltaWeights
	taps              [3][]float64
	rates, bias, norm []float64
}

// newDeltaRule mixes the float formats. exp(Rate) rises from about 0.05 in the first head to about 16 in the last.
func (p *probe) newDeltaRule(l backend.StateLayout) deltaRule {
	load := func(values grid) ([]float64, backend.Weight) {
		w := p.load(values, floatFormats[p.random.IntN(len(floatFormats))])
		return w.values[0], w.handle
	}
	rates := filled(1, l.Heads, 0)
	for i := range rates.values {
		rates.values[i] = 5.5*float32(i)/float32(max(l.Heads-1, 1)) - 3 + p.random.Float32()/2
	}
	r := deltaRule{StateLayout: l, handles: backend.DeltaWeights{Epsilon: 1e-5 * (1 + p.random.Float32()), Variant: p.variant}}
	widths := inputWidths(l, p.variant)
	for i, handle := range []*backend.Weight{&r.handles.QueryTaps, &r.handles.KeyTaps, &r.handles.ValueTaps} {
		r.taps[i], *handle = load(p.normal(1, widths[i]*l.Taps))
	}
	r.rates, r.handles.Rate = load(rates)
	r.bias, r.handles.Bias = load(p.normal(1, widths[decayInput]))
	r.norm, r.handles.Norm = load(p.normal(1, l.ValueDim))
	return r
}

// step returns a head's output and next state. States are laid out as RecallState has them.
// It starts from exact values, so that tolerances do not pile up along a text.
func (r deltaRule) step(head int, state []float64, in [deltaInputs][]float64) (output, next []estimate) {
	matrix := state[:r.KeyDim*r.ValueDim]
	window := slices.Concat(state[len(matrix):], in[queryInput], in[keyInput], in[valueInput])
	q := unit(r.convolve(queryInput, head, window), 1/math.Sqrt(float64(r.KeyDim)))
	k := unit(r.convolve(keyInput, head, window[r.KeyDim:]), 1)
	v := r.convolve(valueInput, head, window[2*r.KeyDim:])
	decays, bias := make([]estimate, r.KeyDim), r.ofHead(r.bias, decayInput, head)
	for i := range decays {
		decays[i] = decay(r.rates[head], in[decayInput][i%len(bias)]+bias[i%len(bias)], float64(r.handles.Variant.LogDecayFloor))
	}

	output, next = make([]estimate, r.ValueDim), make([]estimate, len(matrix))
	for j := range output {
		column, residual := make([]estimate, r.KeyDim), []estimate{v[j]}
		for i := range column {
			column[i] = decays[i].times(estimate{value: matrix[i*r.ValueDim+j]})
			residual = append(residual, column[i].times(estimate{-k[i].value, k[i].tolerance}))
		}
		u := sigmoid(in[strengthInput][0]).times(total(residual...))
		// The old matrix and its correction are separate terms, since a backend may multiply q by each.
		var terms []estimate
		for i, decayed := range column {
			correction := k[i].times(u)
			next[i*r.ValueDim+j] = total(decayed, correction)
			terms = append(terms, q[i].times(decayed), q[i].times(correction))
		}
		output[j] = total(terms...)
	}
	for _, value := range window[r.Channels():] {
		next = append(next, estimate{value: value})
	}

	scale := inverseRoot(output, float64(r.ValueDim), float64(r.handles.Epsilon))
	for j, o := range output {
		gate := sigmoid(in[gateInput][j])
		if r.handles.Variant.SiLUGate {
			gate = swiGLU(in[gateInput][j], 1)
		}
		output[j] = o.times(scale).times(estimate{value: r.norm[j]}).times(gate)
	}
	return output, next
}

// convolve takes a window that starts at the input's first channel, and ends with the token's own row.
func (r deltaRule) convolve(input, head int, window []float64) []estimate {
	taps := r.ofHead(r.taps[input], input, head)
	mixed := make([]estimate, len(taps)/r.Taps)
	for i := range mixed {
		history := make([]float64, r.Taps)
		for tap := range history {
			history[tap] = window[tap*r.Channels()+i]
		}
		mixed[i] = silu(dot(history, taps[i*r.Taps:]))
	}
	return mixed
}

// total adds in any order. Its terms may have underflowed.
func total(terms ...estimate) (sum estimate) {
	for _, term := range terms {
		sum = sum.plus(term.value, len(terms))
		sum.tolerance += term.tolerance + reference.SmallestNormal
	}
	return sum
}

// inverseRoot returns 1/√(Σx²/count + epsilon).
func inverseRoot(x []estimate, count, epsilon float64) estimate {
	squares := make([]estimate, len(x))
	for i, e := range x {
		squares[i] = e.times(e)
	}
	sum := total(squares...)
	at := func(sum float64) float64 { return 1 / math.Sqrt(max(sum, 0)/count+epsilon) }
	value := at(sum.value)
	return estimate{value, max(at(sum.value-sum.tolerance)-value, value-at(sum.value+sum.tolerance)) + 6*reference.Roundoff*value}
}

func unit(x []estimate, length float64) []estimate {
	scale := inverseRoot(x, 1, 1e-6).times(estimate{length, 2 * reference.Roundoff * length})
	for i, e := range x {
		x[i] = e.times(scale)
	}
	return x
}

// decay returns exp(−exp(rate)·softplus(z)) or, with a floor, exp(floor·sigmoid(exp(rate)·z)). z is a sum that float32 rounds.
func decay(rate, z, floor float64) estimate {
	const negligible = 1e-26
	var exponent estimate
	if factor := (estimate{math.Exp(rate), reference.ExpError(rate) * math.Exp(rate)}); floor < 0 {
		x := estimate{z, reference.Roundoff * math.Abs(z)}.times(factor)
		s := sigmoid(x.value)
		exponent = estimate{s.value, s.tolerance + s.value*(1-s.value)*math.Expm1(x.tolerance)}.times(estimate{value: -floor})
	} else {
		softplus := max(z, 0) + math.Log1p(math.Exp(-math.Abs(z)))
		// The second term lets a backend round 1 + exp(z) before the logarithm.
		exponent = estimate{softplus, 8*reference.Roundoff*softplus + 2*reference.Roundoff}.times(factor)
	}
	value := math.Exp(-exponent.value)
	tolerance := (math.Expm1(exponent.tolerance) + reference.ExpError(exponent.value)) * value
	if value < negligible {
		tolerance += value
	}
	return estimate{value, tolerance}
}
