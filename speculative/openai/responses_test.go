package openai_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/internal/testkit/wiretest"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

const (
	responsesPath = "/v1/responses"
	weatherTool   = `{"type": "function", "name": "weather", "parameters": {"type": "object"}}`
	askWeather    = `"input": "Weather?", "tools": [` + weatherTool + `]`
)

// replying returns a handler whose model answers "Go" with this turn.
func replying(t *testing.T, turn string, opts openai.Options) http.Handler {
	m := scripted.New(t)
	m.Reply(t, "Go", turn)
	return openai.NewHandler(m.Engine(t, engine.Limits{}), opts)
}

func callOf(name, arguments string) string {
	return "</think><|tool_calls_section_begin|><|tool_call_begin|>functions." + name + ":0<|tool_call_argument_begin|>" +
		arguments + "<|tool_call_end|><|tool_calls_section_end|>"
}

// assemble builds the output from a stream's deltas, and checks each event that repeats a part of it.
func assemble(t *testing.T, events []wiretest.Object) (items []wiretest.Object) {
	t.Helper()
	for i, event := range events {
		require.Equal(t, i, event.Int("sequence_number"))
		subject, step, _ := strings.Cut(strings.TrimPrefix(event.Text("type"), "response."), ".")
		if subject == "output_item" && step == "added" {
			items = append(items, event.Child("item"))
		} else if step == "" {
			continue
		}
		require.Equal(t, len(items)-1, event.Int("output_index"))
		item, list := items[len(items)-1], "content"
		if subject != "output_item" {
			require.Equal(t, item["id"], event["item_id"])
		}
		if event["summary_index"] != nil {
			list = "summary"
		}
		switch field := map[string]string{"function_call_arguments": "arguments", "custom_tool_call_input": "input"}[subject]; {
		case subject == "output_item" && step == "done":
			for _, late := range []string{"status", "encrypted_content"} {
				if value, has := event.Child("item")[late]; has {
					item[late] = value
				}
			}
			require.Equal(t, event.Child("item"), item)
		case strings.HasSuffix(subject, "_part") && step == "added":
			item[list] = append(item[list].([]any), event["part"])
		case strings.HasSuffix(subject, "_part"):
			require.Equal(t, event.Child("part"), item.List(list)[event.Int(list+"_index")])
		case field != "" && step == "delta":
			item[field] = item.Text(field) + event.Text("delta")
		case field != "":
			require.Equal(t, event[field], item[field])
		case step == "delta":
			part := item.List(list)[event.Int(list+"_index")]
			if part["text"] = part.Text("text") + event.Text("delta"); subject == "output_text" {
				part["logprobs"] = append(part["logprobs"].([]any), event["logprobs"].([]any)...)
			}
		case step == "done":
			part := item.List(list)[event.Int(list+"_index")]
			require.Equal(t, []any{event["text"], event["logprobs"]}, []any{part["text"], part["logprobs"]})
		}
	}
	return items
}

// respond returns a response, having checked that its stream says the same.
func respond(t *testing.T, h http.Handler, fields ...string) wiretest.Object {
	t.Helper()
	whole, events := wiretest.Post(t, h, responsesPath, fields...), wiretest.Stream(t, h, responsesPath, fields...)
	last := events[len(events)-1]
	require.Equal(t, "response."+whole.Text("status"), last["type"])
	streamed := last.Child("response")
	require.Equal(t, events[0].Child("response")["id"], streamed["id"])
	require.Equal(t, streamed.List("output"), assemble(t, events))
	require.Equal(t, outputOf(whole), outputOf(streamed))
	varying := []string{"id", "output", "created_at", "completed_at"}
	require.Equal(t, wiretest.Without([]wiretest.Object{whole}, varying...), wiretest.Without([]wiretest.Object{streamed}, varying...))
	return whole
}

func outputOf(response wiretest.Object) string {
	return wiretest.Without(response.List("output"), "id", "encrypted_content")
}

func lastItem(response wiretest.Object) wiretest.Object {
	items := response.List("output")
	return items[len(items)-1]
}

func textOfResponse(response wiretest.Object) string {
	return lastItem(response).List("content")[0].Text("text")
}

