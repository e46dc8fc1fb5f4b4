package openai

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

const maxTopLogprobs = 20

// settings are what chats and completions have in common.
type settings struct {
	request             engine.Request
	grammarField        string // that gave the request its grammar
	n                   int
	stream, streamUsage bool
}

func (h *handler) readSettings(r incoming) settings {
	body := r.body
	s := settings{n: 1, stream: body.flag("stream"), request: engine.Request{
		Sampling:  h.readSampling(body),
		Stop:      readStop(body),
		IgnoreEnd: body.flag("ignore_eos"),
		NoDraft:   body.flag("no_draft"),
		CacheKey:  readCacheKey(r),
	}}
	s.request.Grammar, s.grammarField = readGrammar(body)
	body.integer("n", 1, h.opts.MaxChoices, &s.n)

	options := body.child("stream_options")
	s.streamUsage = options.flag("include_usage")
	options.ignore("include_obfuscation")
	options.only(map[string]string{"continuous_usage_stats": "false"})
	options.finish()

	body.ignore("metadata", "store", "service_tier", "prompt_cache_key", "prompt_cache_retention", "request_id")
	body.only(map[string]string{
		"best_of": "1", "use_beam_search": "false", "length_penalty": "1",
		"min_tokens": "0", "stop_token_ids": "[]", "bad_words": "[]", "include_stop_str_in_output": "false",
		"skip_special_tokens": "true", "spaces_between_special_tokens": "true", "priority": "0",
	})
	return s
}

// biasBytes is about what the bias holds, since a map keeps up to half of its slots free.
func (s settings) biasBytes() int { return 32 * len(s.request.Sampling.Bias) }

// choice returns the request for the i-th of the n choices. The first keeps the seed,
// so it is the same whatever n is.
func (s settings) choice(i int) engine.Request {
	request, sampling := s.request, *s.request.Sampling
	if i > 0 {
		sampling.Seed = rand.NewPCG(sampling.Seed, uint64(i)).Uint64()
	}
	request.Sampling = &sampling
	return request
}

// readSampling lays the fields that are given over the model's defaults.
func (h *handler) readSampling(body object) *speculative.Sampling {
	s := h.info.Defaults.Sampling
	body.number("temperature", 0, 100, &s.Temperature)
	body.number("min_p", 0, 1, &s.MinP)
	body.number("presence_penalty", -2, 2, &s.PresencePenalty)
	body.number("frequency_penalty", -2, 2, &s.FrequencyPenalty)
	body.number("repetition_penalty", 0.01, 100, &s.RepetitionPenalty)
	if body.integer("top_k", -1, math.MaxInt, &s.TopK) {
		s.TopK = max(s.TopK, 0)
	}
	if body.number("top_p", 0, 1, &s.TopP) && s.TopP == 0 {
		s.TopK = 1 // the smallest nucleus, whereas a TopP of 0 keeps every token
	}
	if body.has("logit_bias") {
		s.Bias = h.readBias(body)
	}
	s.Seed = readSeed(body)
	return &s
}

// readBias adds to the model's own bias, so that the tokens that it suppresses stay so.
func (h *handler) readBias(body object) map[int]float32 {
	var given map[string]float64
	body.read("logit_bias", "an object from token ids to numbers", &given)
	bias := make(map[int]float32)
	maps.Copy(bias, h.info.Defaults.Sampling.Bias)
	for _, key := range slices.Sorted(maps.Keys(given)) {
		token, err := strconv.Atoi(key)
		if err != nil || token < 0 || token >= h.info.Vocabulary {
			body.invalid("logit_bias", "has the key %q; token ids are from 0 to %d", key, h.info.Vocabulary-1)
			break
		}
		if math.Abs(given[key]) > 100 {
			body.invalid("logit_bias", "of token %d is %v; it must be from -100 to 100", token, given[key])
			break
		}
		bias[token] = h.info.Defaults.Sampling.Bias[token] + float32(given[key])
	}
	return bias
}

// readSeed takes any 64 bits, signed or not.
func readSeed(body object) uint64 {
	var unsigned uint64
	var signed pyjson.Whole
	switch {
	case body.try("seed", &unsigned):
		return unsigned
	case body.read("seed", "a 64-bit integer", &signed):
		return uint64(signed)
	}
	return rand.Uint64()
}

// readStop drops empty strings, which clients send to mean none. Nil leaves the model's default.
func readStop(body object) []string {
	if !body.has("stop") {
		return nil
	}
	stops := make([]string, 1)
	if !body.try("stop", &stops[0]) {
		body.read("stop", "a string or a list of strings", &stops)
	}
	return slices.DeleteFunc(stops, func(stop string) bool { return stop == "" })
}
