package gpu_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// warmedUp returns a function that runs one more round of a generation that is well under way.
func warmedUp(t *testing.T, b backend.Backend, m tinyModel, draftTokens int) (round func()) {
	model := m.open(t, b)
	opts := speculative.Options{DraftTokens: draftTokens}
	if draftTokens > 0 {
		opts.Draft = m.openHead(t, b, model)
	}
	decoder, err := speculative.NewDecoder(model, opts)
	require.NoError(t, err)
	g, err := decoder.Start(t.Context(), speculative.Request{Prompt: prompt(model, 20), Sampling: speculative.Sampling{Temperature: 1, TopP: 0.9}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close()) })
	round = func() {
		decoder.Round(t.Context(), g)
		require.False(t, g.Done(), g.Err())
	}
	for range 8 {
		round()
	}
	return round
}

func TestLaunchesOfAPass(t *testing.T) {
	const (
		// The tokens, their embedding, the choice of rows, the last norm, the head, the pick, and its way to the host.
		ends = 7
		// Norm, q-k-v, the turns with the store, attend, output.
		groupedAttention = 5
		// Norm, down, norm, query, absorb, attend, expand, output. A context over 128 tokens adds a fold.
		latentAttention = 8
		// Norm, the six products, up twice, the three of Recur, output.
		deltaAttention = 8
		// Latent attention without the query's second product and its norm.
		unrotatedAttention = latentAttention - 2
		// Norm, gate and up, SwiGLU, down.
		dense = 4
		// Norm, the router with the shared gate and up, and the experts.
		experts = 3
	)
	eachVendor(t, func(t *testing.T, v vendor) {
		d := v.standIn(t)
		b := v.openOn(t, d, backend.GPUOptions{NoGraphs: true})
		for name, want := range map[string]func(layers int) int{
			"llama":     func(layers int) int { return ends + layers*(groupedAttention+dense) },
			"kimi-int4": func(layers int) int { return ends + layers*latentAttention + dense + (layers-1)*experts },
			"kimi-linear": func(layers int) int {
				return ends + 3*deltaAttention + 2*unrotatedAttention + dense + (layers-1)*experts
			},
		} {
			m := tinyModel{name: name}
			round := warmedUp(t, b, m, 0)
			layers := m.open(t, b).Info().Layers
			require.NoError(t, b.Sync(t.Context()))
			calls := v.calls(d)
			round()
			assert.Equal(t, want(layers), calls(driver.Launch), name)
			require.Zero(t, calls(driver.LaunchGraph))
		}
	})
}

// The rounds cross into a new page of the cache.
func TestARoundIsOneGraphAndOneWait(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		for _, draftTokens := range []int{0, 3} {
			const rounds = 10
			d := v.standIn(t)
			round := warmedUp(t, v.openOn(t, d, backend.GPUOptions{}), tinyModel{name: "kimi-int4", head: "kimi-eagle31"}, draftTokens)
			calls := v.calls(d)
			for range rounds {
				round()
			}
			require.Equal(t, [2]int{rounds, rounds}, [2]int{calls(driver.SyncStream), calls(driver.LaunchGraph)})
			require.Zero(t, calls(driver.SyncEvent)+calls(driver.Alloc)+calls(driver.AllocHost)+calls(driver.Free))
			require.Zero(t, calls(driver.Instantiate)+calls(driver.Launch))
		}
	})
}

// An engine wraps its draft. A request with a penalty needs the host, and must not change its neighbour's text.
func TestAnEngineWaitsOnceInARound(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		d := v.standIn(t)
		e, err := engine.Open(t.Context(), fixture.Path("kimi-int4"), engine.Options{
			Backend: v.openOn(t, d, backend.GPUOptions{}), Draft: fixture.Path("kimi-eagle31"), DraftTokens: 3,
		})
		require.NoError(t, err)
		defer func() { require.NoError(t, e.Close()) }()
		generate := func(sampling speculative.Sampling, noDraft bool) (ids []int) {
			for delta, err := range e.GenerateTokens(t.Context(), []int{5, 9}, engine.Request{MaxTokens: 30, IgnoreEnd: true, Sampling: &sampling, NoDraft: noDraft}) {
				assert.NoError(t, err)
				for _, token := range delta.Tokens {
					ids = append(ids, token.ID)
				}
			}
			return ids
		}
		const waitsOfAPrompt = 2
		free, penalized := speculative.Sampling{Temperature: 3}, speculative.Sampling{Temperature: 3, RepetitionPenalty: 1.5}
		calls := v.calls(d)
		alone := generate(free, false)
		require.Positive(t, e.Metrics().Stats.Accepted)
		require.Equal(t, e.Metrics().Stats.Rounds+waitsOfAPrompt, calls(driver.SyncStream))

		beside := make(chan []int)
		go func() { beside <- generate(penalized, false) }()
		require.Equal(t, alone, generate(free, false))
		require.Equal(t, <-beside, generate(penalized, true))
		require.Equal(t, alone, generate(free, true))
	})
}