func TestAResponseHasReasoningAndAMessage(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	r := respond(t, h, `"input": "Hello", "metadata": {`+"\r\n"+`"a": "b"}`)
	require.JSONEq(t, `[
		{"type": "reasoning", "status": "completed", "summary": [], "content": [{"type": "reasoning_text", "text": "A greeting."}]},
		{"type": "message", "status": "completed", "role": "assistant",
			"content": [{"type": "output_text", "text": "Hi, 世界!", "annotations": [], "logprobs": []}]}]`, outputOf(r))
	require.JSONEq(t, `[{
		"object": "response", "status": "completed", "model": "eaglet", "error": null, "incomplete_details": null, "instructions": null,
		"metadata": {"a": "b"}, "tools": [], "tool_choice": "auto", "parallel_tool_calls": true, "temperature": 0, "top_p": 1, "top_logprobs": 0,
		"presence_penalty": 0, "frequency_penalty": 0, "text": {"format": {"type": "text"}, "verbosity": "medium"},
		"reasoning": {"effort": null, "summary": null}, "max_output_tokens": null, "max_tool_calls": null, "user": null, "safety_identifier": null,
		"prompt_cache_key": null, "store": true, "background": false, "previous_response_id": null, "truncation": "disabled",
		"service_tier": "default", "access_programs": null,
		"usage": {"input_tokens": 24, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
			"output_tokens": 24, "output_tokens_details": {"reasoning_tokens": 12}, "total_tokens": 48}
	}]`, wiretest.Without([]wiretest.Object{r}, "id", "output", "created_at", "completed_at"))

	require.Equal(t, []string{
		"response.created", "response.in_progress",
		"response.output_item.added", "response.content_part.added", "response.reasoning_text.delta", "response.reasoning_text.done",
		"response.content_part.done", "response.output_item.done",
		"response.output_item.added", "response.content_part.added", "response.output_text.delta", "response.output_text.done",
		"response.content_part.done", "response.output_item.done", "response.completed",
	}, wiretest.Types(wiretest.Stream(t, h, responsesPath, `"input": "Hello"`)))

	summary := respond(t, h, `"input": "Hello", "reasoning": {"summary": "auto"}`).List("output")[0]["summary"]
	require.JSONEq(t, `[{"type": "summary_text", "text": "A greeting."}]`, wiretest.JSON(summary))
	require.Equal(t, "Hé.", textOfResponse(respond(t, h, `"input": "Hello", "reasoning": {"effort": "none"}`)))
	require.Empty(t, textOfResponse(respond(t, h, `"input": "Say nothing"`)))
}

func TestAResponseHasAnItemForEachCall(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	r := respond(t, h, askWeather)
	require.JSONEq(t, `[
		{"type": "function_call", "status": "completed", "call_id": "functions.weather:0", "name": "weather", "arguments": "{\"city\": \"Oslo\"}"},
		{"type": "function_call", "status": "completed", "call_id": "functions.weather:1", "name": "weather", "arguments": "{\"city\": \"北京\"}"}
	]`, wiretest.Without(r.List("output")[1:], "id"))
	require.JSONEq(t, `[{"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": false}]`, wiretest.JSON(r["tools"]))

	for choice, calls := range map[string]int{
		`"parallel_tool_calls": false`: 1, `"tool_choice": {"type": "function", "name": "weather"}`: 1, `"tool_choice": "required"`: 2,
		`"tool_choice": "none", "max_output_tokens": 30`:                                                                   0,
		`"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "weather"}]}`: 2,
	} {
		require.Equal(t, calls, strings.Count(outputOf(respond(t, h, askWeather, choice)), "function_call"), choice)
	}
}

func TestAResponseThatIsCutIsIncomplete(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	for limit, kind := range map[string]string{"3": "reasoning", "40": "function_call"} {
		r := respond(t, h, askWeather, `"max_output_tokens": `+limit)
		require.Equal(t, []any{"incomplete", "max_output_tokens"}, []any{r["status"], r.Child("incomplete_details")["reason"]})
		require.Equal(t, []any{kind, "incomplete"}, []any{lastItem(r)["type"], lastItem(r)["status"]})
	}
}

func TestCustomToolsAndNamespacesAreCalledByTheirOwnNames(t *testing.T) {
	const tools = `"input": "Go", "tools": [{"type": "namespace", "name": "files", "description": "Files", "tools": [
		{"type": "function", "name": "list"}, {"type": "custom", "name": "patch"}]}]`
	h := replying(t, callOf("files__patch", `{"input": "a\n\"b\""}`), openai.Options{})
	require.JSONEq(t, `[{"type": "custom_tool_call", "status": "completed", "call_id": "functions.files__patch:0",
		"namespace": "files", "name": "patch", "input": "a\n\"b\""}]`, outputOf(respond(t, h, tools)))
	cut := lastItem(respond(t, h, tools, `"max_output_tokens": 41`))
	require.Equal(t, []any{"incomplete", ""}, []any{cut["status"], cut["input"]})

	chosen := lastItem(respond(t, replying(t, callOf("files__list", "{}"), openai.Options{}), tools,
		`"tool_choice": {"type": "function", "namespace": "files", "name": "list"}`))
	require.Equal(t, []any{"function_call", "files", "list"}, []any{chosen["type"], chosen["namespace"], chosen["name"]})
}

