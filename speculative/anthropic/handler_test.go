package anthropic_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/internal/testkit/wiretest"
	"github.com/eaglet/eaglet/speculative/anthropic"
	"github.com/eaglet/eaglet/speculative/engine"
)

const (
	messagesPath, countPath = "/v1/messages", "/v1/messages/count_tokens"

	weatherTool = `"tools": [{"name": "weather", "input_schema": {"type": "object"}}]`
)

// saying returns the fields of a request with one message.
func saying(text string) string {
	return `"max_tokens": 2000, "messages": [{"role": "user", "content": "` + text + `"}]`
}

func scriptedHandler(t *testing.T, opts anthropic.Options) http.Handler {
	return anthropic.NewHandler(scriptedEngine(t), opts)
}

func scriptedEngine(t *testing.T) *engine.Engine {
	m := scripted.New(t)
	m.Reply(t, "Count", `</think>{"n": 7}`)
	m.Reply(t, "Ramble", "</think><|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>"+
		`{"city": "`+strings.Repeat("abcdefghijklmnopqrstuvwxyz", 25)+`"}<|tool_call_end|><|tool_calls_section_end|>`)
	return m.Engine(t, engine.Limits{})
}

// assemble builds a message from its stream, as Anthropic's SDKs do.
func assemble(t *testing.T, events []wiretest.Object) wiretest.Object {
	t.Helper()
	message, input := events[0].Child("message"), ""
	require.Nil(t, message["stop_reason"])
	require.Equal(t, "message_stop", events[len(events)-1]["type"])
	for _, event := range events[1:] {
		kind := event.Text("type")
		if kind == "content_block_start" {
			message["content"], input = append(message["content"].([]any), event["content_block"]), ""
		}
		blocks := message.List("content")
		if strings.HasPrefix(kind, "content_block") {
			require.Equal(t, len(blocks)-1, event.Int("index"))
		}
		switch kind {
		case "content_block_delta":
			block, delta := blocks[len(blocks)-1], event.Child("delta")
			if field := strings.TrimSuffix(delta.Text("type"), "_delta"); field == "input_json" {
				input += delta.Text("partial_json")
			} else {
				block[field] = block.Text(field) + delta.Text(field)
			}
		case "content_block_stop":
			if block := blocks[len(blocks)-1]; block["type"] == "tool_use" {
				var parsed map[string]any
				require.NoError(t, json.Unmarshal([]byte(input), &parsed))
				block["input"] = parsed
			}
		case "message_delta":
			maps.Copy(message, event.Child("delta"))
			maps.Copy(message.Child("usage"), event.Child("usage"))
		}
	}
	return message
}

// bothWays returns a message, having checked that its stream says the same.
func bothWays(t *testing.T, h http.Handler, fields ...string) wiretest.Object {
	t.Helper()
	whole, streamed := wiretest.Post(t, h, messagesPath, fields...), assemble(t, wiretest.Stream(t, h, messagesPath, fields...))
	require.Equal(t, contentOf(whole), contentOf(streamed))
	require.Equal(t, envelopeOf(whole), envelopeOf(streamed))
	return whole
}

func contentOf(message wiretest.Object) string {
	return wiretest.Without(message.List("content"), "id", "signature")
}

func envelopeOf(message wiretest.Object) string {
	return wiretest.Without([]wiretest.Object{message}, "id", "content")
}

func lastBlock(message wiretest.Object) wiretest.Object {
	blocks := message.List("content")
	return blocks[len(blocks)-1]
}

