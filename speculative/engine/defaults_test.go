package engine_test

import (
	"bytes"
	"log/slog"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

type settings = map[string]any

// withGeneration opens the tiny Llama with these settings, and returns its log too.
func withGeneration(t *testing.T, changes settings) (*engine.Engine, string) {
	dir := addTokenizer(t, fixture.Copy(t, "llama"), "unknowns") // its end token is 2
	fixture.EditJSON(t, dir, "config.json", settings{"eos_token_id": 9})
	fixture.EditJSON(t, dir, "generation_config.json", settings{"eos_token_id": 9})
	fixture.EditJSON(t, dir, "generation_config.json", changes)
	var log bytes.Buffer
	e := open(t, dir, engine.Options{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	return e, log.String()
}

func TestDefaultsComeFromEveryFile(t *testing.T) {
	type sampling = speculative.Sampling
	ends, banned := []int{2, 9}, float32(math.Inf(-1))
	for _, c := range []struct {
		edit settings
		want engine.Defaults
	}{
		{settings{"eos_token_id": []any{nil}}, engine.Defaults{EndTokens: ends}},
		{settings{"eos_token_id": []int{7, 9}, "do_sample": false, "temperature": 0.7}, engine.Defaults{EndTokens: []int{2, 7, 9}}},
		{settings{"eos_token_id": nil, "do_sample": true, "top_k": -1}, engine.Defaults{Sampling: sampling{Temperature: 1}, EndTokens: ends}},
		{
			settings{"temperature": 0.6, "top_k": 20, "top_p": 0.95, "repetition_penalty": 1.1, "max_new_tokens": 5},
			engine.Defaults{Sampling: sampling{Temperature: 0.6, TopK: 20, TopP: 0.95, RepetitionPenalty: 1.1}, MaxTokens: 5, EndTokens: ends},
		},
		{
			settings{"presence_penalty": 1.5, "frequency_penalty": 0.5, "max_length": 40, "stop_strings": "a"},
			engine.Defaults{Sampling: sampling{PresencePenalty: 1.5, FrequencyPenalty: 0.5}, MaxLength: 40, EndTokens: ends, Stop: []string{"a"}},
		},
		{settings{"max_length": 1e30, "stop_strings": []string{"a", "b"}}, engine.Defaults{EndTokens: ends, Stop: []string{"a", "b"}}},
		{
			settings{"suppress_tokens": []int{4, 1e6}, "bad_words_ids": [][]int{{5}, {9}}, "sequence_bias": [][]any{{[]int{6}, -1.5}, {[]int{4}, 3}}},
			engine.Defaults{Sampling: sampling{Bias: map[int]float32{4: banned, 5: banned, 6: -1.5}}, EndTokens: ends},
		},
	} {
		e, log := withGeneration(t, c.edit)
		got := e.Info().Defaults
		got.Sampling.Seed = 0
		require.Equal(t, c.want, got)
		require.Empty(t, log)
	}
}

func TestSettingsThatAreNotAppliedAreNamed(t *testing.T) {
	_, log := withGeneration(t, settings{
		"num_beams": 1, "min_length": nil, "typical_p": 1.0, "epsilon_cutoff": 0, "use_cache": false, "_commit_hash": "a",
		"pad_token_id": 3, "begin_suppress_tokens": []int{}, "remove_invalid_values": false, "a_new_null": nil,
	})
	require.Empty(t, log)
	for key, value := range (settings{
		"num_beams": 4, "epsilon_cutoff": 3e-4, "eta_cutoff": 3e-4, "top_h": 0.4, "forced_eos_token_id": 0, "guidance_scale": 1.5,
		"max_time": 10, "exponential_decay_length_penalty": []any{4, 1.1}, "watermarking_config": settings{}, "a_new_key": false,
		"begin_suppress_tokens": []int{4}, "bad_words_ids": [][]int{{4}, {5, 6}}, "sequence_bias": settings{"(4,)": 1}, "stop_strings": []string{""},
	}) {
		_, log := withGeneration(t, settings{key: value})
		require.Contains(t, log, "keys=["+key+"]")
	}
}

func TestABadSettingIsAnError(t *testing.T) {
	for want, change := range map[string]settings{
		"top-p is 1.5": {"top_p": 1.5}, "max_length is -1": {"max_length": -1}, "presence_penalty": {"presence_penalty": "high"},
	} {
		dir := fixture.Copy(t, "llama")
		fixture.EditJSON(t, dir, "generation_config.json", change)
		_, err := engine.Open(t.Context(), dir, engine.Options{})
		requireOneLine(t, err, "generation_config.json", want)
	}
}

func TestDefaultsReachTheOutput(t *testing.T) {
	prompt, req := []int{1, 5, 7}, engine.Request{MaxTokens: 20, IgnoreEnd: true}
	ask := func(changes settings, req engine.Request) reply {
		e, _ := withGeneration(t, changes)
		return succeed(t, e.GenerateTokens(t.Context(), prompt, req))
	}
	plain := ask(nil, req)

	for _, token := range ask(settings{"suppress_tokens": plain.tokens}, req).tokens {
		require.NotContains(t, plain.tokens, token)
	}
	distinct := func(tokens []int) int { return len(slices.Compact(slices.Sorted(slices.Values(tokens)))) }
	long := engine.Request{MaxTokens: 100, IgnoreEnd: true}
	require.Less(t, distinct(ask(nil, long).tokens), 100)
	require.Equal(t, 100, distinct(ask(settings{"presence_penalty": 1000}, long).tokens))

	// max_length counts the prompt, and gives way to any limit on the output alone.
	unlimited := engine.Request{IgnoreEnd: true}
	require.Equal(t, plain.tokens[:7], ask(settings{"max_length": 10}, unlimited).tokens)
	require.Len(t, ask(settings{"max_length": 10, "max_new_tokens": 12}, unlimited).tokens, 12)
	require.Equal(t, plain.tokens, ask(settings{"max_length": 3}, req).tokens)
	e, _ := withGeneration(t, settings{"max_length": 3})
	err := failure(t, e.GenerateTokens(t.Context(), prompt, unlimited))
	require.ErrorIs(t, err, speculative.ErrContextLength)
	require.ErrorContains(t, err, "max_length of 3")

	stop := settings{"stop_strings": plain.text}
	require.Empty(t, ask(stop, req).text)
	req.Stop = []string{}
	require.Equal(t, plain.text, ask(stop, req).text)
}

func TestDefaultSamplingIsSeededAfresh(t *testing.T) {
	e, _ := withGeneration(t, settings{"temperature": 5, "max_new_tokens": 30})
	ask := func(sampling *speculative.Sampling) []int {
		return succeed(t, e.GenerateTokens(t.Context(), []int{1}, engine.Request{Sampling: sampling, IgnoreEnd: true})).tokens
	}
	require.Len(t, ask(nil), 30)
	require.NotEqual(t, ask(nil), ask(nil))
	require.NotEqual(t, ask(new(e.Info().Defaults.Sampling)), ask(new(e.Info().Defaults.Sampling)))
	require.Equal(t, ask(&speculative.Sampling{Temperature: 5}), ask(&speculative.Sampling{Temperature: 5}), "0 is a seed like any other")
}
