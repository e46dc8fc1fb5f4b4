package engine

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"github.com/eaglet/eaglet/internal/checkpoint"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
)

type endTokens struct {
	EndTokens checkpoint.Counts `json:"eos_token_id"`
}

type generationConfig struct {
	EndTokens         checkpoint.Counts `json:"eos_token_id"`
	Sample            *bool             `json:"do_sample"`
	Temperature       *float64          `json:"temperature"`
	TopK              checkpoint.Count  `json:"top_k"`
	TopP              float64           `json:"top_p"`
	MinP              float64           `json:"min_p"`
	RepetitionPenalty float64           `json:"repetition_penalty"`
	MaxTokens         checkpoint.Count  `json:"max_new_tokens"`
}

// readDefaults reads generation_config.json, if any. Checkpoints disagree with
// themselves about end tokens, so those of every file count.
func readDefaults(dir string, tokenizer *chat.Tokenizer) (Defaults, error) {
	var model endTokens
	var c generationConfig
	_, modelErr := checkpoint.ReadJSON(dir, checkpoint.ConfigFile, &model)
	_, err := checkpoint.ReadJSON(dir, "generation_config.json", &c)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	ends := slices.Concat(c.EndTokens, model.EndTokens)
	if tokenizer != nil {
		ends = append(ends, tokenizer.EndTokens()...)
	}
	slices.Sort(ends)
	return Defaults{
		Sampling: speculative.Sampling{
			Temperature: c.temperature(), TopK: max(int(c.TopK), 0), TopP: c.TopP, MinP: c.MinP, RepetitionPenalty: c.RepetitionPenalty,
		},
		MaxTokens: int(c.MaxTokens),
		EndTokens: slices.Compact(ends),
	}, cmp.Or(modelErr, err)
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