func TestAMessageHasThinkingAndText(t *testing.T) {
	h := scriptedHandler(t, anthropic.Options{})
	m := bothWays(t, h, saying("Hello"))
	require.JSONEq(t, `[{"type": "thinking", "thinking": "A greeting."}, {"type": "text", "text": "Hi, 世界!", "citations": []}]`, contentOf(m))
	require.NotEmpty(t, m.List("content")[0]["signature"])
	require.JSONEq(t, `[{
		"type": "message", "role": "assistant", "model": "eaglet", "stop_reason": "end_turn", "stop_sequence": null, "stop_details": null,
		"container": null, "context_management": null, "diagnostics": null,
		"usage": {"input_tokens": 24, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0, "cache_creation": null, "output_tokens": 24,
			"output_tokens_details": {"thinking_tokens": 12}, "server_tool_use": null, "inference_geo": null, "service_tier": null, "speed": null}
	}]`, envelopeOf(m))
	require.Equal(t, []string{
		"message_start", "content_block_start", "content_block_delta", "content_block_stop",
		"content_block_start", "content_block_delta", "content_block_stop", "message_delta", "message_stop",
	}, wiretest.Types(wiretest.Stream(t, h, messagesPath, saying("Hello"))))

	for thinking, text := range map[string]string{
		`{"type": "disabled"}`: "Hé.", `{"type": "between_tools"}`: "Hé.",
		`{"type": "adaptive"}`: "Hi, 世界!", `{"type": "enabled", "budget_tokens": 1024}`: "Hi, 世界!",
	} {
		require.Equal(t, text, lastBlock(bothWays(t, h, saying("Hello"), `"output_config": {"effort": "low"}, "thinking": `+thinking))["text"])
	}
	require.Empty(t, bothWays(t, h, saying("Hello"), `"thinking": {"type": "adaptive", "display": "omitted"}`).List("content")[0]["thinking"])
}

func TestCallsHaveIDsThatClientsAccept(t *testing.T) {
	h, seen := scriptedHandler(t, anthropic.Options{}), map[any]bool{}
	for range 2 {
		m := bothWays(t, h, saying("Weather?"), weatherTool)
		require.Equal(t, "tool_use", m["stop_reason"])
		calls := m.List("content")[1:]
		require.JSONEq(t, `[{"type": "tool_use", "name": "weather", "input": {"city": "Oslo"}, "caller": {"type": "direct"}},
			{"type": "tool_use", "name": "weather", "input": {"city": "北京"}, "caller": {"type": "direct"}}]`, wiretest.Without(calls, "id"))
		for _, call := range calls {
			require.Regexp(t, `^toolu_[a-zA-Z0-9_-]+$`, call["id"])
			seen[call["id"]] = true
		}
	}
	require.Len(t, seen, 4)
}

func TestTheToolChoiceIsKept(t *testing.T) {
	h := scriptedHandler(t, anthropic.Options{})
	for choice, calls := range map[string]int{
		`{"type": "auto"}`: 2, `{"type": "any"}`: 2, `{"type": "any", "disable_parallel_tool_use": true}`: 1,
		`{"type": "tool", "name": "weather"}`: 1, `{"type": "none"}`: 0,
	} {
		m := bothWays(t, h, saying("Weather?"), weatherTool, `"max_tokens": 100, "tool_choice": `+choice)
		require.Equal(t, calls, strings.Count(contentOf(m), `"tool_use"`), choice)
	}
}

func TestAMessageThatIsCutAnywhereIsValid(t *testing.T) {
	h := scriptedHandler(t, anthropic.Options{})
	for limit := 0; limit < 56; limit += 3 {
		m := bothWays(t, h, saying("Weather?"), weatherTool, fmt.Sprint(`"max_tokens": `, limit))
		require.Equal(t, []any{"max_tokens", limit}, []any{m["stop_reason"], m.Child("usage").Int("output_tokens")})
		if limit == 42 {
			require.Equal(t, map[string]any{}, lastBlock(m)["input"])
		}
	}
}

func TestTheStopReasonSaysWhatEndedAMessage(t *testing.T) {
	h := scriptedHandler(t, anthropic.Options{})
	m := bothWays(t, h, saying("Hello"), `"stop_sequences": ["!", "世"]`)
	require.Equal(t, []any{"Hi, ", "stop_sequence", "世"}, []any{lastBlock(m)["text"], m["stop_reason"], m["stop_sequence"]})
	require.Equal(t, "model_context_window_exceeded", bothWays(t, h, saying(strings.Repeat("a", scripted.MaxContext-30)+"Hello"))["stop_reason"])
}

