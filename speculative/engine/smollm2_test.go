package engine_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestSmolLM2MatchesTransformers(t *testing.T) {
	requireTransformersText(t, open(t, fixture.Download(t, engine.Resolve, fixture.SmolLM2), engine.Options{CacheType: quant.F32}), "smollm2-135m.json")
}

// requireTransformersText compares a real model with what a script has recorded in that file.
func requireTransformersText(t *testing.T, e *engine.Engine, file string) {
	type oracle struct {
		Name, Raw, Text string
		Messages        []chat.Message
		Prompt          []int `json:"prompt_tokens"`
		Tokens          []int
		Logprobs        []float64
	}
	for _, want := range fixture.JSON[struct{ Cases []oracle }](t, fixture.Path(file)).Cases {
		t.Run(want.Name, func(t *testing.T) {
			req := engine.Request{MaxTokens: len(want.Tokens), Logprobs: true}
			deltas := e.Generate(t.Context(), want.Raw, req)
			if want.Messages != nil {
				deltas = e.Chat(t.Context(), want.Messages, req)
			}
			got := succeed(t, deltas)
			require.Equal(t, want.Prompt, got.summary.Prompt)
			require.Equal(t, want.Tokens, got.tokens)
			require.InDeltaSlice(t, want.Logprobs, got.logprobs, 1e-3)
			require.Equal(t, want.Text, got.text)

			worst := 0.0
			for i, logprob := range got.logprobs {
				worst = max(worst, logprob-want.Logprobs[i], want.Logprobs[i]-logprob)
			}
			t.Logf("%d prompt tokens; logprobs within %.1e", len(want.Prompt), worst)
		})
	}
}

// requireSoundText has a quantized SmolLM2 answer with the original as its draft.
func requireSoundText(t *testing.T, dir string, opts engine.Options) {
	question := []chat.Message{{Role: "user", Content: "What is the capital of France?"}}
	req := engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: 32, Logprobs: true}
	opts.Draft = engine.DraftNone
	plain := succeed(t, open(t, dir, opts).Chat(t.Context(), question, req))
	opts.Draft, opts.DraftTokens = fixture.Download(t, engine.Resolve, fixture.SmolLM2), 3
	drafted := succeed(t, open(t, dir, opts).Chat(t.Context(), question, req))
	t.Log(drafted.text)
	require.Contains(t, drafted.text, "Paris")
	require.Greater(t, drafted.summary.Stats.AccLen(), 1.5)
	require.Equal(t, plain.logprobs, drafted.logprobs)
}

func TestSmolLM2PackedAtLoad(t *testing.T) {
	for _, format := range []quant.Format{quant.Int8, quant.Int4, quant.FP8, quant.MXFP4, quant.NVFP4} {
		t.Run(string(format), func(t *testing.T) {
			requireSoundText(t, fixture.Download(t, engine.Resolve, fixture.SmolLM2), engine.Options{Quantize: format})
		})
	}
}

func TestSmolLM2QuantizedByTheMakers(t *testing.T) {
	dir := os.Getenv("EAGLET_TEST_QUANTIZED")
	if dir == "" {
		t.Skip("set EAGLET_TEST_QUANTIZED to the output of internal/testkit/oracle/smollm2_quantized.py")
	}
	for _, name := range []string{"quark-mxfp4", "modelopt-nvfp4", "ct-int4"} {
		t.Run(name, func(t *testing.T) { requireSoundText(t, filepath.Join(dir, name), engine.Options{}) })
	}
}
