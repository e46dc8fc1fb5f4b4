package dryrun

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/quant"
)

// linearText is the prompt and then the output, as arguments of [sizes.token]. The prompt strays
// from the cycle once, so the suffix draft proposes 1, 1, 0, of which the first is right, and then 0, 1.
var linearText = []int{0, 1, 2, 0, 1, 1, 0, 1, 2, 0, 1, 2, 0, 1, 2}

const (
	linearPrompt = 9
	// firstRejected is the position of the first wrong proposal.
	firstRejected = linearPrompt + 2
)

// A linearReference puts one KDA layer before a [reference].
type linearReference struct {
	linearSizes
	deltaVectors
	last reference
	// These are proposals that, by mistake, stay in the state or in the window.
	inState, inWindow []int
}

func newLinearReference(s linearSizes) linearReference {
	return linearReference{linearSizes: s, deltaVectors: plantedVectors(s), last: reference{s.sizes, linearCircuit(s), quant.F32}}
}

// A memory is what a KDA layer keeps of a text.
type memory struct {
	// state has a row of values for each key channel of each head.
	state []float64
	// history has each token's inputs to the convolutions.
	history [][len(convolved)][]float64
}

// logprobs returns that of each token of the text after the prompt.
func (r linearReference) logprobs() (logprobs []float64) {
	var latents [][]float64
	m := &memory{state: make([]float64, r.deltaWidth()*r.deltaDim)}
	for at, i := range linearText[:len(linearText)-1] {
		if at == firstRejected {
			r.keepRejected(m)
		}
		h := r.last.embed(r.token(i))
		r.addDelta(h, m)
		latents = r.last.addLastLayer(h, latents)
		if at+1 >= linearPrompt {
			logprobs = append(logprobs, r.last.logprob(h, r.token(linearText[at+1])))
		}
	}
	return logprobs
}

func (r linearReference) keepRejected(m *memory) {
	for _, i := range r.inState {
		r.addDelta(r.last.embed(r.token(i)), &memory{m.state, slices.Clone(m.history)})
	}
	for _, i := range r.inWindow {
		r.convolve(m, rmsNorm(r.last.embed(r.token(i)), normEpsilon))
	}
}

func (r linearReference) project(name string, rows int, x []float64) []float64 {
	return r.last.apply(r.lastDelta()+name+"_proj", rows, x)
}

func (r linearReference) addDelta(h []float64, m *memory) {
	x, dim, width := rmsNorm(h, normEpsilon), r.deltaDim, r.deltaWidth()
	queries, keys, values := r.convolve(m, x)
	decays := r.project("f_b", width, r.project("f_a", dim, x))
	gates := r.project("g_b", width, r.project("g_a", dim, x))
	var outputs []float64
	for head, strength := range r.project("b", r.deltaHeads, x) {
		first := head * dim
		q, k, v := unitVector(queries[first:][:dim]), unitVector(keys[first:][:dim]), values[first:][:dim]
		rows, output := slices.Collect(slices.Chunk(m.state[first*dim:][:dim*dim], dim)), make([]float64, dim)
		for i, row := range rows {
			kept := math.Exp(-math.Exp(r.logRates[head]) * math.Log1p(math.Exp(decays[first+i]+r.biases[first+i])))
			addScaled(row, kept-1, row)
			addScaled(v, -k[i], row)
		}
		for i, row := range rows {
			addScaled(row, k[i]*sigmoid(strength), v)
			addScaled(output, q[i]/math.Sqrt(float64(dim)), row)
		}
		for i, value := range rmsNorm(output, normEpsilon) {
			outputs = append(outputs, value*sigmoid(gates[first+i]))
		}
	}
	addScaled(h, 1, r.project("o", r.Hidden, outputs))
}

func (r linearReference) convolve(m *memory, x []float64) (q, k, v []float64) {
	var inputs, outputs [len(convolved)][]float64
	for i, name := range convolved {
		inputs[i] = r.project(name, r.deltaWidth(), x)
	}
	m.history = append(m.history, inputs)
	for i := range convolved {
		for channel := range r.deltaWidth() {
			sum := 0.0
			for age := range min(taps, len(m.history)) {
				sum += r.taps[i][channel*taps+taps-1-age] * m.history[len(m.history)-1-age][i][channel]
			}
			outputs[i] = append(outputs[i], sum*sigmoid(sum))
		}
	}
	return outputs[0], outputs[1], outputs[2]
}

func unitVector(x []float64) []float64 {
	y, squares := make([]float64, len(x)), 1e-6
	for _, value := range x {
		squares += value * value
	}
	addScaled(y, 1/math.Sqrt(squares), x)
	return y
}

// assertMistakesShow is as [TestMistakesMoveTheLogprobs].
func (s linearSizes) assertMistakesShow(t *testing.T) {
	mistakes := map[string]func(*linearReference){
		"rejected tokens in the state":  func(r *linearReference) { r.inState = []int{1, 0} },
		"rejected tokens in the window": func(r *linearReference) { r.inWindow = []int{1, 0} },
		"no state":                      func(r *linearReference) { r.logRates = slices.Repeat([]float64{10}, s.deltaHeads) },
		"rank 0's A_log":                func(r *linearReference) { copy(r.logRates[s.deltaHeads/2:], r.logRates) },
		"rank 0's dt_bias":              func(r *linearReference) { copy(r.biases[s.deltaWidth()/2:], r.biases) },
	}
	for i, input := range convolved {
		mistakes["rank 0's taps of "+input] = func(r *linearReference) { copy(r.taps[i][s.deltaWidth()*taps/2:], r.taps[i]) }
		for tap := range taps {
			mistakes[fmt.Sprint("no tap ", tap, " of ", input)] = func(r *linearReference) {
				for channel := range s.deltaWidth() {
					r.taps[i][channel*taps+tap] = 0
				}
			}
		}
	}
	for _, module := range []string{
		s.lastDelta() + "f_b_proj", s.lastDelta() + "g_b_proj", s.lastDelta() + "b_proj",
		s.lastAttention() + "o_proj", s.lastExpert() + s.expertNames.down,
	} {
		mistakes["no "+module] = func(r *linearReference) { delete(r.last.circuit, module) }
	}
	mistakes["w1 and w3 swapped"] = func(r *linearReference) { r.last.expertNames = mlpNames{"w3", "w1", "w2"} }

	want := newLinearReference(s).logprobs()
	for name, mistake := range mistakes {
		wrong := newLinearReference(s)
		mistake(&wrong)
		assert.Greater(t, largestGap(want, wrong.logprobs()), 100*tolerance, name)
	}
}
