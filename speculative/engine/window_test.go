package engine_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// mistralTokenBytes is for 8 layers with 2 keys and 2 values of 16 halves.
const mistralTokenBytes = 8 * 2 * 2 * 16 * 2

func TestAWindowedCacheStaysFlat(t *testing.T) {
	const window, cacheTokens = 24, 256
	req := engine.Request{MaxTokens: 20 * window, IgnoreEnd: true}
	e := open(t, fixture.Path("mistral"), engine.Options{CacheSize: cacheTokens * mistralTokenBytes, PrefillChunk: 32, Limits: engine.Limits{MaxUnread: 1}})
	require.Equal(t, 512, e.Info().MaxContext, "the cache does not limit the text")
	var tokens, used []int
	for delta, err := range e.GenerateTokens(t.Context(), []int{5, 6, 7}, req) {
		require.NoError(t, err)
		for _, token := range delta.Tokens {
			tokens = append(tokens, token.ID)
		}
		if len(tokens) > 8*window && delta.Summary == nil {
			used = append(used, e.Metrics().CacheUsed)
		}
	}
	require.Greater(t, len(used), 10)
	for _, now := range used {
		require.Equal(t, used[0], now)
	}
	require.Equal(t, succeed(t, open(t, fixture.Path("mistral"), engine.Options{}).GenerateTokens(t.Context(), []int{5, 6, 7}, req)).tokens, tokens)
}

func TestOnlyAWhollyWindowedPairOutgrowsItsCache(t *testing.T) {
	for draft, outgrows := range map[string]bool{"eagle3-window": true, "mistral": true, "eagle31-mla": false} {
		dir := fixture.Copy(t, draft)
		if draft == "eagle3-window" {
			fixture.EditJSON(t, dir, "config.json", map[string]any{"transformer_layer_config.max_position_embeddings": 2048})
		} else {
			fixture.EditJSON(t, dir, "config.json", map[string]any{"max_position_embeddings": 2048})
		}
		model := fixture.Copy(t, "mistral")
		fixture.EditJSON(t, model, "config.json", map[string]any{"max_position_embeddings": 2048})
		opts := engine.Options{Draft: dir, DraftTokens: 3, PrefillChunk: 64}
		plan, err := engine.NewPlan(t.Context(), model, opts, engine.Devices{})
		require.NoError(t, err)
		opts.CacheSize = 480 * plan.Ranks[0].CacheTokenBytes
		e := open(t, model, opts)
		require.Equal(t, outgrows, e.Info().MaxContext == 2048, draft)
		if !outgrows {
			continue
		}

		// Together these overflow the cache, so they are paused and run again.
		plain := open(t, model, engine.Options{Draft: engine.DraftNone})
		var clients sync.WaitGroup
		for first := range 3 {
			clients.Go(func() {
				prompt, req := speculative.Chain(first, 20+140*first), engine.Request{MaxTokens: 260, IgnoreEnd: true, Logprobs: true}
				got, err := collect(t, e.GenerateTokens(t.Context(), prompt, req))
				assert.NoError(t, err, draft)
				assert.Equal(t, succeed(t, plain.GenerateTokens(t.Context(), prompt, req)).logprobs, got.logprobs, draft)
			})
		}
		clients.Wait()
	}
}
