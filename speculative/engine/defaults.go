package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/internal/checkpoint"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
)

const generationFile = "generation_config.json"

type endTokens struct {
	EndTokens pyjson.Counts `json:"eos_token_id"`
	Text      struct {
		EndTokens pyjson.Counts `json:"eos_token_id"`
	} `json:"text_config"`
}

type generationConfig struct {
	EndTokens         pyjson.Counts `json:"eos_token_id"`
	Sample            *bool         `json:"do_sample"`
	Temperature       *float64      `json:"temperature"`
	TopK              pyjson.Count  `json:"top_k"`
	TopP              float64       `json:"top_p"`
	MinP              float64       `json:"min_p"`
	RepetitionPenalty float64       `json:"repetition_penalty"`
	MaxTokens         pyjson.Count  `json:"max_new_tokens"`
}

// neutralValues are the settings that transformers would apply and eaglet does
// not, each with the value at which it does nothing.
var neutralValues = map[string]string{
	"num_beams": "1", "typical_p": "1", "no_repeat_ngram_size": "0", "min_length": "0", "min_new_tokens": "0",
	"suppress_tokens": "[]", "begin_suppress_tokens": "[]", "bad_words_ids": "[]", "sequence_bias": "[]", "stop_strings": "[]",
}

// readDefaults reads generation_config.json, if any, and lists its keys that are
// ignored. Checkpoints disagree with themselves about end tokens, so those of every file count.
func readDefaults(dir string, tokenizer *chat.Tokenizer) (d Defaults, ignored []string, err error) {
	var model endTokens
	if _, err := checkpoint.ReadJSON(dir, checkpoint.ConfigFile, &model); err != nil {
		return d, nil, err
	}
	var c generationConfig
	text, err := checkpoint.ReadJSON(dir, generationFile, &c)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return d, nil, err
	}
	ends := slices.Concat(c.EndTokens, model.EndTokens, model.Text.EndTokens)
	if tokenizer != nil {
		ends = append(ends, tokenizer.EndTokens()...)
	}
	slices.Sort(ends)
	d = Defaults{
		Sampling: speculative.Sampling{
			Temperature: c.temperature(), TopK: max(int(c.TopK), 0), TopP: c.TopP, MinP: c.MinP, RepetitionPenalty: c.RepetitionPenalty,
		},
		MaxTokens: int(c.MaxTokens),
		EndTokens: slices.Compact(ends),
	}
	if err = d.Sampling.Check(1); d.MaxTokens < 0 {
		err = fmt.Errorf("max_new_tokens is %d; it must not be negative", d.MaxTokens)
	}
	if err != nil {
		return d, nil, fmt.Errorf("%s: %w", filepath.Join(dir, generationFile), err)
	}
	return d, ignoredKeys(text), nil
}

func ignoredKeys(text []byte) (keys []string) {
	var values map[string]any
	_ = pyjson.Unmarshal(text, &values) // fails only where there is no file, or for a NaN, which it skips
	for _, key := range slices.Sorted(maps.Keys(neutralValues)) {
		if value := values[key]; value != nil && fmt.Sprint(value) != neutralValues[key] {
			keys = append(keys, key)
		}
	}
	return keys
}

func (c generationConfig) temperature() float64 {
	switch {
	case c.Sample != nil && !*c.Sample:
		return 0
	case c.Temperature != nil:
		return *c.Temperature
	case c.Sample != nil:
		return 1
	}
	return 0
}
