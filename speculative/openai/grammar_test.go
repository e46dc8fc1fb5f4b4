package openai_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
	"github.com/eaglet/eaglet/speculative/spectest"
)

// ordered has its keys out of alphabetical order, and one value for each.
const ordered = `{"type": "object", "properties": {"z": {"const": 1}, "a": {"enum": ["é"]}}, "required": ["a", "z"], "additionalProperties": false}`

func schemaFormat(schema string, more ...string) string {
	return `"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": ` + schema + strings.Join(more, "") + `}}`
}

func structured(fields string) string { return `"structured_outputs": {` + fields + `}` }

func toolWith(name, schema string, strict bool) string {
	return `{"type": "function", "function": {"name": "` + name + `", "strict": ` + strconv.FormatBool(strict) + `, "parameters": ` + schema + `}}`
}

func function(name string) string {
	return `{"type": "function", "function": {"name": "` + name + `"}}`
}

func allowedTools(mode string, tools ...string) string {
	return `"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "` + mode + `", "tools": [` + strings.Join(tools, ",") + `]}}`
}

const orderedText = `^\{\s*"z":\s*1,\s*"a":\s*"é"\s*\}$`

func TestOutputFollowsItsFormat(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	// The bias makes the model close an object when it may.
	const closing = `"logit_bias": {"125": 2, "123": 1, "34": 1, "44": 1, "58": 1}, "max_tokens": 100`
	for fields, want := range map[string]string{
		schemaFormat(ordered): orderedText,
		schemaFormat(ordered, `, "strict": true, "description": "d"`):           orderedText,
		schemaFormat(ordered, `, "strict": false`):                              orderedText,
		`"response_format": {"type": "json_object"}`:                            `^\{\}$`,
		structured(`"json": ` + ordered):                                        orderedText,
		structured(`"json": ` + strconv.Quote(ordered)):                         orderedText,
		structured(`"json_object": true, "regex": null`):                        `^\{\}$`,
		structured(`"regex": "[x-z]{2}\\d", "json_object": false`):              `^[x-z]{2}\d$`,
		structured(`"choice": ["yes", "yew"], "disable_fallback": true`):        `^ye[sw]$`,
		structured(`"choice": ["a"]`) + `, "response_format": {"type": "text"}`: `^a$`,
	} {
		t.Run(fields, func(t *testing.T) {
			for _, c := range bothWays(t, h, chatPath, hello, fields, closing, `"n": 2`).Choices {
				require.Regexp(t, want, c.Message.Content)
				require.Equal(t, []string{"A greeting.", "stop"}, []string{c.Message.Reasoning, c.FinishReason})
			}
			for _, c := range bothWays(t, h, completionsPath, `"prompt": ["1 2", "3"]`, fields, closing).Choices {
				require.Regexp(t, want, c.Text)
				require.Equal(t, "stop", c.FinishReason)
			}
		})
	}
	require.Equal(t, "length", bothWays(t, h, chatPath, hello, schemaFormat(ordered), `"max_tokens": 15`).Choices[0].FinishReason)
}

func TestToolChoice(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	both := `"tools": [` + toolWith("weather", `{"type": "object"}`, false) + "," + toolWith("order", ordered, true) + `]`
	for fields, want := range map[string][]string{
		weather + `, "parallel_tool_calls": true`:                                                {"weather", "weather"},
		weather + `, "parallel_tool_calls": false`:                                               {"weather"},
		weather + `, "tool_choice": "required"`:                                                  {"weather", "weather"},
		weather + `, "tool_choice": "none"`:                                                      nil,
		weather + `, ` + allowedTools("auto", function("weather")):                               {"weather", "weather"},
		weather + `, "tool_choice": ` + function("weather"):                                      {"weather"},
		hello + `, "tool_choice": "auto"`:                                                        nil,
		hello + `, "tool_choice": ` + function("order"):                                          {"order"},
		hello + `, ` + allowedTools("auto", function("order")):                                   nil,
		hello + `, "parallel_tool_calls": false, ` + allowedTools("required", function("order")): {"order"},
	} {
		t.Run(fields, func(t *testing.T) {
			c := bothWays(t, h, chatPath, fields, both).Choices[0]
			var names []string
			for _, call := range c.Message.ToolCalls {
				if names = append(names, call.Function.Name); call.Function.Name == "order" {
					require.Regexp(t, orderedText, call.Function.Arguments)
				}
			}
			require.Equal(t, want, names)
			require.Equal(t, map[bool]string{true: "stop", false: "tool_calls"}[want == nil], c.FinishReason)
		})
	}
	require.Equal(t, succeed(t, h, "/tokenize", hello, both).Tokens, succeed(t, h, "/tokenize", hello, both, `"tool_choice": "none"`).Tokens)
}

func TestAKeywordThatCannotBeEnforcedIsNamed(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	const schema = `{"type": "object", "properties": {"a": {"type": "array", "uniqueItems": true}}}`
	for fields, param := range map[string]string{
		schemaFormat(schema):            "response_format.json_schema.schema",
		structured(`"json": ` + schema): "structured_outputs.json",
		`"tools": [` + toolWith("f", schema, false) + "," + toolWith("g", schema, true) + `]`: "tools[1].function.parameters",
	} {
		f := refused(t, post(h, chatPath, hello, fields, `"stream": true`), http.StatusBadRequest)
		require.Equal(t, []string{param, "unsupported_parameter"}, []string{f.Param, f.Code})
		require.Contains(t, f.Message, "uniqueItems")
	}
	succeed(t, h, chatPath, hello, `"tools": [`+toolWith("f", schema, false)+`]`)
}

func TestToolsAreNotBlamedForAFormat(t *testing.T) {
	m := chattest.LoadModel(t, chattest.EditTokenizer(t, "smollm2", `"Ą"`, `"Ąx"`)) // which has no byte 4
	e, err := engine.New(&spectest.Target{Vocabulary: m.Tokenizer.Vocabulary(), MaxContext: 2048}, engine.Config{Tokenizer: m.Tokenizer, Template: m.Template})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	f := refused(t, post(openai.NewHandler(e, openai.Options{}), chatPath, hello, structured(`"choice": ["\u0004"]`), `"tools": [`+function("f")+`]`), http.StatusBadRequest)
	require.Contains(t, f.Message, "cannot spell")
	require.Empty(t, f.Param)
}
