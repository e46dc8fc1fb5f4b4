package dryrun

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/quant"
)

// tolerance allows for float32 in logprobs as large as 12.
const tolerance = 2e-5

// A reference computes in float64 what a target with a circuit must give. Layers
// before the last add nothing, and queries are zero, so attention takes a mean.
type reference struct {
	sizes
	circuit circuit
	cache   quant.Format
}

// logprobs returns that of each token of the text after the prompt.
func (r reference) logprobs() (logprobs []float64) {
	var latents [][]float64
	for i := range steps {
		h := r.embed(r.token(i))
		latents = r.addLastLayer(h, latents)
		logprobs = append(logprobs, r.logprob(h, r.token(i+1)))
	}
	return logprobs
}

func (r reference) embed(token int) []float64 {
	h := make([]float64, r.Hidden)
	for _, w := range r.circuit[r.embedding()] {
		if w.row == token {
			h[w.col] = w.weight()
		}
	}
	return h
}

// addLastLayer returns the cache with this token's latent added.
func (r reference) addLastLayer(h []float64, latents [][]float64) [][]float64 {
	latents = append(latents, r.cachedLatent(rmsNorm(h, normEpsilon)))
	r.addAttention(h, latents, nil)
	r.addExpert(h, rmsNorm(h, normEpsilon))
	return latents
}

func (r reference) logprob(h []float64, token int) float64 {
	logits, sum := r.apply(r.head(), r.Vocabulary, rmsNorm(h, normEpsilon)), 0.0
	for _, logit := range logits {
		sum += math.Exp(logit)
	}
	return logits[token] - math.Log(sum)
}

func (r reference) cachedLatent(x []float64) []float64 {
	significantBits := map[quant.Format]int{quant.F32: 24, quant.F16: 11, quant.FP8: 4}[r.cache]
	latent := rmsNorm(r.apply(r.lastAttention()+"kv_a_proj_with_mqa", r.LatentRank, x), latentEpsilon)
	for i, value := range latent {
		fraction, exponent := math.Frexp(value)
		latent[i] = math.Ldexp(math.RoundToEven(math.Ldexp(fraction, significantBits)), exponent-significantBits)
	}
	return latent
}

// addAttention takes a gate for each of the heads' values, or none.
func (r reference) addAttention(h []float64, latents [][]float64, gates []float64) {
	for _, latent := range latents {
		var values []float64
		expanded := r.apply(r.lastAttention()+"kv_b_proj", r.Heads*(r.PlainDim+r.ValueDim), latent)
		for head := range slices.Chunk(expanded, r.PlainDim+r.ValueDim) {
			values = append(values, head[r.PlainDim:]...)
		}
		for i, gate := range gates {
			values[i] *= sigmoid(gate)
		}
		addScaled(h, 1/float64(len(latents)), r.apply(r.lastAttention()+"o_proj", r.Hidden, values))
	}
}

func (r reference) lastExpertsWeight(x []float64) float64 {
	scores, sum := r.apply(r.lastRouter(), r.Experts, x), 0.0
	for _, score := range scores[r.firstChosen():] {
		sum += sigmoid(score)
	}
	return r.routedScaling * sigmoid(scores[r.Experts-1]) / sum
}

func (r reference) addExpert(h, x []float64) {
	units := r.apply(r.lastExpert()+r.expertNames.up, r.ExpertWidth, x)
	for i, gate := range r.apply(r.lastExpert()+r.expertNames.gate, r.ExpertWidth, x) {
		units[i] *= gate * sigmoid(gate)
	}
	addScaled(h, r.lastExpertsWeight(x), r.apply(r.lastExpert()+r.expertNames.down, r.Hidden, units))
}

func (r reference) apply(module string, rows int, x []float64) []float64 {
	y := make([]float64, rows)
	for _, w := range r.circuit[module] {
		y[w.row] += w.weight() * x[w.col]
	}
	return y
}

func rmsNorm(x []float64, epsilon float64) []float64 {
	y, squares := make([]float64, len(x)), 0.0
	for _, value := range x {
		squares += value * value
	}
	for i, value := range x {
		y[i] = normWeight(i, len(x)) * value / math.Sqrt(squares/float64(len(x))+epsilon)
	}
	return y
}

func addScaled(sum []float64, factor float64, x []float64) {
	for i, value := range x {
		sum[i] += factor * value
	}
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// The dry run proves something only if an engine's likely mistakes would show.
func TestMistakesMoveTheLogprobs(t *testing.T) {
	for _, s := range []sizes{tinySize, fullSize} {
		right := reference{s, targetCircuit(s), quant.FP8}
		misread := func(module string, mistake func(*wire)) reference {
			c := targetCircuit(s)
			for i := range c[module] {
				mistake(&c[module][i])
			}
			return reference{s, c, right.cache}
		}
		drop, double := func(w *wire) { w.code = 0 }, func(w *wire) { w.scale *= 2 }
		mistakes := map[string]reference{
			"no expert":             misread(s.lastExpert()+"down_proj", drop),
			"equal routing weights": misread(s.lastRouter(), drop),
			"scale of kv_b_proj":    misread(s.lastAttention()+"kv_b_proj", double),
			"scale of o_proj":       misread(s.lastAttention()+"o_proj", double),
			"type of the cache":     {s, right.circuit, quant.F16},
		}
		for _, name := range []string{"gate_proj", "up_proj", "down_proj"} {
			mistakes["scale of "+name] = misread(s.lastExpert()+name, double)
			mistakes["nibble order of "+name] = misread(s.lastExpert()+name, func(w *wire) { w.col ^= 1 })
		}
		want := right.logprobs()
		for name, wrong := range mistakes {
			assert.Greater(t, largestGap(want, wrong.logprobs()), 100*tolerance, "%s, with %d layers", name, s.Layers)
		}
	}
}

func largestGap(a, b []float64) (gap float64) {
	for i := range a {
		gap = max(gap, math.Abs(a[i]-b[i]))
	}
	return gap
}