func TestAMessageFollowsItsFormat(t *testing.T) {
	h := scriptedHandler(t, anthropic.Options{})
	const format = `{"type": "json_schema", "schema": {"const": {"n": 8}}}`
	for _, field := range []string{`"output_config": {"format": ` + format + `}`, `"output_format": ` + format} {
		require.JSONEq(t, `{"n": 8}`, lastBlock(bothWays(t, h, saying("Count"), field)).Text("text"))
	}
}

func TestAPrefillIsContinued(t *testing.T) {
	m := bothWays(t, scriptedHandler(t, anthropic.Options{}),
		`"max_tokens": 20, "messages": [{"role": "user", "content": "Count"}, {"role": "assistant", "content": "{\"n"}]`)
	require.JSONEq(t, `[{"type": "text", "text": "\": 7}", "citations": []}]`, contentOf(m))
}

func TestTokensAreCountedEvenPastTheContext(t *testing.T) {
	h := scriptedHandler(t, anthropic.Options{})
	used := wiretest.Post(t, h, messagesPath, saying("Hello"), weatherTool).Child("usage")["input_tokens"]
	require.Equal(t, used, wiretest.Post(t, h, countPath, saying("Hello"), weatherTool)["input_tokens"])
	require.Equal(t, 3019, wiretest.Post(t, h, countPath, saying(strings.Repeat("a", 3000))).Int("input_tokens"))
}

func TestALongPromptIsRefusedInTheWordsThatAgentsLookFor(t *testing.T) {
	h := scriptedHandler(t, anthropic.Options{})
	require.Equal(t, "prompt is too long: 1024 tokens > 1023 maximum", wiretest.Refusal(t, h, messagesPath, saying(strings.Repeat("a", 1005)))["message"])
	require.Regexp(t, "^prompt is too long: it has more than 2048 tokens", wiretest.Refusal(t, h, messagesPath, saying(strings.Repeat("a", 5000)))["message"])
}

func TestAThreadIsRefusedByTheCodeOnWhichSDKsGoOnWithoutOne(t *testing.T) {
	refusal := wiretest.Refusal(t, scriptedHandler(t, anthropic.Options{}), messagesPath, saying("Hello"), `"thread": {"type": "create"}`)
	require.Equal(t, "thread_unsupported_request", refusal.Child("details")["error_code"])
}

func TestABadFieldIsNamed(t *testing.T) {
	h := scriptedHandler(t, anthropic.Options{})
	block := func(role, block string) string {
		return `"messages": [{"role": "` + role + `", "content": [` + block + `]}]`
	}
	for fields, name := range map[string]string{
		`"max_tokens": null`: "max_tokens", `"max_tokens": -1`: "max_tokens", `"messages": []`: "messages", `"system": 7`: "system",
		`"thinking": {"type": "some"}`: "thinking.type", `"mcp_servers": [{}]`: "mcp_servers", `"stop": ["a"]`: "stop",
		`"tool_choice": {"type": "any"}`: "tool_choice", `"tool_choice": {"type": "tool", "name": "f"}`: "tool_choice.name",

		block("tool", ""):                        "messages[0].role",
		block("user", `{"type": "image"}`):       "messages[0].content[0].type",
		block("user", `{"type": "document"}`):    "messages[0].content[0].type",
		block("user", `{"type": "tool_use"}`):    "messages[0].content[0].type",
		block("user", `{"type": "tool_result"}`): "messages[0].content[0].tool_use_id",

		block("user", `{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image"}]}`): "messages[0].content[0].content[0].type",
		block("assistant", `{"type": "tool_use", "id": "a", "name": "f", "input": "{}"}`):            "messages[0].content[0].input",
		`"messages": [{"role": "assistant", "content": "", "tool_calls": [{}]}]`:                     "messages[0].tool_calls",
		`"messages": [{"role": "system", "content": "", "clear_at": "noon"}]`:                        "messages[0].clear_at",
		`"output_config": {"format": {}}, "output_format": {}`:                                       "output_format",
		`"tools": [{"type": "web_search_20250305", "name": "web_search"}]`:                           "tools[0].type",
		`"tools": [{"name": "f", "strict": true, "input_schema": {"unevaluatedProperties": false}}]`: "tools[0].input_schema",
		`"output_config": {"format": {"type": "json_schema", "schema": {"$dynamicRef": "#"}}}`:       "output_config.format.schema",
		`"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}`:                    "context_management.edits[0].type",
	} {
		refusal := wiretest.Refusal(t, h, messagesPath, saying("Hello"), fields)
		require.Equal(t, "invalid_request_error", refusal["type"])
		require.Equal(t, name, strings.Fields(refusal.Text("message"))[0], fields)
	}
}

