package dryrun

import (
	"math"
	"slices"
)

// A qwenReference computes in float64 what [qwenCircuit] must give. Only the last head of a layer has
// wires, and attention's queries are zero, so it takes a mean.
type qwenReference struct {
	qwenSizes
	circuit circuit
	// These are the rows of in_proj_qkv and of v_proj so far, and the last head's state, column by column.
	convolved, values, state [][]float64
}

// logprobs returns that of each token of the text after the prompt.
func (r qwenReference) logprobs() (logprobs []float64) {
	for range r.DeltaDim {
		r.state = append(r.state, make([]float64, r.DeltaKeyDim))
	}
	for i := range steps {
		h := make([]float64, r.Hidden)
		h[slot(i, r.Hidden)] = 1
		for layer := range r.Layers {
			switch prefix := r.layerPrefix(layer); prefix {
			case r.lastOf(qwenLinear):
				r.addDelta(h, rmsNorm(h, r.Epsilon), prefix+"linear_attn.")
			case r.lastOf(qwenFull):
				r.addAttention(h, rmsNorm(h, r.Epsilon), prefix+"self_attn.")
			}
		}
		r.addMixture(h, rmsNorm(h, r.Epsilon), r.layerPrefix(r.Layers-1)+"mlp.")
		logits := r.apply("lm_head", r.Vocabulary, rmsNorm(h, r.Epsilon))
		logprobs = append(logprobs, logits[r.token(i+1)]-math.Log(sumOfExponentials(logits)))
	}
	return logprobs
}

func (r *qwenReference) apply(module string, rows int, x []float64) []float64 {
	return reference{circuit: r.circuit}.apply(module, rows, x)
}

func (r *qwenReference) addDelta(h, x []float64, prefix string) {
	r.convolved = append(r.convolved, r.apply(prefix+"in_proj_qkv", r.deltaChannels(), x))
	mixed := make([]float64, r.deltaChannels())
	for channel := range mixed {
		for age := range min(r.Taps, len(r.convolved)) {
			mixed[channel] += qwenTap((channel+1)*r.Taps-1-age) * r.convolved[len(r.convolved)-1-age][channel]
		}
		mixed[channel] *= sigmoid(mixed[channel])
	}
	unit := func(end int) []float64 {
		head, scaled := mixed[end-r.DeltaKeyDim:end], make([]float64, r.DeltaKeyDim)
		addScaled(scaled, 1/math.Sqrt(inner(head, head)+1e-6), head)
		return scaled
	}
	q, k, v, last := unit(r.deltaKeys()), unit(2*r.deltaKeys()), mixed[len(mixed)-r.DeltaDim:], r.DeltaHeads-1
	step := math.Log1p(math.Exp(r.apply(prefix+"in_proj_a", r.DeltaHeads, x)[last] + qwenDecayBias(last)))
	decay, strength := math.Exp(-math.Exp(qwenLogRate(last))*step), sigmoid(r.apply(prefix+"in_proj_b", r.DeltaHeads, x)[last])
	output := make([]float64, r.DeltaDim)
	for j, column := range r.state {
		addScaled(column, decay-1, column)
		addScaled(column, strength*(v[j]-inner(column, k)), k)
		output[j] = inner(column, q) / math.Sqrt(float64(r.DeltaKeyDim))
	}
	normed := slices.Concat(make([]float64, last*r.DeltaDim), rmsNorm(output, r.Epsilon))
	addScaled(h, 1, r.apply(prefix+"out_proj", r.Hidden, gatedBySiLU(r.apply(prefix+"in_proj_z", r.deltaValues(), x), normed)))
}

func (r *qwenReference) addAttention(h, x []float64, prefix string) {
	r.values = append(r.values, r.apply(prefix+"v_proj", r.KeyHeads*r.HeadDim, x)[(r.KeyHeads-1)*r.HeadDim:])
	mixed := make([]float64, r.Heads*r.HeadDim)
	last := mixed[len(mixed)-r.HeadDim:]
	for _, value := range r.values {
		addScaled(last, 1/float64(len(r.values)), value)
	}
	for i, gate := range r.apply(prefix+"q_proj", 2*len(mixed), x)[2*len(mixed)-r.HeadDim:] {
		last[i] *= sigmoid(gate)
	}
	addScaled(h, 1, r.apply(prefix+"o_proj", r.Hidden, mixed))
}

// addMixture needs only the last expert's weight. All the others score 0, and give 0.
func (r *qwenReference) addMixture(h, x []float64, prefix string) {
	chosen := r.apply(prefix+"gate", r.Experts, x)[r.Experts-r.Chosen:]
	both := r.apply(prefix+"experts.gate_up_proj", 2*r.ExpertWidth, x)
	routed := r.apply(prefix+"experts.down_proj", r.Hidden, gatedBySiLU(both[:r.ExpertWidth], both[r.ExpertWidth:]))
	addScaled(h, math.Exp(chosen[r.Chosen-1])/sumOfExponentials(chosen), routed)

	units := gatedBySiLU(r.apply(prefix+"shared_expert.gate_proj", r.SharedWidth, x), r.apply(prefix+"shared_expert.up_proj", r.SharedWidth, x))
	addScaled(h, sigmoid(r.apply(prefix+"shared_expert_gate", 1, x)[0]), r.apply(prefix+"shared_expert.down_proj", r.Hidden, units))
}

func gatedBySiLU(gates, values []float64) (gated []float64) {
	for i, gate := range gates {
		gated = append(gated, gate*sigmoid(gate)*values[i])
	}
	return gated
}

func inner(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func sumOfExponentials(x []float64) (sum float64) {
	for _, value := range x {
		sum += math.Exp(value)
	}
	return sum
}
