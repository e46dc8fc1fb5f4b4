package openai_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/openai"
)

// faults gives, for each endpoint, fields that spoil a good request, and the param that the error must name.
var faults = []struct {
	path, good string
	params     map[string]string
}{
	{chatPath, hello, map[string]string{
		`"tool_choice": "required"`: "tool_choice",
		`"tool_choice": {"type": "function", "function": {"name": "weather"}}`:                   "tool_choice",
		`"tools": [{"type": "web_search"}]`:                                                      "tools[0].type",
		`"tools": [{"function": {"name": "f", "parameters": []}}]`:                               "tools[0].function.parameters",
		`"tools": [{"function": {"name": "f", "input_schema": {}}}]`:                             "tools[0].function.input_schema",
		`"tools": [{"function": {"name": "f"}, "parameters": {}}]`:                               "tools[0].parameters",
		`"tools": [{"function": {"name": "f", "parameters": {"type": "text"}}, "strict": true}]`: "tools[0].function.parameters",
		`"tools": [{"function": {}}]`:                                                            "tools[0].function.name",
		`"modalities": ["text", "audio"]`:                                                        "modalities",
		`"guided_regex": "a+"`:                                                                   "guided_regex",
		`"min_tokens": 3, "max_tokens": 2`:                                                       "min_tokens",
		`"temperature": -1`:                                                                      "temperature",
		`"temperature": "hot"`:                                                                   "temperature",
		`"top_p": 1.5`:                                                                           "top_p",
		`"n": 0`:                                                                                 "n",
		`"n": 129`:                                                                               "n",
		`"max_tokens": 0`:                                                                        "max_tokens",
		`"max_tokens": 1.5`:                                                                      "max_tokens",
		`"max_tokens": 1e30`:                                                                     "max_tokens",
		`"seed": "7"`:                                                                            "seed",
		`"stop": [1]`:                                                                            "stop",
		`"logit_bias": {"a": 1}`:                                                                 "logit_bias",
		`"logit_bias": {"99999": 1}`:                                                             "logit_bias",
		`"logit_bias": {"1": 101}`:                                                               "logit_bias",
		`"top_logprobs": 1`:                                                                      "top_logprobs",
		`"logprobs": true, "top_logprobs": 21`:                                                   "top_logprobs",
		`"thinking": {"type": "maybe"}`:                                                          "thinking.type",
		`"thinking": {"type": "enabled", "budget_tokens": 9}`:                                    "thinking.budget_tokens",
		`"min_tokens": -1`:                                                                       "min_tokens",
		`"reasoning_effort": "hard"`:                                                             "reasoning_effort",
		`"reasoning": {"effort": 3}`:                                                             "reasoning.effort",
		`"reasoning": {"max_tokens": 9}`:                                                         "reasoning.max_tokens",
		`"thinking": {"keep": "some"}`:                                                           "thinking.keep",
		`"thinking": {"type": "enabled"}, "enable_thinking": false`:                              "enable_thinking",
		`"enable_thinking": true, "reasoning": {"enabled": false}`:                               "reasoning.enabled",
		`"continue_final_message": true, "add_generation_prompt": true`:                          "add_generation_prompt",
		`"prediction": 7`:                                                                        "prediction",
		`"prediction": {"type": "content"}`:                                                      "prediction.content",
		`"prediction": {"type": "file", "content": "a"}`:                                         "prediction.type",
		`"prediction": {"content": [{"type": "image_url"}]}`:                                     "prediction.content[0].type",
		`"messages": [{"role": "system", "content": "a", "tools": [{}]}]`:                        "messages[0].tools",
		`"messages": [{"role": "assistant", "content": "a", "partial": true}, {"role": "user", "content": "b"}]`: "messages[0].partial",
		`"messages": null`:   "messages",
		`"messages": []`:     "messages",
		`"messages": [7]`:    "messages[0]",
		`"messages": [null]`: "messages[0].role",
		`"messages": [{"role": "robot", "content": "a"}]`:                                     "messages[0].role",
		`"messages": [{"role": "user"}]`:                                                      "messages[0].content",
		`"messages": [{"role": "tool", "content": "a"}]`:                                      "messages[0].tool_call_id",
		`"messages": [{"role": "assistant", "audio": {"id": "a"}}]`:                           "messages[0].audio",
		`"messages": [{"role": "assistant", "partial": true}]`:                                "messages[0].partial",
		`"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]`: "messages[0].content[0].type",
	}},
	{chatPath, hello + ", " + tools, map[string]string{
		`"tool_choice": "any"`:                "tool_choice",
		`"tool_choice": true`:                 "tool_choice",
		`"tool_choice": ` + function("other"): "tool_choice",
		`"tool_choice": {"type": "custom", "custom": {"name": "weather"}}`: "tool_choice.type",
		`"tool_choice": {"type": "function", "name": "weather"}`:           "tool_choice.function",
		`"tool_choice": {"type": "function", "function": {}}`:              "tool_choice.function.name",
		`"tool_choice": {"type": "allowed_tools"}`:                         "tool_choice.allowed_tools",
		allowedTools("often", function("weather")):                         "tool_choice.allowed_tools.mode",
		allowedTools("auto", function("other")):                            "tool_choice",
		allowedTools("required"):                                           "tool_choice",
		`"tool_choice": "required", "ignore_eos": true`:                    "ignore_eos",
		`"ignore_eos": true, "tools": [` + toolWith("f", `{}`, true) + `]`: "ignore_eos",
		`"parallel_tool_calls": "no"`:                                      "parallel_tool_calls",
		`"tools": [{"function": {"name": "f", "strict": 1}}]`:              "tools[0].function.strict",
		`"tools": [` + toolWith("f", `{"type": "text"}`, true) + `]`:       "tools[0].function.parameters",
	}},
	{chatPath, hello, formatFaults},
	{completionsPath, `"prompt": "1 2"`, formatFaults},
	{completionsPath, `"prompt": "1 2"`, map[string]string{
		`"prompt": ["a", "b"], "prediction": "c"`: "prediction",
		`"best_of": 2`:                  "best_of",
		`"suffix": "a"`:                 "suffix",
		`"max_tokens": 0`:               "max_tokens",
		`"logprobs": true`:              "logprobs",
		`"prompt": null`:                "prompt",
		`"prompt": [1, "a"]`:            "prompt",
		`"prompt": [1, null]`:           "prompt",
		`"prompt": ["a", null]`:         "prompt",
		`"prompt": []`:                  "prompt",
		`"prompt": [[1], []]`:           "prompt",
		`"prompt": [[1], [99999]]`:      "prompt",
		`"prompt": ["a", "b"], "n": 65`: "prompt",
	}},
	{"/tokenize", `"prompt": "a"`, map[string]string{hello: "prompt", `"prompt": 1`: "prompt"}},
	{"/tokenize", hello, map[string]string{`"chat_template": "a"`: "chat_template", `"reasoning_effort": "hard"`: "reasoning_effort"}},
	{"/detokenize", `"tokens": [1]`, map[string]string{`"tokens": [-1]`: "tokens", `"tokens": [99999]`: "tokens", `"tokens": null`: "tokens"}},
}

