package engine_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestSmolLM2MatchesTransformers(t *testing.T) {
	e := open(t, fixture.Download(t), engine.Options{CacheType: quant.F32})
	type oracle struct {
		Name, Raw, Text string
		Messages        []chat.Message
		Prompt          []int `json:"prompt_tokens"`
		Tokens          []int
		Logprobs        []float64
	}
	for _, want := range fixture.JSON[struct{ Cases []oracle }](t, fixture.Path("smollm2-135m.json")).Cases {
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