func TestACustomToolsPatternIsEnforced(t *testing.T) {
	h := replying(t, callOf("pick", `{"input": "maybe"}`), openai.Options{})
	r := respond(t, h, `"input": "Go", "max_output_tokens": 200, "tools": [{"type": "custom", "name": "pick",
		"format": {"type": "grammar", "syntax": "regex", "definition": "may|no"}}]`)
	require.Equal(t, "may", r.List("output")[0]["input"])
}

func TestHostedToolsThatAgentsOfferAreLeftOut(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	plain := respond(t, h, askWeather)
	offered := respond(t, h, `"input": "Weather?", "tools": [{"type": "web_search", "external_web_access": false}, `+weatherTool+`]`)
	require.Equal(t, []any{plain["tools"], plain["usage"]}, []any{offered["tools"], offered["usage"]})
}

func TestAResponseFollowsItsFormat(t *testing.T) {
	h := replying(t, `</think>{"n": 7}`, openai.Options{})
	format := `{"type": "json_schema", "name": "n", "strict": true, "schema": {"const": {"n": 8}}}`
	r := respond(t, h, `"input": "Go", "text": {"format": `+format+`}`)
	require.JSONEq(t, `{"n": 8}`, textOfResponse(r))
	require.JSONEq(t, format, wiretest.JSON(r.Child("text")["format"]))
}

func TestOnlyAToolThatIsSaidToBeStrictMustBeEnforceable(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	const tool = `"input": "Weather?", "tools": [{"type": "function", "name": "weather", "parameters": {"unevaluatedProperties": false}`
	require.Equal(t, "function_call", lastItem(respond(t, h, tool+`}]`))["type"])
	require.Equal(t, "tools[0].parameters", wiretest.Refusal(t, h, responsesPath, tool+`, "strict": true}]`)["param"])
}

func TestAResponsesLogprobsAreThoseOfItsText(t *testing.T) {
	h := replying(t, "Hm.</think>Calling"+strings.TrimPrefix(callOf("weather", "{}"), "</think>"), openai.Options{})
	for fields, text := range map[string]string{`"input": "Hello"`: "Hi, 世界!", `"input": "Go", "tools": [` + weatherTool + `]`: "Calling"} {
		var spelled []byte
		for _, token := range respond(t, h, fields, `"top_logprobs": 2`).List("output")[1].List("content")[0].List("logprobs") {
			spelled = append(spelled, byte(token["bytes"].([]any)[0].(float64)))
			require.Len(t, token.List("top_logprobs"), 2)
		}
		require.Equal(t, text, string(spelled))
	}
}

func TestABadFieldOfAResponseIsNamed(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	for fields, param := range map[string]string{
		`"input": null`: "input", `"input": []`: "input", `"input": 7`: "input", `"input": ` + tooLong: "input",
		`"previous_response_id": "resp_1"`: "previous_response_id", `"conversation": "c"`: "conversation", `"background": true`: "background",
		`"prompt": {"id": "p"}`: "prompt", `"max_output_tokens": 0`: "max_output_tokens", `"max_tokens": 5`: "max_tokens",
		`"reasoning": {"effort": "huge"}`: "reasoning.effort", `"text": {"format": {"type": "json_schema", "name": "n"}}`: "text.format.schema",

		`"input": [{"type": "item_reference", "id": "msg_1"}]`:                  "input[0].id",
		`"input": [{"id": "msg_1"}]`:                                            "input[0].id",
		`"input": [{"type": "compaction"}]`:                                     "input[0].type",
		`"input": [{"role": "tool", "content": ""}]`:                            "input[0].role",
		`"input": [{"type": "function_call", "name": "f"}]`:                     "input[0].call_id",
		`"input": [{"role": "user", "content": [{"type": "input_image"}]}]`:     "input[0].content[0].type",
		`"input": [{"type": "function_call_output", "output": ""}]`:             "input[0].call_id",
		`"input": [{"role": "assistant", "content": "", "tool_calls": [{}]}]`:   "input[0].tool_calls",
		`"tools": [{"type": "function", "name": "f", "input_schema": {}}]`:      "tools[0].input_schema",
		`"tools": [{"type": "file_search"}]`:                                    "tools[0].type",
		`"tools": [{"type": "function"}]`:                                       "tools[0].name",
		`"tools": [` + weatherTool + `, ` + weatherTool + `]`:                   "tools[1].name",
		`"tools": [{"type": "namespace", "name": ` + tooLong + `}]`:             "tools[0].name",
		`"tools": [{"type": "web_search"}], "tool_choice": "required"`:          "tool_choice",
		`"tool_choice": {"type": "web_search"}`:                                 "tool_choice.type",
		`"tool_choice": {"type": "function", "name": "f"}`:                      "tool_choice.name",
		`"tools": [{"type": "custom", "name": "f", "format": {"type": "xml"}}]`: "tools[0].format.type",
	} {
		require.Equal(t, param, wiretest.Refusal(t, h, responsesPath, `"input": "Hello"`, fields)["param"], fields)
	}
}

