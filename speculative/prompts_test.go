package speculative_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
)

func logSoftmax(logits []float32) []float64 {
	total := 0.0
	for _, logit := range logits {
		total += math.Exp(float64(logit))
	}
	logprobs := make([]float64, len(logits))
	for i, logit := range logits {
		logprobs[i] = float64(logit) - math.Log(total)
	}
	return logprobs
}

func TestPromptLogprobs(t *testing.T) {
	target := new(spectest.Target)
	request := speculative.Request{Prompt: speculative.Chain(3, 23), MaxTokens: 6, TopLogprobs: 2}
	want := run(t, target, speculative.Options{}, request)
	require.Empty(t, want.PromptLogprobs())
	request.PromptLogprobs = true
	for _, chunk := range []int{1, 5, 22, 23, 100} {
		decoder := newDecoder(t, target, speculative.Options{PrefillChunk: chunk, Draft: modelDraft(t), DraftTokens: 2})
		g := start(t, decoder, request)
		for round := 0; !g.Done(); round++ {
			if decoder.Round(t.Context(), g); round == 2 {
				g.Pause()
			}
		}
		require.Equal(t, ids(want), ids(g))
		require.Zero(t, g.Stats().Reused)
		require.Len(t, g.PromptLogprobs(), len(request.Prompt))
		require.Equal(t, speculative.Token{ID: 3}, g.PromptLogprobs()[0])
		for i, token := range g.PromptLogprobs()[1:] {
			logprobs := logSoftmax(target.Logits(request.Prompt[:i+1]))
			require.Equal(t, request.Prompt[i+1], token.ID)
			require.InDelta(t, logprobs[token.ID], token.Logprob, 1e-9)
			require.InDelta(t, slices.Max(logprobs), token.Top[0].Logprob, 1e-9)
		}
	}
}

func TestPausingChangesNothing(t *testing.T) {
	request := speculative.Request{
		Prompt: speculative.Chain(0, 9), MaxTokens: 50, Logprobs: true, Mask: new(grammar),
		Sampling: speculative.Sampling{Temperature: 1, FrequencyPenalty: 0.5, Seed: 1},
	}
	want := run(t, &spectest.Target{}, speculative.Options{}, request)
	for _, every := range []int{2, 3, 7} {
		target := new(spectest.Target)
		decoder := newDecoder(t, target, speculative.Options{Draft: modelDraft(t), DraftTokens: 3, PrefillChunk: 40})
		request.Mask = new(grammar)
		g := start(t, decoder, request)
		for round := 1; !g.Done(); round++ {
			if decoder.Round(t.Context(), g); round%every == 0 {
				g.Pause()
				require.Zero(t, target.OpenSequences())
			}
		}
		require.NoError(t, g.Err())
		for i, token := range want.Tokens() {
			require.Equal(t, []any{token.ID, token.Logprob}, []any{g.Tokens()[i].ID, g.Tokens()[i].Logprob})
		}
		stats := g.Stats()
		require.Equal(t, 50, 1+stats.Rounds+stats.Accepted)
		require.Positive(t, stats.Accepted)
		require.Zero(t, stats.Reused)
	}
}

// A stepLog notes the tokens of each step.
type stepLog struct {
	*spectest.Target
	passes [][]int
}

func (l *stepLog) Forward(ctx context.Context, steps []speculative.Step) []speculative.Result {
	var sizes []int
	for _, step := range steps {
		sizes = append(sizes, len(step.Tokens))
	}
	l.passes = append(l.passes, sizes)
	return l.Target.Forward(ctx, steps)
}

func TestPromptsShareTheChunk(t *testing.T) {
	log := &stepLog{Target: new(spectest.Target)}
	request := func(first, length int) speculative.Request {
		return speculative.Request{Prompt: speculative.Chain(first, length), MaxTokens: 2}
	}
	runBatch(t, log, speculative.Options{PrefillChunk: 10}, request(0, 32), request(1, 40), request(2, 3))
	require.Equal(t, [][]int{{7, 3}, {10, 1}, {10}, {5, 5}, {1, 10}, {10}, {10}, {5}, {1}}, log.passes)
}
