package engine_test

import (
	"math"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

// A recordedCase is what transformers made of a prompt.
type recordedCase struct {
	Prompt, Tokens []int
	Logprobs       []float64
}

func recordedCases(t *testing.T, model, kind string) []recordedCase {
	return fixture.JSON[map[string][]recordedCase](t, fixture.Path(model, "expected.json"))[kind]
}

func TestRoundActivationsGivesTheMakersLogprobs(t *testing.T) {
	const tolerance = 2e-4
	want := recordedCases(t, "kimi-nvfp4", "rounded_cases")[0]
	miss := func(round bool) float64 {
		e := open(t, fixture.Path("kimi-nvfp4"), engine.Options{CacheType: quant.F32, RoundActivations: round})
		return math.Abs(want.Logprobs[0] - succeed(t, e.GenerateTokens(t.Context(), want.Prompt, engine.Request{MaxTokens: 1, Logprobs: true})).logprobs[0])
	}
	require.Less(t, miss(true), tolerance)
	require.Greater(t, miss(false), tolerance)
}

// A recaller counts reads of the latent cache, which only the expanded form makes.
type recaller struct {
	backend.Backend
	recalls int
}

func (r *recaller) Recall(dst backend.Tensor, at backend.CacheLayer) {
	r.recalls++
	r.Backend.Recall(dst, at)
}

func TestExpandPromptsReachesTheModel(t *testing.T) {
	for _, expand := range []bool{false, true} {
		b := &recaller{Backend: fixture.CPU(t, cpu.Options{})}
		e := open(t, fixture.Path("kimi"), engine.Options{Backend: b, ExpandPrompts: expand})
		succeed(t, e.GenerateTokens(t.Context(), make([]int, 400), engine.Request{MaxTokens: 1}))
		require.Equal(t, expand, b.recalls > 0)
	}
}

func TestStateCheckpointsBoundADraftToo(t *testing.T) {
	model, watcher := fixture.Path("kimi-linear-int4"), &stateWatcher{Backend: fixture.CPU(t, cpu.Options{})}
	e := open(t, model, engine.Options{Backend: watcher, Draft: model, DraftTokens: 1, StateCheckpoints: 1})
	for first := range 3 {
		succeed(t, e.GenerateTokens(t.Context(), slices.Repeat([]int{first}, 40), forTokens(3)))
	}
	require.Equal(t, 1+1, watcher.slots, "a running request and a checkpoint")
}

func TestThreadsAreRefusedBesideABackend(t *testing.T) {
	_, err := engine.Open(t.Context(), fixture.Path("llama"), engine.Options{Backend: fixture.CPU(t, cpu.Options{}), Threads: 2})
	require.ErrorIs(t, err, speculative.ErrInvalid)
	require.ErrorContains(t, err, "Threads")
}

// A soleToken is a mask that allows nothing else.
type soleToken int

func (s soleToken) Apply(bias []float32) error {
	for token := range bias {
		if !s.Accept(token) {
			bias[token] = float32(math.Inf(-1))
		}
	}
	return nil
}

func (s soleToken) Accept(token int) bool { return token == int(s) }

func (soleToken) Rewind(int) {}

func TestARequestsMaskLimitsItsTokens(t *testing.T) {
	inBubble(t, engine.Config{}, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		got := succeed(t, e.GenerateTokens(t.Context(), []int{1}, engine.Request{MaxTokens: 3, Mask: soleToken(7)}))
		require.Equal(t, []int{7, 7, 7}, got.tokens)
	})
}

func TestQueuedIsCalledOnceBeforeAnyDelta(t *testing.T) {
	inBubble(t, engine.Config{}, func(t *testing.T, e *engine.Engine, _ *slowTarget) {
		var events []string
		for _, err := range e.GenerateTokens(t.Context(), []int{1}, engine.Request{MaxTokens: 2, Queued: func() { events = append(events, "accepted") }}) {
			require.NoError(t, err)
			events = append(events, "delta")
		}
		require.Equal(t, []string{"accepted", "delta", "delta"}, events)
	})
}

func TestEveryEndTokenEndsTheOutput(t *testing.T) {
	type object = map[string]any
	want := recordedCases(t, "kimi", "cases")[0]
	end := want.Tokens[2]
	ends := []int{end - 1, end, end + 1}
	length := 1 + slices.IndexFunc(want.Tokens, func(token int) bool { return slices.Contains(ends, token) })
	require.Equal(t, end, want.Tokens[length-1], "the one in the middle of the list")

	text := fixture.JSON[object](t, fixture.Path("kimi", "config.json"))["text_config"].(object)
	text["eos_token_id"] = ends
	for place, edit := range map[string]object{"at the top": {"eos_token_id": ends}, "in text_config": {"text_config": text}} {
		dir := fixture.Copy(t, "kimi")
		fixture.EditJSON(t, dir, "config.json", edit)
		got := succeed(t, open(t, dir, engine.Options{CacheType: quant.F32}).GenerateTokens(t.Context(), want.Prompt, engine.Request{MaxTokens: 8}))
		require.Equal(t, want.Tokens[:length], got.tokens, place)
		require.Equal(t, speculative.FinishStop, got.summary.FinishReason)
	}
}

func TestDownloadsGoToTheCacheDir(t *testing.T) {
	hub := httptest.NewServer(serveTinyModel)
	defer hub.Close()
	t.Setenv("HF_HUB_OFFLINE", "")
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	cache := t.TempDir()
	open(t, "tiny/llama", engine.Options{Hub: engine.HubOptions{Endpoint: hub.URL, CacheDir: cache, Token: "unused"}})
	require.DirExists(t, filepath.Join(cache, "models--tiny--llama"))
}
