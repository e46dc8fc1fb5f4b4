package serving

// These tables list the unsupported fields of other servers that would change the answer. Every API passes
// them to [Object.Only]. A field that has an effect only together with one of these is not listed.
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

// These tables list the fields that change the output in one of our APIs. A client that sends one to another
// API expects the same effect, so [Object.Misplaced] refuses it there.
var (
	promptFields = map[string]string{
		"messages": "[]", "prompt": "", "input": "", "instructions": `""`, "system": `"" or []`, "previous_response_id": "", "tools": "[]",
		"continue_final_message": "false", "add_generation_prompt": "true", "add_special_tokens": "false", "suffix": `""`,
		"thinking": "{}", "enable_thinking": "", "reasoning": "{}", "reasoning_effort": "", "output_config": "{}",
	}
	outputFields = map[string]string{
		"n": "1", "max_tokens": "", "max_completion_tokens": "", "max_output_tokens": "", "stop": `"" or []`, "stop_sequences": "[]",
		"response_format": `{"type": "text"}`, "structured_outputs": "", "text": `{} or {"format": {"type": "text"}}`, "output_format": "",
		"tool_choice": `"auto" or "none"`, "parallel_tool_calls": "true", "functions": "[]", "function_call": `"none"`,
		"logprobs": "false", "top_logprobs": "0", "echo": "false", "include_reasoning": "true",
	}
	// MessageKeys belong to a message of chat completions, and are misplaced in the other APIs.
	MessageKeys = map[string]string{"tool_calls": "[]", "partial": "false"}
	// SchemaKeys hold a tool's schema in some API. They are checked when a tool has no schema in the right place.
	SchemaKeys = map[string]string{"parameters": "", "input_schema": ""}
)
