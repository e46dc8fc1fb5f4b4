package serving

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

// readSampling returns the model's defaults, overridden by the fields that are given.
func readSampling(body Object, info engine.Info) *speculative.Sampling {
	s := info.Defaults.Sampling
	body.Number("temperature", 0, 100, &s.Temperature)
	body.Number("min_p", 0, 1, &s.MinP)
	body.Number("presence_penalty", -2, 2, &s.PresencePenalty)
	body.Number("frequency_penalty", -2, 2, &s.FrequencyPenalty)
	body.Number("repetition_penalty", 0.01, 100, &s.RepetitionPenalty)
	if body.Integer("top_k", -1, math.MaxInt, &s.TopK) {
		s.TopK = max(s.TopK, 0)
	}
	if body.Number("top_p", 0, 1, &s.TopP) && s.TopP == 0 {
		s.TopK = 1 // the smallest nucleus, whereas a TopP of 0 keeps every token
	}
	if body.Has("logit_bias") {
		s.Bias = readBias(body, info)
	}
	s.Seed = readSeed(body)
	return &s
}

// readBias adds to the model's own bias, so that tokens which the model suppresses stay suppressed.
func readBias(body Object, info engine.Info) map[int]float32 {
	var given map[string]float64
	body.Read("logit_bias", "an object from token ids to numbers", &given)
	bias := make(map[int]float32)
	maps.Copy(bias, info.Defaults.Sampling.Bias)
	for _, key := range slices.Sorted(maps.Keys(given)) {
		token, err := strconv.Atoi(key)
		if err != nil || token < 0 || token >= info.Vocabulary {
			body.Invalid("logit_bias", "has the key %q; token ids are from 0 to %d", key, info.Vocabulary-1)
			break
		}
		if math.Abs(given[key]) > 100 {
			body.Invalid("logit_bias", "of token %d is %v; it must be from -100 to 100", token, given[key])
			break
		}
		bias[token] = info.Defaults.Sampling.Bias[token] + float32(given[key])
	}
	return bias
}

// readSeed takes any 64 bits, signed or not.
func readSeed(body Object) uint64 {
	var unsigned uint64
	var signed pyjson.Whole
	switch {
	case body.Try("seed", &unsigned):
		return unsigned
	case body.Read("seed", "a 64-bit integer", &signed):
		return uint64(signed)
	}
	return rand.Uint64()
}
