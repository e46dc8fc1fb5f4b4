package target_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

// An expander notes the signs of the expanded form: Recall, and caches that are not latent.
type expander struct {
	backend.Backend
	recalls, released int
	scratch           []quant.Format
	full              error
}

func (e *expander) Recall(dst backend.Tensor, at backend.CacheLayer) {
	e.recalls++
	e.Backend.Recall(dst, at)
}

type scratchCache struct {
	backend.Cache
	owner *expander
}

func (c scratchCache) Release() {
	c.owner.released++
	c.Cache.Release()
}

func (e *expander) NewCache(layout backend.CacheLayout) (backend.Cache, error) {
	if layout.Latent {
		return e.Backend.NewCache(layout)
	}
	if e.full != nil {
		return nil, e.full
	}
	e.scratch = append(e.scratch, layout.Format)
	cache, err := e.Backend.NewCache(layout)
	return scratchCache{cache, e}, err
}

func unwrapped(at backend.CacheLayer) backend.CacheLayer {
	if scratch, ok := at.Cache.(scratchCache); ok {
		at.Cache = scratch.Cache
	}
	return at
}

func (e *expander) Store(at backend.CacheLayer, keys, values backend.Tensor) {
	e.Backend.Store(unwrapped(at), keys, values)
}

func (e *expander) Attend(at backend.CacheLayer, dst, queries backend.Tensor, scale float32) {
	e.Backend.Attend(unwrapped(at), dst, queries, scale)
}

func openExpanding(t *testing.T, name string, cacheType quant.Format) (*target.Model, *expander) {
	b := &expander{Backend: fixture.CPU(t, cpu.Options{})}
	return open(t, fixture.Path(name), target.Options{Backend: b, CacheType: cacheType, ExpandPrompts: true}), b
}

func TestExpandedPromptsMatchTransformers(t *testing.T) {
	for _, name := range []string{"deepseek", "kimi", "kimi-int4", "kimi-mxfp4", "kimi-nvfp4"} {
		t.Run(name, func(t *testing.T) {
			m, b := openExpanding(t, name, quant.F32)
			m.ExpandFrom(2)
			cases := oracleCases(t, name)
			for _, want := range cases {
				requireOracle(t, m, want, tolerance)
			}
			require.Equal(t, len(cases)*m.Info().Layers, b.recalls, "each prompt, and no decoding")
			require.Len(t, b.scratch, len(cases))
			require.Equal(t, len(cases), b.released)
			require.NoError(t, spectest.CheckTarget(t.Context(), m))
		})
	}
}

// Expanding rounds the keys and values once more, which must cost about what the cache's own rounding does.
func TestExpandedPromptsInNarrowCaches(t *testing.T) {
	want := oracleCases(t, "deepseek")[1]
	distance := func(m *target.Model) (squares float64) {
		result := forwardPrompt(t, m, want.Prompt, nil)
		require.NoError(t, result.Err)
		for i, got := range lastRow(t, result.Logits) {
			squares += math.Pow(float64(got-want.LastLogits[i]), 2)
		}
		return math.Sqrt(squares)
	}
	for cacheType, scratch := range map[quant.Format]quant.Format{quant.F16: quant.F16, quant.BF16: quant.BF16, quant.FP8: quant.BF16} {
		m, b := openExpanding(t, "deepseek", cacheType)
		m.ExpandFrom(2)
		require.Less(t, distance(m), 3*distance(open(t, fixture.Path("deepseek"), target.Options{CacheType: cacheType})), cacheType)
		require.Equal(t, []quant.Format{scratch}, b.scratch)
	}
}

func TestExpandPromptsAsItComes(t *testing.T) {
	m, b := openExpanding(t, "kimi", "")
	require.False(t, m.Info().BitExact)
	short, long := speculative.Request{Prompt: speculative.Chain(0, 127), MaxTokens: 5}, speculative.Request{Prompt: make([]int, 400), MaxTokens: 5}
	got := fixture.Decode(t, m, speculative.Options{}, short, long)
	require.Len(t, b.scratch, 1, "the long prompt is one chunk")
	fixture.RequireSameBits(t, fixture.Decode(t, open(t, fixture.Path("kimi"), target.Options{}), speculative.Options{}, short), got[:1])

	b.full = &backend.MemoryError{Needed: 2, Free: 1}
	require.ErrorIs(t, forwardPrompt(t, m, long.Prompt, nil).Err, b.full)
	require.NoError(t, forwardPrompt(t, m, short.Prompt, nil).Err)

	_, err := target.Open(t.Context(), fixture.Path("llama"), target.Options{Backend: b, ExpandPrompts: true})
	require.ErrorIs(t, err, speculative.ErrInvalid)
	require.ErrorContains(t, err, "no latent attention")
}