func TestErrorsHaveAnthropicsTypes(t *testing.T) {
	h := scriptedHandler(t, anthropic.Options{APIKey: "secret", MaxBodyBytes: 200})
	for _, c := range []struct {
		header, key, path, fields string
		status                    int
		kind                      string
	}{
		{"X-Api-Key", "secret", messagesPath + "?beta=true", saying("Hello"), 200, ""},
		{"Authorization", "Bearer secret", countPath, saying("Hello"), 200, ""},
		{"X-Api-Key", "other", countPath, saying("Hello"), 401, "authentication_error"},
		{"X-Api-Key", "secret", "/v1/messages/batches", "", 404, "not_found_error"},
		{"X-Api-Key", "secret", messagesPath, `"model": "other"`, 404, "not_found_error"},
		{"X-Api-Key", "secret", messagesPath, saying(strings.Repeat("a", 200)), 413, "request_too_large"},
		{"X-Api-Key", "secret", messagesPath, saying("Fail"), 500, "api_error"},
	} {
		r := wiretest.Request(c.path, c.fields)
		r.Header.Set(c.header, c.key)
		if body := wiretest.Send(t, h, r, c.status); c.kind != "" {
			require.Equal(t, []any{"error", c.kind}, []any{body["type"], body.Child("error")["type"]})
		}
	}
	wiretest.Send(t, anthropic.NewHandler(nil, anthropic.Options{}), wiretest.Request(messagesPath), http.StatusServiceUnavailable)

	events := wiretest.Stream(t, scriptedHandler(t, anthropic.Options{}), messagesPath, saying("Fail"))
	require.Equal(t, "api_error", events[len(events)-1].Child("error")["type"])
}

func TestAStreamPingsDuringALongPrompt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, wait := scripted.New(t), sync.OnceFunc(func() { time.Sleep(35 * time.Second) })
		m.BeforePass = func(context.Context) { wait() }
		events := wiretest.Stream(t, anthropic.NewHandler(m.Engine(t, engine.Limits{}), anthropic.Options{}), messagesPath, saying("Hello"))
		require.Equal(t, []string{"message_start", "ping"}, wiretest.Types(events[:4]))
	})
}

func TestArgumentsThatAreHeldCountAgainstTheBuffers(t *testing.T) {
	e := scriptedEngine(t)
	var h http.Handler
	for limit, admitted := int64(2000), false; !admitted; limit += 200 { // the least that holds the prompt and its grammar
		h = anthropic.NewHandler(e, anthropic.Options{MaxBufferBytes: limit})
		w := httptest.NewRecorder()
		h.ServeHTTP(w, wiretest.Request(messagesPath, saying("Ramble"), weatherTool, `"max_tokens": 1`))
		admitted = w.Code == http.StatusOK
	}
	require.Contains(t, wiretest.Refusal(t, h, messagesPath, saying("Ramble"), weatherTool)["message"], "bytes of buffers")
	events := wiretest.Stream(t, h, messagesPath, saying("Ramble"), weatherTool)
	require.Contains(t, events[len(events)-1].Child("error")["message"], "bytes of buffers")
}
