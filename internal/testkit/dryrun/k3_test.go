package dryrun

import (
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A k3Reference is a [reference] with attention residuals, a gate on the attention, SiTU and a latent space.
type k3Reference struct {
	reference
	k3 k3Sizes
}

func newK3Reference(s k3Sizes) k3Reference {
	return k3Reference{reference{s.sizes, k3Circuit(s), quant.F32}, s}
}

func (r k3Reference) logprobs() (logprobs []float64) {
	var latents [][]float64
	for i := range steps {
		states := [][]float64{r.embed(r.token(i))}
		for layer := range r.Layers {
			prefix, isLast := r.layerPrefix(layer), layer == r.Layers-1
			before, shared := states, prefix+r.mixtureName+"shared_experts."
			if layer%r.k3.blockLayers == 0 {
				states = append(states, make([]float64, r.Hidden))
			}
			sum := states[len(states)-1]
			if isLast {
				x := rmsNorm(r.mix(prefix+"self_attention", before), normEpsilon)
				latents = append(latents, r.cachedLatent(x))
				r.addAttention(sum, latents, r.apply(r.lastAttention()+"g_proj", r.Heads*r.ValueDim, x))
			}
			if r.circuit[shared+usualNames.down] != nil {
				addScaled(sum, 1, r.situ(shared, usualNames, sharedExperts*r.ExpertWidth, rmsNorm(r.mix(prefix+"mlp", states), normEpsilon)))
			}
		}
		last := r.layerPrefix(r.Layers - 1)
		r.addLatentExpert(states[len(states)-1], last+r.mixtureName, rmsNorm(r.mix(last+"mlp", states), normEpsilon))
		logprobs = append(logprobs, r.logprob(r.mix(r.k3.outputMixture(), states), r.token(i+1)))
	}
	return logprobs
}

func (r k3Reference) mix(prefix string, states [][]float64) []float64 {
	sum, mixture, total := make([]float64, r.Hidden), make([]float64, r.Hidden), 0.0
	for _, state := range states {
		weight := math.Exp(r.apply(prefix+"_res_proj", 1, rmsNorm(state, normEpsilon))[0])
		addScaled(sum, weight, state)
		total += weight
	}
	addScaled(mixture, 1/total, sum)
	return mixture
}

func (r k3Reference) situ(prefix string, names mlpNames, width int, x []float64) []float64 {
	units, gateCap, upCap := r.apply(prefix+names.up, width, x), r.k3.gateCap, r.k3.upCap
	for i, gate := range r.apply(prefix+names.gate, width, x) {
		units[i] = gateCap * math.Tanh(gate/gateCap) * sigmoid(gate) * upCap * math.Tanh(units[i]/upCap)
	}
	return r.apply(prefix+names.down, len(x), units)
}

func (r k3Reference) addLatentExpert(sum []float64, prefix string, x []float64) {
	latent := make([]float64, r.k3.latentWidth)
	addScaled(latent, r.lastExpertsWeight(x), r.situ(r.lastExpert(), r.expertNames, r.ExpertWidth, r.apply(prefix+"routed_expert_down_proj", len(latent), x)))
	addScaled(sum, 1, r.apply(prefix+"routed_expert_up_proj", r.Hidden, rmsNorm(latent, normEpsilon)))
}

// assertMistakesShow is as [TestMistakesMoveTheLogprobs].
func (s k3Sizes) assertMistakesShow(t *testing.T) {
	mistakes := map[string]func(*k3Reference){
		"blocks twice as long": func(r *k3Reference) { r.k3.blockLayers *= 2 },
		"no cap on the gate":   func(r *k3Reference) { r.k3.gateCap = 1e9 },
		"no cap on up":         func(r *k3Reference) { r.k3.upCap = 1e9 },
	}
	for module := range k3Circuit(s) {
		if !strings.HasSuffix(module, ".gate") || module == s.lastRouter() {
			mistakes["no "+module] = func(r *k3Reference) { delete(r.circuit, module) }
		}
	}
	want := newK3Reference(s).logprobs()
	for name, mistake := range mistakes {
		wrong := newK3Reference(s)
		mistake(&wrong)
		assert.Greater(t, largestGap(want, wrong.logprobs()), 100*tolerance, name)
	}
}

func TestTinySizeKimiK3(t *testing.T) {
	tinyK3.assertMistakesShow(t)
	model, head := tinyK3.write(t, tinyK3.config(t))
	written, published := survey(t, model), survey(t, fixture.Path(k3Fixture))
	for _, types := range []map[string]string{written.types, published.types} {
		maps.DeleteFunc(types, func(name, _ string) bool { return !strings.HasPrefix(name, kimiK3.root) })
	}
	require.Equal(t, published.types, written.types)

	want := newK3Reference(tinyK3)
	requireRound(t, want, model, head, written.vision, nil)
	requireShardedRound(t, want, model, head, written.vision, parallel.Layout{Tensor: 2, Pipeline: 3})
}

func writeFullK3(t *testing.T) (model, head string, vision []string) {
	skipUnlessFullSize(t)
	config := fullK3.config(t)
	if data := os.Getenv("EAGLET_TEST_DATA"); data != "" {
		config = fixture.JSON[object](t, filepath.Join(data, "configs", "moonshotai--Kimi-K3.json"))
	}
	model, head = fullK3.write(t, config)
	written := survey(t, model)
	require.Equal(t, [3]int64{96, 497_220, 1_560_860_324_864}, [3]int64{int64(len(shardGigabytes(t, model))), int64(len(written.types)), written.bytes},
		"the published files, tensors and bytes")
	for _, name := range written.vision {
		vision = append(vision, strings.Clone(name)) // which lets the headers go
	}
	return model, head, vision
}

func TestFullSizeKimiK3Opens(t *testing.T) {
	model, head, vision := writeFullK3(t)
	e, opening := openMeasured(t, model, engine.Options{Draft: head})
	info := e.Info()
	require.NoError(t, e.Close())
	assert.Less(t, opening.peakHeap, uint64(heapLimit))
	assert.ElementsMatch(t, vision, info.Skipped)
	assert.Equal(t, fullK3.taps, info.Taps)
	assert.Contains(t, info.Draft, "prefix stream")
	debug.FreeOSMemory()

	const cardBytes = 140_000 * megabyte
	layout := parallel.Layout{Tensor: 8, Expert: 8, Pipeline: 2}
	plan, err := engine.NewPlan(t.Context(), model, engine.Options{Draft: head, DraftTokens: 3}, engine.Devices{Layout: layout, Memory: []int64{cardBytes}})
	require.NoError(t, err)
	fullest := slices.MaxFunc(plan.Ranks, func(a, b engine.RankPlan) int { return int(a.Weights - b.Weights) })
	t.Logf("%v: cards of 140 GB hold up to %d bytes of weights and %d of states, and a context of %d tokens", layout, fullest.Weights, fullest.States, plan.MaxContext)
	assert.Less(t, fullest.Weights+fullest.States+fullest.CacheTokenBytes*int64(plan.MaxContext), int64(cardBytes))
}

func TestFullSizeKimiK3RunsItsRound(t *testing.T) {
	if os.Getenv("EAGLET_TEST_K3_ROUND") == "" {
		t.Skip("set EAGLET_TEST_K3_ROUND=1 too, to have two passes read 280 GB of holes")
	}
	model, head, vision := writeFullK3(t)
	fullK3.assertMistakesShow(t)
	requireRound(t, newK3Reference(fullK3), model, head, vision, nil)
}
