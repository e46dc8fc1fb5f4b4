package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestAPromptServesManyGenerations(t *testing.T) {
	e := open(t, addTokenizer(t, fixture.Copy(t, "llama"), "unknowns"), engine.Options{})
	prompt, err := e.TextPrompt(t.Context(), "the cat", chat.EncodeOptions{})
	require.NoError(t, err)
	for seed := range uint64(3) {
		req := engine.Request{MaxTokens: 9, Sampling: &speculative.Sampling{Temperature: 2, Seed: seed}}
		want, got := succeed(t, e.Generate(t.Context(), "the cat", req)), succeed(t, prompt.Generate(t.Context(), req))
		require.Equal(t, want.tokens, got.tokens)
		require.Equal(t, want.text, got.text)
		require.Equal(t, want.summary.Prompt, prompt.Tokens())
	}
	require.ErrorIs(t, failure(t, new(engine.Prompt).Generate(t.Context(), engine.Request{})), speculative.ErrInvalid)
}

func TestMakingAPromptStopsEarly(t *testing.T) {
	e := open(t, addTokenizer(t, fixture.Copy(t, "llama"), "unknowns"), engine.Options{MaxContext: 50})
	says := func(text string) []chat.Message { return []chat.Message{{Role: "user", Content: text}} }

	_, err := e.TextPrompt(t.Context(), strings.Repeat("the ", 60), chat.EncodeOptions{})
	require.ErrorIs(t, err, speculative.ErrContextLength)
	require.Regexp(t, `the prompt has \d+ tokens`, err)
	_, err = e.ChatPrompt(t.Context(), says(strings.Repeat("the ", 1000)), chat.TemplateOptions{})
	require.ErrorIs(t, err, speculative.ErrContextLength)
	require.ErrorContains(t, err, "more than 100 tokens")
	for asked, limit := range map[int]int{5: 5, 5000: 100} {
		_, err = e.TextPrompt(t.Context(), strings.Repeat("the ", 1000), chat.EncodeOptions{MaxTokens: asked})
		require.ErrorIs(t, err, speculative.ErrContextLength)
		require.ErrorContains(t, err, fmt.Sprintf("more than %d tokens", limit))
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = e.TextPrompt(ctx, "the", chat.EncodeOptions{})
	require.Equal(t, context.Canceled, err)
	_, err = e.ChatPrompt(ctx, says("the"), chat.TemplateOptions{})
	require.Equal(t, context.Canceled, err)
}

func TestTheCacheDoesNotKeepItsKeys(t *testing.T) {
	const keys, keyBytes = 20, 1 << 20
	e := open(t, fixture.Path("llama"), engine.Options{Draft: fixture.Path("eagle31-mla")})
	reused := func(key int) int {
		req := engine.Request{MaxTokens: 4, IgnoreEnd: true, CacheKey: fmt.Sprint(strings.Repeat("k", keyBytes), key)}
		return succeed(t, e.GenerateTokens(t.Context(), speculative.Chain(0, 40), req)).summary.Stats.Reused
	}
	reused(-1)
	before := fixture.LiveBytes()
	for key := range keys {
		require.Zero(t, reused(key))
	}
	require.Less(t, fixture.LiveBytes()-before, keys*keyBytes/4)
	require.Equal(t, 32, reused(0))
}
