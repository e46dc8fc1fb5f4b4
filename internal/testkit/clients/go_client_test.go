// Package clients_test runs OpenAI's own clients against the handler. See .ci/clients.
package clients_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	client "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

const model, key = "test/kimi", "secret"

func serve(t *testing.T) (url string) {
	m := scripted.New(t)
	m.Reply(t, "Plan a trip.", `North.</think>{"town": "Oslo", "days": 2}`)
	e := m.Engine(t, engine.Limits{})
	server := httptest.NewServer(openai.NewHandler(e, openai.Options{Model: model, APIKey: key}))
	t.Cleanup(server.Close)
	return server.URL
}

func connect(t *testing.T) client.Client {
	return client.NewClient(option.WithBaseURL(serve(t)+"/v1"), option.WithAPIKey(key), option.WithMaxRetries(0))
}

func ask(question string) client.ChatCompletionNewParams {
	return client.ChatCompletionNewParams{Model: model, Messages: []client.ChatCompletionMessageParamUnion{client.UserMessage(question)}}
}

type streamed struct {
	client.ChatCompletionAccumulator
	reasoning string
	chunks    int
}

func stream(t *testing.T, c client.Client, params client.ChatCompletionNewParams) (s streamed, err error) {
	events := c.Chat.Completions.NewStreaming(t.Context(), params)
	for events.Next() {
		chunk := events.Current()
		require.True(t, s.AddChunk(chunk))
		s.chunks++
		for _, choice := range chunk.Choices {
			if field, found := choice.Delta.JSON.ExtraFields["reasoning_content"]; found && choice.Index == 0 {
				var text string
				require.NoError(t, json.Unmarshal([]byte(field.Raw()), &text))
				s.reasoning += text
			}
		}
	}
	return s, events.Err()
}

func TestGoClientStreamsTextAndReasoning(t *testing.T) {
	params := ask("Hello")
	params.N, params.StreamOptions.IncludeUsage = client.Int(2), client.Bool(true)
	s, err := stream(t, connect(t), params)
	require.NoError(t, err)
	require.Greater(t, s.chunks, 10)
	require.Equal(t, "A greeting.", s.reasoning)
	require.Len(t, s.Choices, 2)
	for _, choice := range s.Choices {
		require.Equal(t, "Hi, 世界!", choice.Message.Content)
		require.Equal(t, "stop", choice.FinishReason)
	}
	require.EqualValues(t, 2*24, s.Usage.CompletionTokens)
	require.Positive(t, s.Usage.CompletionTokensDetails.AcceptedPredictionTokens)
}

func TestGoClientCallsTools(t *testing.T) {
	c, params := connect(t), ask("Weather?")
	params.Tools = []client.ChatCompletionToolUnionParam{client.ChatCompletionFunctionTool(client.FunctionDefinitionParam{
		Name: "weather", Parameters: client.FunctionParameters{"type": "object", "properties": map[string]any{"city": map[string]any{"type": "string"}}},
	})}
	s, err := stream(t, c, params)
	require.NoError(t, err)
	require.Equal(t, "Two cities.", s.reasoning)
	require.Equal(t, "tool_calls", s.Choices[0].FinishReason)
	message := s.Choices[0].Message
	require.Len(t, message.ToolCalls, 2)

	params.Messages = append(params.Messages, message.ToParam())
	for i, want := range []struct{ arguments, result string }{{`{"city": "Oslo"}`, "snow"}, {`{"city": "北京"}`, "sun"}} {
		call := message.ToolCalls[i]
		require.Equal(t, "weather", call.Function.Name)
		require.Equal(t, want.arguments, call.Function.Arguments)
		params.Messages = append(params.Messages, client.ToolMessage(want.result, call.ID))
	}
	answer, err := c.Chat.Completions.New(t.Context(), params)
	require.NoError(t, err)
	require.Equal(t, "Snow and sun.", answer.Choices[0].Message.Content)
}

// yes has one instance, which the model would not write by itself.
var yes = map[string]any{
	"type": "object", "properties": map[string]any{"answer": map[string]any{"enum": []string{"yes"}}},
	"required": []string{"answer"}, "additionalProperties": false,
}

func TestGoClientGetsASchemasInstance(t *testing.T) {
	params := ask("Hello")
	params.ResponseFormat.OfJSONSchema = &client.ResponseFormatJSONSchemaParam{
		JSONSchema: client.ResponseFormatJSONSchemaJSONSchemaParam{Name: "yes", Schema: yes, Strict: client.Bool(true)},
	}
	s, err := stream(t, connect(t), params)
	require.NoError(t, err)
	require.JSONEq(t, `{"answer": "yes"}`, s.Choices[0].Message.Content)
}

func TestGoClientRequiresAStrictTool(t *testing.T) {
	params := ask("Hello")
	params.Tools = []client.ChatCompletionToolUnionParam{
		client.ChatCompletionFunctionTool(client.FunctionDefinitionParam{Name: "agree", Parameters: yes, Strict: client.Bool(true)}),
	}
	params.ToolChoice.OfAuto, params.ParallelToolCalls = client.String("required"), client.Bool(false)
	s, err := stream(t, connect(t), params)
	require.NoError(t, err)
	require.Equal(t, "tool_calls", s.Choices[0].FinishReason)
	calls := s.Choices[0].Message.ToolCalls
	require.Len(t, calls, 1)
	require.Equal(t, "agree", calls[0].Function.Name)
	require.JSONEq(t, `{"answer": "yes"}`, calls[0].Function.Arguments)
}

func TestGoClientCompletesAndListsModels(t *testing.T) {
	c := connect(t)
	completion, err := c.Completions.New(t.Context(), client.CompletionNewParams{
		Model: model, Prompt: client.CompletionNewParamsPromptUnion{OfString: client.String("1 2")}, Echo: client.Bool(true),
	})
	require.NoError(t, err)
	require.Equal(t, "1 2 3 é 4", completion.Choices[0].Text)
	card, err := c.Models.Get(t.Context(), model)
	require.NoError(t, err)
	require.Equal(t, model, card.ID)
}

func TestGoClientSeesErrors(t *testing.T) {
	c, params := connect(t), ask("Hello")
	params.ReasoningEffort = client.ReasoningEffortHigh
	_, err := stream(t, c, params)
	var refusal *client.Error
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, http.StatusBadRequest, refusal.StatusCode)
	require.Equal(t, "reasoning_effort", refusal.Param)

	s, err := stream(t, c, ask("Fail"))
	require.ErrorContains(t, err, "not finite")
	require.NotEmpty(t, s.reasoning)
}