func TestAResponsesStreamThatFailsSaysSo(t *testing.T) {
	events := wiretest.Stream(t, scriptedHandler(t, openai.Options{}), responsesPath, `"input": "Fail"`)
	assemble(t, events)
	ending := events[len(events)-2:]
	require.Equal(t, []string{"error", "response.failed"}, wiretest.Types(ending))
	failed := ending[1].Child("response")
	require.Equal(t, []any{"failed", "server_error", "incomplete"}, []any{failed["status"], failed.Child("error")["code"], lastItem(failed)["status"]})
}

func TestAResponsesStreamSendsEventsDuringALongPrompt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, wait := scripted.New(t), sync.OnceFunc(func() { time.Sleep(35 * time.Second) })
		m.BeforePass = func(context.Context) { wait() }
		events := wiretest.Stream(t, openai.NewHandler(m.Engine(t, engine.Limits{}), openai.Options{}), responsesPath, `"input": "Hello"`)
		assemble(t, events)
		require.Equal(t, []string{"response.created", "response.in_progress"}, wiretest.Types(events[:5]))
	})
}

func TestAResponsesStreamCountsTheOutputThatItHolds(t *testing.T) {
	h := replying(t, "</think>"+strings.Repeat("a", 300), openai.Options{MaxBufferBytes: 1600})
	require.Len(t, textOfResponse(respond(t, h, `"input": "Go"`)), 300)
	events := wiretest.Stream(t, h, responsesPath, `"input": "Go", "top_logprobs": 1`)
	require.Equal(t, "response_too_large", events[len(events)-2]["code"])

	h = replying(t, "</think>"+strings.Repeat("a", 300), openai.Options{MaxBufferBytes: 1000})
	events = wiretest.Stream(t, h, responsesPath, `"input": "Go"`)
	require.Equal(t, "response_too_large", events[len(events)-2]["code"])
}

func referTo(item wiretest.Object) string {
	return `{"type": "item_reference", "id": "` + item.Text("id") + `"}`
}

// followUp returns the input of a second turn.
func followUp(items ...string) string {
	return `"max_output_tokens": 1, "input": [` + strings.Join(items, ", ") + `, {"role": "user", "content": "More"}]`
}

func TestOnlyItsOwnClientCanReferToAnItem(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	input := followUp(referTo(lastItem(wiretest.Post(t, h, responsesPath, `"input": "Hello", "user": "a"`))))
	wiretest.Post(t, h, responsesPath, input, `"user": "a"`)
	wiretest.Refusal(t, h, responsesPath, input, `"user": "b"`)
	withKey := wiretest.Request(responsesPath, input, `"user": "a"`)
	withKey.Header.Set("Authorization", "Bearer other")
	wiretest.Send(t, h, withKey, http.StatusBadRequest)

	unstored := lastItem(wiretest.Post(t, h, responsesPath, `"input": "Hello", "store": false`))
	require.Contains(t, wiretest.Refusal(t, h, responsesPath, followUp(referTo(unstored)))["message"], "set store to false")
}

func TestReferencesCountAsThePromptThatTheyMake(t *testing.T) {
	h := replying(t, "</think>"+strings.Repeat("a", 300), openai.Options{MaxBufferBytes: 40000})
	reference := referTo(lastItem(wiretest.Post(t, h, responsesPath, `"input": "Go"`)))
	wiretest.Post(t, h, responsesPath, followUp(reference))
	require.Equal(t, "response_too_large", wiretest.Refusal(t, h, responsesPath, followUp(slices.Repeat([]string{reference}, 10)...))["code"])
}

func TestOneClientCannotFlushAnothersItems(t *testing.T) {
	h := replying(t, "</think>"+strings.Repeat("a", 100), openai.Options{MaxBufferBytes: 16000})
	answer := func(user string) []string {
		return []string{user, followUp(referTo(lastItem(wiretest.Post(t, h, responsesPath, `"input": "Go"`, user))))}
	}
	quiet, busy := answer(`"user": "a"`), answer(`"user": "b"`)
	for range 8 {
		answer(`"user": "b"`)
	}
	wiretest.Refusal(t, h, responsesPath, busy...)
	wiretest.Post(t, h, responsesPath, quiet...)
}

func TestReadingStopsAtMoreToolsThanAPromptCanHave(t *testing.T) {
	var tools strings.Builder
	for i := range 1<<16 + 1 {
		fmt.Fprintf(&tools, `{"type":"custom","name":"%x"},`, i)
	}
	refusal := wiretest.Refusal(t, scriptedHandler(t, openai.Options{}), responsesPath, `"input": "Go", "tools": [`+tools.String()+`7]`)
	require.Equal(t, "tools[65536].name", refusal["param"])
}
