// Package clients_test runs OpenAI's and Anthropic's own clients, and pydantic-ai, against the handlers. See .ci/clients.
package clients_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative/anthropic"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

const model, key = "test/kimi", "secret"

// serve starts a server with all three APIs. Each of its answers must have the keys that the Go SDKs require.
func serve(t *testing.T) (url string) {
	const trip = `{"town": "Oslo", "days": 2}`
	m := scripted.New(t)
	m.PrefixReuse, m.Vision = true, true
	m.Reply(t, "<|media_pad|><|media_pad|>", "A picture.</think>It is black.")
	m.Reply(t, "Plan a trip.", "North.</think>"+trip)
	m.Reply(t, "Book a trip.", "North.</think><|tool_calls_section_begin|><|tool_call_begin|>functions.final_result:0"+
		"<|tool_call_argument_begin|>"+trip+"<|tool_call_end|><|tool_calls_section_end|>")
	e := m.Engine(t, engine.Limits{})

	mux, messages := http.NewServeMux(), anthropic.NewHandler(e, anthropic.Options{Model: model, APIKey: key})
	mux.Handle("/", openai.NewHandler(e, openai.Options{Model: model, APIKey: key}))
	mux.Handle("/v1/messages", messages)
	mux.Handle("/v1/messages/", messages)
	server := httptest.NewServer(checkKeys(t, mux))
	t.Cleanup(server.Close)
	return server.URL
}

// forecasts are the calls with which the model answers "Weather?", and their results.
var forecasts = []struct{ arguments, result string }{{`{"city": "Oslo"}`, "snow"}, {`{"city": "北京"}`, "sun"}}

var (
	city    = map[string]any{"city": map[string]any{"type": "string"}}
	weather = map[string]any{"type": "object", "properties": city}
	// yes has one instance, which the model would not write by itself.
	yes = map[string]any{
		"type": "object", "properties": map[string]any{"answer": map[string]any{"enum": []string{"yes"}}},
		"required": []string{"answer"}, "additionalProperties": false,
	}
)

// streamedAndNot runs a test with each of an API's two ways to get an answer.
func streamedAndNot[Send any](t *testing.T, streamed, whole Send, test func(*testing.T, Send)) {
	t.Run("streamed", func(t *testing.T) { test(t, streamed) })
	t.Run("whole", func(t *testing.T) { test(t, whole) })
}
