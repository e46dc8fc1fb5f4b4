package serving

import (
	"encoding/json"
	"slices"
	"strings"
)

// These tables have the fields of other servers that would change the answer, and that we lack.
// They are for [Object.Only], in every API. A field that matters only beside one of them is not listed.
var (
	promptExtensions = map[string]string{
		// vLLM
		"chat_template": "", "documents": "[]", "truncate_prompt_tokens": "", "prompt_embeds": "",
		// SGLang
		"input_ids": "", "session_params": "{}", "task": "",
	}
	outputExtensions = map[string]string{
		// vLLM
		"best_of": "1", "use_beam_search": "false", "length_penalty": "1", "stop_token_ids": "[]", "bad_words": "[]",
		"allowed_token_ids": "", "logits_processors": "[]", "vllm_xargs": "{}", "repetition_detection": "{}", "watermarking": "false",
		"include_stop_str_in_output": "false", "skip_special_tokens": "true", "spaces_between_special_tokens": "true",
		"thinking_token_budget": "-1", "prompt_logprobs": "", "logprob_token_ids": "[]", "kv_transfer_params": "{}",
		"return_token_ids": "false", "return_tokens_as_token_ids": "false", "return_prompt_text": "false",
		"guided_json": "", "guided_regex": "", "guided_choice": "", "guided_grammar": "", "guided_whitespace_pattern": "", "structural_tag": "",
		// SGLang
		"regex": "", "ebnf": "", "json_schema": "", "stop_regex": `"" or []`, "no_stop_trim": "false", "lora_path": "",
		"custom_logit_processor": "", "custom_params": "{}", "watermark": `{} or {"enabled": false}`,
		"separate_reasoning": "true", "stream_reasoning": "true", "return_hidden_states": "false", "return_routed_experts": "false",
		"return_prompt_token_ids": "false", "return_sampling_mask": "false", "return_meta_info": "false",
		// llama.cpp
		"grammar": `""`, "samplers": "[]", "lora": "[]", "n_predict": "-1", "n_cmpl": "1", "n_probs": "0", "n_indent": "0", "min_keep": "0 or 1",
		"repeat_penalty": "1", "typical_p": "1", "tfs_z": "1", "top_n_sigma": "-1 or 0", "mirostat": "0", "dynatemp_range": "0",
		"dry_multiplier": "0", "xtc_probability": "0", "adaptive_target": "-1", "t_max_predict_ms": "-1 or 0",
		"post_sampling_probs": "false", "return_tokens": "false", "response_fields": "[]",
		"reasoning_format": `"auto" or "deepseek"`, "reasoning_budget": "-1", "thinking_budget_tokens": "-1",
		// Qwen
		"thinking_budget": "-1",
	}
)

// ReadVariables reads vLLM's chat_template_kwargs. It leaves values as JSON, which keeps the order
// of keys and the form of numbers.
func ReadVariables(body Object) map[string]any {
	var given map[string]json.RawMessage
	body.Read("chat_template_kwargs", "an object", &given)
	variables := make(map[string]any, len(given))
	for name, value := range given {
		variables[name] = value
	}
	return variables
}

// ReadEffort returns a word for [chat.TemplateOptions.ReasoningEffort], or "" if there is none.
func ReadEffort(o Object, name string) string {
	efforts := []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}
	effort := o.Text(name)
	if effort != "" && !slices.Contains(efforts, effort) {
		o.Invalid(name, "is %q; it must be one of %s", effort, own(strings.Join(efforts, ", ")))
	}
	return effort
}

// ReadTexts reads a list of parts of the type "text".
func ReadTexts(o Object, name string) (texts []string) {
	for part := range o.Children(name, "a string or a list of parts") {
		part.Require("type")
		if kind := part.Text("type"); kind != "text" {
			part.Unsupported("type", "is %q; only text is supported", kind)
		}
		part.Require("text")
		part.Ignore("cache_control", "prompt_cache_breakpoint")
		texts = append(texts, part.Text("text"))
	}
	return texts
}

// readPrediction reads OpenAI's field, or just its text.
func readPrediction(body Object) (text string) {
	if !body.Has("prediction") || body.Try("prediction", &text) {
		return text
	}
	prediction := body.Child("prediction")
	defer prediction.Finish()
	prediction.Only(map[string]string{"type": `"content"`})
	if prediction.Require("content"); prediction.Try("content", &text) {
		return text
	}
	return strings.Join(ReadTexts(prediction, "content"), "")
}
