package engine_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func TestRealGraniteMatchesTransformers(t *testing.T) {
	dir := fixture.Download(t, engine.Resolve, fixture.Granite)
	requireTransformersText(t, open(t, dir, engine.Options{CacheType: quant.F32}), "granite-1b.json")
	ranks := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2, Expert: 2}})
	requireTransformersText(t, open(t, dir, engine.Options{CacheType: quant.F32, Backend: ranks}), "granite-1b.json")
}

func askGranite(t *testing.T, opts engine.Options, sampling speculative.Sampling) reply {
	e := open(t, fixture.Download(t, engine.Resolve, fixture.Granite), opts)
	defer func() { require.NoError(t, e.Close()) }() // since the next one takes as much memory
	question := []chat.Message{{Role: "system", Content: "You are a helpful assistant."}, {Role: "user", Content: "What is the capital of France? Tell me about it."}}
	return succeed(t, e.Chat(t.Context(), question, engine.Request{Sampling: &sampling, MaxTokens: 32, Logprobs: true}))
}

func TestRealGraniteKeepsItsBitsWithEveryDraft(t *testing.T) {
	head := fixture.TrainedHead(t, fixture.Granite)
	for _, sampling := range []speculative.Sampling{{}, {Temperature: 0.8, TopP: 0.95, Seed: 3}} {
		plain := askGranite(t, engine.Options{Draft: engine.DraftNone}, sampling)
		for _, opts := range []engine.Options{
			{}, {Draft: head}, {Draft: head, DraftTokens: 3, PrefillChunk: 7}, {CustomDraft: spectest.Random{Vocabulary: 49155, Branch: true}, DraftTokens: 4},
		} {
			got := askGranite(t, opts, sampling)
			require.Equal(t, plain.tokens, got.tokens)
			require.Equal(t, plain.logprobs, got.logprobs)
			require.True(t, opts.DraftTokens != 3 || got.summary.Stats.Accepted > 0)
		}
	}
}

func TestRealGranitePackedAtLoad(t *testing.T) {
	for _, format := range []quant.Format{quant.Int4, quant.FP8, quant.MXFP4, quant.NVFP4} {
		text := askGranite(t, engine.Options{Quantize: format}, speculative.Sampling{}).text
		t.Log(format, text)
		require.Contains(t, text, "Paris", format)
	}
}