var formatFaults = map[string]string{
	`"response_format": "json"`:                                                 "response_format",
	`"response_format": {}`:                                                     "response_format.type",
	`"response_format": {"type": "xml"}`:                                        "response_format.type",
	`"response_format": {"type": "json_object", "schema": {}}`:                  "response_format.schema",
	`"response_format": {"type": "json_schema"}`:                                "response_format.json_schema",
	`"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}`: "response_format.json_schema.name",
	`"response_format": {"type": "json_schema", "json_schema": {"name": "n"}}`:  "response_format.json_schema.schema",
	`"response_format": {"type": "text", "json_schema": {}}`:                    "response_format.json_schema",
	schemaFormat(`[]`):                                     "response_format.json_schema.schema",
	schemaFormat(`{"$ref": "#/missing"}`):                  "response_format.json_schema.schema",
	schemaFormat(`{}`, `, "strict": "yes"`):                "response_format.json_schema.strict",
	schemaFormat(`{}`) + ", " + structured(`"regex": "a"`): "structured_outputs",
	schemaFormat(`{}`) + `, "ignore_eos": true`:            "ignore_eos",
	structured(``): "structured_outputs",
	structured(`"regex": "a", "choice": ["a"]`):              "structured_outputs",
	structured(`"json": "{"`):                                "structured_outputs.json",
	structured(`"json": 1`):                                  "structured_outputs.json",
	structured(`"regex": "("`):                               "structured_outputs.regex",
	structured(`"choice": []`):                               "structured_outputs.choice",
	structured(`"choice": ["a", null]`):                      "structured_outputs.choice",
	structured(`"grammar": "root ::= a"`):                    "structured_outputs.grammar",
	structured(`"json": {}, "whitespace_pattern": " "`):      "structured_outputs.whitespace_pattern",
	structured(`"json": {}, "disable_any_whitespace": true`): "structured_outputs.disable_any_whitespace",
}

