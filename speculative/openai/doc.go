// Package openai serves an engine over HTTP, with OpenAI's chat completions, completions and Responses APIs.
//
// docs/serving.md lists the endpoints, the common fields and the errors. This page describes the
// fields that OpenAI lacks or treats differently.
//
// # Chat completions and completions
//
//   - max_completion_tokens overrides max_tokens. The default is the model's own, or else 16 for a
//     completion and the rest of the context for a chat.
//   - With n, the first choice of each prompt uses the seed, and the others use seeds derived from it.
//     Choices are ordered by prompt, and usage counts each prompt once.
//   - stop does not apply to reasoning or tool calls.
//   - Log probabilities are taken before bias, penalties and temperature, with up to 20 alternatives.
//     They cover every token, including reasoning and the end token. A part of a character is named
//     like bytes:\xc3, and a token without text like token_id:7.
//   - echo with logprobs scores the prompt, without reusing the cache. With echo, max_tokens may be 0.
//   - A schema in response_format is enforced whatever strict says. vLLM's structured_outputs works too,
//     with one of json, regex, choice and json_object.
//   - A tool_choice of allowed_tools removes the other tools from the prompt. Results of calls may come
//     in any order.
//   - prediction may be a plain string, and needs a request with one prompt. In usage,
//     accepted_prediction_tokens and rejected_prediction_tokens also count the draft's proposals.
//   - continue_final_message, or "partial": true in the last message, makes the answer continue that
//     message. add_generation_prompt and add_special_tokens work as in vLLM.
//   - A top_p of 0 keeps only the likeliest token, and logit_bias adds to the model's own bias.
//   - chat_template_kwargs may have up to 1,024 variables.
//
// # Tokenizing
//
// /tokenize takes a prompt with add_special_tokens, or messages with any field that shapes a chat's prompt. It
// returns tokens and count, and with return_token_strs also token_strs. A conversation may be longer than the
// context. /detokenize keeps the text of special tokens.
//
// # Reasoning in chat completions
//
// Reasoning is returned as both reasoning and reasoning_content, and is accepted as either.
//
//   - The effort is none, minimal, low, medium, high, xhigh or max. It comes from the first of
//     thinking.effort, reasoning_effort and reasoning.effort that is set. A template may ignore it.
//   - thinking.type, enable_thinking and reasoning.enabled turn reasoning on or off, and override the
//     effort. The request is refused if they disagree, or if the template cannot comply.
//   - A thinking.keep of "all" keeps the reasoning of earlier turns in the prompt, if the template can.
//   - A false include_reasoning or a true reasoning.exclude hides the reasoning. It still counts in usage.
//
// # Responses
//
//   - Input items may be messages, reasoning, function and custom tool calls and their outputs,
//     additional_tools and item_reference. A web_search_call is left out, and other types are refused.
//   - Any reasoning.summary but "none" repeats the whole reasoning as the summary. encrypted_content
//     also holds the reasoning, and is neither encrypted nor signed.
//   - A reasoning.context of "all_turns" keeps the reasoning of earlier turns, if the template can.
//   - A function is strict only if it says so. Tools with defer_loading are shown from the start.
//   - The model sees a custom tool as a function with one string, input. A regex format is enforced, but
//     a Lark grammar is only described. The input is sent in one piece, and is empty if it was cut off.
//   - The model sees a tool of a namespace as NAMESPACE__NAME.
//   - Log probabilities cover only the text before the first call.
package openai
