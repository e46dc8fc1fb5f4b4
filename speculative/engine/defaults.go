package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/checkpoint"
)

const generationFile = "generation_config.json"

// Defaults holds the settings that apply where a [Request] leaves them out. [Open] reads them from the model's
// generation_config.json. It ignores other keys that could change the output, such as num_beams, and names them
// in a warning to the Logger.
type Defaults struct {
	// Sampling comes from temperature, top_k, top_p, min_p and the repetition, presence and frequency
	// penalties. It is greedy if do_sample is false, or if the file has neither do_sample nor a temperature.
	// Its Bias comes from suppress_tokens, and from the single tokens in bad_words_ids and sequence_bias. Its
	// Seed is drawn at random for each request.
	Sampling speculative.Sampling
	// MaxTokens comes from max_new_tokens, and limits the output. 0 means no limit.
	MaxTokens int
	// MaxLength comes from max_length, and limits the prompt and the output together. It applies only if
	// neither the request nor these defaults have MaxTokens. As in transformers, a prompt that reaches it is an
	// error.
	MaxLength int
	// EndTokens lists the tokens that end an answer. It joins those of generation_config.json, config.json and
	// the tokenizer.
	EndTokens []int
	// Stop comes from stop_strings. It applies to a request whose Stop and Grammar are both nil.
	Stop []string
}

// maxTokens returns the limit on the output after a prompt of so many tokens, or 0 for none.
func (d Defaults) maxTokens(requested, prompt int) (int, error) {
	if limit := cmp.Or(requested, d.MaxTokens); limit != 0 || d.MaxLength == 0 {
		return limit, nil
	}
	if prompt >= d.MaxLength {
		return 0, fault.Errorf(speculative.ErrContextLength, "the prompt has %d tokens, which leaves no room for output within the model's default max_length of %d; "+
			"a request that sets its own limit on output tokens may go past it", prompt, d.MaxLength)
	}
	return d.MaxLength - prompt, nil
}

type endTokens struct {
	EndTokens pyjson.Counts `json:"eos_token_id"`
	Text      struct {
		EndTokens pyjson.Counts `json:"eos_token_id"`
	} `json:"text_config"`
}

// generationConfig holds the supported keys of generation_config.json.
type generationConfig struct {
	EndTokens         pyjson.Counts `json:"eos_token_id"`
	Sample            *bool         `json:"do_sample"`
	Temperature       *float64      `json:"temperature"`
	TopK              pyjson.Count  `json:"top_k"`
	TopP              float64       `json:"top_p"`
	MinP              float64       `json:"min_p"`
	RepetitionPenalty float64       `json:"repetition_penalty"`
	PresencePenalty   float64       `json:"presence_penalty"`
	FrequencyPenalty  float64       `json:"frequency_penalty"`
	MaxTokens         pyjson.Count  `json:"max_new_tokens"`
	MaxLength         float64       `json:"max_length"`
	Suppressed        pyjson.Counts `json:"suppress_tokens"`
	// Only some forms of these are supported. Other forms are ignored with a warning.
	BadWords     json.RawMessage `json:"bad_words_ids"`
	SequenceBias json.RawMessage `json:"sequence_bias"`
	Stop         json.RawMessage `json:"stop_strings"`
}

// readDefaults reads generation_config.json, if there is one. It also lists the keys that it ignores in whole
// or in part. A checkpoint's files often disagree about end tokens, so those of every file count.
func readDefaults(dir string, tokenizer *chat.Tokenizer, vocabulary int) (d Defaults, ignored []string, err error) {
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
			Temperature: c.temperature(), TopK: max(int(c.TopK), 0), TopP: c.TopP, MinP: c.MinP,
			RepetitionPenalty: c.RepetitionPenalty, PresencePenalty: c.PresencePenalty, FrequencyPenalty: c.FrequencyPenalty,
		},
		MaxTokens: int(c.MaxTokens), MaxLength: int(min(c.MaxLength, math.MaxInt32)), EndTokens: slices.Compact(ends),
	}
	d.Sampling.Bias, ignored = c.bias(vocabulary, d.EndTokens)
	var whole bool
	if d.Stop, whole = c.stops(tokenizer != nil); !whole {
		ignored = append(ignored, "stop_strings")
	}
	if err = d.Sampling.Check(vocabulary); min(d.MaxTokens, d.MaxLength) < 0 {
		err = fmt.Errorf("max_new_tokens is %d and max_length is %d; neither may be negative", d.MaxTokens, d.MaxLength)
	}
	if err != nil {
		return d, nil, fault.In(err, "%s", filepath.Join(dir, generationFile))
	}
	return d, slices.Sorted(slices.Values(append(ignored, unsupportedKeys(text)...))), nil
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

// bias merges the settings that favour or ban single tokens. It also names the settings that have entries of
// several tokens, which it cannot apply.
func (c generationConfig) bias(vocabulary int, endTokens []int) (bias map[int]float32, partial []string) {
	add := func(token int, value float64) {
		if bias == nil {
			bias = map[int]float32{}
		}
		if token >= 0 && token < vocabulary { // no other can be chosen
			bias[token] += float32(value)
		}
	}
	for _, token := range c.Suppressed {
		add(token, math.Inf(-1))
	}
	if !eachOf(c.BadWords, func(word pyjson.Counts) bool {
		// As in transformers, this setting never bans an end token.
		if len(word) == 1 && !slices.Contains(endTokens, word[0]) {
			add(word[0], math.Inf(-1))
		}
		return len(word) == 1
	}) {
		partial = append(partial, "bad_words_ids")
	}
	if !eachOf(c.SequenceBias, func(pair [2]json.RawMessage) bool {
		var tokens pyjson.Counts
		var value float64
		single := json.Unmarshal(pair[0], &tokens) == nil && json.Unmarshal(pair[1], &value) == nil && len(tokens) == 1
		if single {
			add(tokens[0], value)
		}
		return single
	}) {
		partial = append(partial, "sequence_bias")
	}
	return bias, partial
}

// eachOf applies each element of a list that may be absent, and reports whether all were applied.
func eachOf[T any](list json.RawMessage, apply func(T) bool) (all bool) {
	var elements []T
	if list != nil && json.Unmarshal(list, &elements) != nil {
		return false
	}
	return len(slices.DeleteFunc(elements, apply)) == 0
}

// stops returns stop_strings, which is one string or a list, and reports whether it can be applied.
func (c generationConfig) stops(hasText bool) (stops []string, ok bool) {
	var one *string
	if json.Unmarshal(c.Stop, &one) == nil && one != nil {
		stops = []string{*one}
	} else if c.Stop != nil && json.Unmarshal(c.Stop, &stops) != nil {
		return nil, false
	}
	if checkStops(stops, hasText) != nil {
		return nil, false
	}
	return stops, true
}