func TestABadFieldIsNamed(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	for _, endpoint := range faults {
		succeed(t, h, endpoint.path, endpoint.good)
		for fields, param := range endpoint.params {
			t.Run(fields, func(t *testing.T) {
				f := refused(t, post(h, endpoint.path, endpoint.good, fields), http.StatusBadRequest)
				require.Equal(t, []string{param, "invalid_request_error"}, []string{f.Param, f.Type})
				require.True(t, strings.HasPrefix(f.Message, param+" "), f.Message)
			})
		}
	}
}

func TestHarmlessFieldsPass(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	w := call(h, http.MethodPost, chatPath, "\ufeff{"+hello+`, "user": "ann", "metadata": {"a": "b"}, "store": true, "audio": null,
		"temperature": null, "response_format": {"type":"text"}, "best_of": 1.0, "min_tokens": 0, "tools": [], "tool_choice": "none",
		"parallel_tool_calls": false, "stop": "", "logit_bias": {}, "logprobs": false, "top_logprobs": 0, "max_tokens": 10000.0}`)
	require.Equal(t, "Hi, 世界!", decode(t, w, http.StatusOK).Choices[0].Message.Content)
}

func TestBadBodies(t *testing.T) {
	h := scriptedHandler(t, openai.Options{MaxBodyBytes: 100})
	for _, body := range []string{"", "null", "[]", `{"prompt": "a"`, `{"prompt": "a"} {}`, "{\"prompt\": \"\xff\"}"} {
		require.Equal(t, "invalid_json", refused(t, call(h, http.MethodPost, completionsPath, body), http.StatusBadRequest).Code, body)
	}
	full := `{"prompt": "a"}` + strings.Repeat(" ", 85)
	decode(t, call(h, http.MethodPost, completionsPath, full), http.StatusOK)
	require.Contains(t, refused(t, call(h, http.MethodPost, completionsPath, full+" "), http.StatusRequestEntityTooLarge).Message, "100 bytes")
	longText := `"tokens": [265, 265, 265, 265]`
	require.Contains(t, refused(t, post(h, "/detokenize", longText), http.StatusBadRequest).Message, "the limit is 100")
}

func TestTheEnginesRefusalsComeBeforeAStream(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	f := refused(t, post(h, completionsPath, `"stream": true, "prompt": ["1 2", `+tooLong+`]`), http.StatusBadRequest)
	require.Equal(t, []string{"context_length_exceeded", "prompt"}, []string{f.Code, f.Param})
	f = refused(t, post(h, completionsPath, `"stream": true, "prompt": "1 2", "stop": `+tooLong), http.StatusBadRequest)
	require.Contains(t, f.Message, "stop string")
	f = refused(t, post(h, chatPath, hello, `"stream": true, "chat_template_kwargs": {"messages": []}`), http.StatusBadRequest)
	require.Contains(t, f.Message, "reserved")
}

func FuzzRequests(f *testing.F) {
	for i, endpoint := range faults {
		f.Add(uint8(i), endpoint.good)
		for fields := range endpoint.params {
			f.Add(uint8(i), endpoint.good+", "+fields)
		}
	}
	h := scriptedHandler(f, openai.Options{MaxChoices: 4})
	f.Fuzz(func(t *testing.T, endpoint uint8, fields string) {
		w := post(h, faults[int(endpoint)%len(faults)].path, fields)
		if !strings.Contains(w.Body.String(), "not finite") { // which the script does on purpose
			require.Less(t, w.Code, http.StatusInternalServerError, w.Body.String())
		}
	})
}
