package engine

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// unsupportedKeys returns the keys of generation_config.json that [generationConfig] does not
// read, unless they are known to be harmless.
func unsupportedKeys(text []byte) (keys []string) {
	var values map[string]json.RawMessage
	_ = pyjson.Unmarshal(text, &values) // fails only where there is no file
	for field := range reflect.TypeFor[generationConfig]().Fields() {
		delete(values, field.Tag.Get("json"))
	}
	for key, raw := range values {
		var value any
		if json.Unmarshal(raw, &value) != nil || value != nil && !harmless(key, fmt.Sprint(value)) {
			keys = append(keys, key)
		}
	}
	return keys
}

// harmless reports whether a setting, with this value, leaves transformers' tokens as they are.
func harmless(key, value string) bool {
	switch key {
	// These describe the file, or tokens that only pad a batch or start an empty prompt.
	case "transformers_version", "bos_token_id", "pad_token_id", "decoder_start_token_id":
		return true
	// These choose what is returned beside the tokens.
	case "output_attentions", "output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate", "renormalize_logits":
		return true
	// These affect only speed and memory.
	case "use_cache", "cache_implementation", "cache_config", "max_cache_len", "return_legacy_cache", "compile_config", "disable_compile",
		"continuous_batching_config", "prefill_chunk_size", "low_memory", "use_mtp", "is_assistant", "speculation_type",
		"num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold", "assistant_early_exit",
		"assistant_lookbehind", "target_lookbehind", "prompt_lookup_num_tokens", "max_matching_ngram_size":
		return true
	// The rest do nothing at one value.
	case "num_beams", "num_beam_groups", "num_return_sequences", "length_penalty", "typical_p", "guidance_scale", "encoder_repetition_penalty":
		return value == "1"
	case "min_length", "min_new_tokens", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff",
		"diversity_penalty", "penalty_alpha":
		return value == "0"
	case "early_stopping", "remove_invalid_values", "token_healing":
		return value == "false"
	case "begin_suppress_tokens", "forced_decoder_ids", "force_words_ids", "constraints":
		return value == "[]"
	}
	return strings.HasPrefix(key, "_") // such as _from_model_config
}
