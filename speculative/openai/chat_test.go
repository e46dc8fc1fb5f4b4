package openai_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/openai"
)

func choicesOf(t *testing.T, body []byte) string {
	var r struct{ Choices json.RawMessage }
	require.NoError(t, json.Unmarshal(body, &r))
	return string(r.Choices)
}

func TestChat(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	require.JSONEq(t, `[{"index": 0, "finish_reason": "stop", "logprobs": null, "message":
		{"role": "assistant", "content": "Hi, 世界!", "refusal": null, "reasoning": "A greeting.", "reasoning_content": "A greeting."}}]`,
		choicesOf(t, post(h, chatPath, hello).Body.Bytes()))

	r := bothWays(t, h, chatPath, hello, `"n": 2`)
	require.Equal(t, "chat.completion", r.Object)
	prompt := len(succeed(t, h, "/tokenize", hello).Tokens)
	require.Equal(t, []int{prompt, 48, prompt + 48}, []int{r.Usage.Prompt, r.Usage.Completion, r.Usage.Total})
	for _, event := range events(t, h, chatPath, hello) {
		require.Equal(t, "chat.completion.chunk", event.Object)
		require.Nil(t, event.Usage)
	}
}

func TestUsageCountsTheDraft(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	// One token from the prompt, then a round that accepts three of four.
	require.Equal(t, map[string]int{"reasoning_tokens": 0, "accepted_prediction_tokens": 3, "rejected_prediction_tokens": 1},
		succeed(t, h, completionsPath, `"prompt": "1 2", "stop": "é"`).Usage.CompletionDetails)
	plain := succeed(t, h, chatPath, hello, `"no_draft": true`)
	require.Equal(t, "Hi, 世界!", plain.Choices[0].Message.Content)
	require.Equal(t, map[string]int{"reasoning_tokens": len("A greeting.") + 1, "accepted_prediction_tokens": 0, "rejected_prediction_tokens": 0}, plain.Usage.CompletionDetails)
}

func TestChatSettings(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	for fields, want := range map[string][3]string{
		`"max_tokens": 3`: {"A g", "", "length"},
		`"max_tokens": 3, "max_completion_tokens": 1.4e1`:                             {"A greeting.", "Hi", "length"},
		`"stop": ["greet", "界", ""]`:                                                  {"A greeting.", "Hi, 世", "stop"},
		`"thinking": {"type": "disabled"}`:                                            {"", "Hé.", "stop"},
		`"chat_template_kwargs": {"thinking": false}`:                                 {"", "Hé.", "stop"},
		`"chat_template_kwargs": {"thinking": true}, "thinking": {"type": "enabled"}`: {"A greeting.", "Hi, 世界!", "stop"},
		`"ignore_eos": true, "max_tokens": 24`:                                        {"A greeting.", "Hi, 世界!", "length"},
	} {
		t.Run(fields, func(t *testing.T) {
			c := bothWays(t, h, chatPath, hello, fields).Choices[0]
			require.Equal(t, want, [3]string{c.Message.Reasoning, c.Message.Content, c.FinishReason})
		})
	}
}

func TestToolCalls(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	require.JSONEq(t, `[{"index": 0, "finish_reason": "tool_calls", "logprobs": null, "message": {
		"role": "assistant", "content": null, "refusal": null, "reasoning": "Two cities.", "reasoning_content": "Two cities.", "tool_calls": [
			{"id": "functions.weather:0", "type": "function", "function": {"name": "weather", "arguments": "{\"city\": \"Oslo\"}"}},
			{"id": "functions.weather:1", "type": "function", "function": {"name": "weather", "arguments": "{\"city\": \"北京\"}"}}]}}]`,
		choicesOf(t, post(h, chatPath, weather, tools, `"tool_choice": "auto"`).Body.Bytes()))
	bothWays(t, h, chatPath, weather, tools)

	cut := bothWays(t, h, chatPath, weather, tools, `"max_tokens": 40`).Choices[0]
	require.Len(t, cut.Message.ToolCalls, 1)
	require.Equal(t, "length", cut.FinishReason)

	none := bothWays(t, h, chatPath, weather, tools, `"tool_choice": "none"`).Choices[0]
	require.Empty(t, none.Message.ToolCalls)
	require.Equal(t, "stop", none.FinishReason)
}

func TestChatLogprobs(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	content := bothWays(t, h, chatPath, hello, `"thinking": {"type": "disabled"}, "logprobs": true, "top_logprobs": 2`).Choices[0].Logprobs.Content
	var names []string
	var spelled []byte
	for _, token := range content {
		names, spelled = append(names, token.Token), append(spelled, token.Bytes...)
		require.Len(t, token.Top, 2)
		require.Equal(t, scored{token.Token, token.Logprob, token.Bytes, nil}, token.Top[0])
		require.InDelta(t, -30, token.Top[1].Logprob, 1e-6)
	}
	require.Equal(t, []string{"H", `bytes:\xc3`, `bytes:\xa9`, ".", "<|im_end|>"}, names)
	require.Equal(t, "Hé.<|im_end|>", string(spelled))
	require.Contains(t, post(h, chatPath, hello, `"logprobs": true`).Body.String(), `"bytes":[65],"top_logprobs":[]`)
}

func TestEveryPartOfAConversationReachesTheTemplate(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	ids, err := json.Marshal(succeed(t, h, "/tokenize", tools, `"messages": [
		{"role": "developer", "content": "Be brief."},
		{"role": "user", "name": "ann", "content": [{"type": "text", "text": "Wea"}, {"type": "text", "text": "ther?"}]},
		{"role": "assistant", "content": null, "refusal": null, "reasoning": "One.", "tool_calls": [
			{"id": "call_a", "index": 0, "type": "function", "function": {"name": "weather", "arguments": "{\"a\":1}"}}]},
		{"role": "tool", "tool_call_id": "call_a", "content": "sun"},
		{"role": "assistant", "content": "Sun.", "reasoning_content": "Two."}]`).Tokens)
	require.NoError(t, err)
	require.Equal(t, `<|im_system|>tool_declare<|im_middle|>[{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]<|im_end|>`+
		"<|im_system|>system<|im_middle|>Be brief.<|im_end|><|im_user|>ann<|im_middle|>Wea\nther?<|im_end|>"+
		"<|im_assistant|>assistant<|im_middle|><think>One.</think><|tool_calls_section_begin|>"+
		`<|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>{"a":1}<|tool_call_end|><|tool_calls_section_end|><|im_end|>`+
		"<|im_system|>tool<|im_middle|>## Return of functions.weather:0\nsun<|im_end|>"+
		"<|im_assistant|>assistant<|im_middle|><think>Two.</think>Sun.<|im_end|><|im_assistant|>assistant<|im_middle|><think>",
		succeed(t, h, "/detokenize", `"tokens": `+string(ids)).Prompt)
}
