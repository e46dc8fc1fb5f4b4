package clients_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/require"
)

func connectOpenAI(t *testing.T) openai.Client {
	return openai.NewClient(option.WithBaseURL(serve(t)+"/v1"), option.WithAPIKey(key), option.WithMaxRetries(0))
}

func askChat(question string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)}}
}

type chatAnswer struct {
	openai.ChatCompletion
	reasoning string // of the first choice
	chunks    int
}

type sendChat = func(*testing.T, openai.Client, openai.ChatCompletionNewParams) (chatAnswer, error)

func streamedChat(t *testing.T, c openai.Client, params openai.ChatCompletionNewParams) (answer chatAnswer, err error) {
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	var sum openai.ChatCompletionAccumulator
	events := c.Chat.Completions.NewStreaming(t.Context(), params)
	for events.Next() {
		chunk := events.Current()
		require.True(t, sum.AddChunk(chunk))
		answer.chunks++
		for _, choice := range chunk.Choices {
			if choice.Index == 0 {
				answer.reasoning += reasoningIn(t, choice.Delta.RawJSON())
			}
		}
	}
	answer.ChatCompletion = sum.ChatCompletion
	return answer, events.Err()
}

func wholeChat(t *testing.T, c openai.Client, params openai.ChatCompletionNewParams) (chatAnswer, error) {
	completion, err := c.Chat.Completions.New(t.Context(), params)
	if err != nil {
		return chatAnswer{}, err
	}
	return chatAnswer{ChatCompletion: *completion, reasoning: reasoningIn(t, completion.Choices[0].Message.RawJSON())}, nil
}

func reasoningIn(t *testing.T, message string) string {
	var extra struct {
		Reasoning string `json:"reasoning_content"`
	}
	require.NoError(t, json.Unmarshal([]byte(message), &extra))
	return extra.Reasoning
}

func TestChatStreamsTextAndReasoning(t *testing.T) {
	params := askChat("Hello")
	params.N = openai.Int(2)
	answer, err := streamedChat(t, connectOpenAI(t), params)
	require.NoError(t, err)
	require.Greater(t, answer.chunks, 10)
	require.Equal(t, "A greeting.", answer.reasoning)
	require.Len(t, answer.Choices, 2)
	for _, choice := range answer.Choices {
		require.Equal(t, "Hi, 世界!", choice.Message.Content)
		require.Equal(t, "stop", choice.FinishReason)
	}
	require.EqualValues(t, 2*24, answer.Usage.CompletionTokens)
	require.Positive(t, answer.Usage.CompletionTokensDetails.AcceptedPredictionTokens)
}

func TestChatCallsTools(t *testing.T) {
	streamedAndNot(t, streamedChat, wholeChat, func(t *testing.T, send sendChat) {
		c, params := connectOpenAI(t), askChat("Weather?")
		params.Tools = []openai.ChatCompletionToolUnionParam{
			openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "weather", Parameters: weather}),
		}
		first, err := send(t, c, params)
		require.NoError(t, err)
		require.Equal(t, "Two cities.", first.reasoning)
		require.Equal(t, "tool_calls", first.Choices[0].FinishReason)
		message := first.Choices[0].Message
		require.Len(t, message.ToolCalls, len(forecasts))

		params.Messages = append(params.Messages, message.ToParam())
		for i, call := range message.ToolCalls {
			require.Equal(t, "weather", call.Function.Name)
			require.Equal(t, forecasts[i].arguments, call.Function.Arguments)
			params.Messages = append(params.Messages, openai.ToolMessage(forecasts[i].result, call.ID))
		}
		second, err := send(t, c, params)
		require.NoError(t, err)
		require.Equal(t, "Snow and sun.", second.Choices[0].Message.Content)
		// ToParam drops the reasoning, so the prompts part where the first answer begins.
		require.Equal(t, first.Usage.PromptTokens, second.Usage.PromptTokensDetails.CachedTokens)
	})
}

func TestChatGivesASchemasInstance(t *testing.T) {
	streamedAndNot(t, streamedChat, wholeChat, func(t *testing.T, send sendChat) {
		params := askChat("Hello")
		params.ResponseFormat.OfJSONSchema = &openai.ResponseFormatJSONSchemaParam{
			JSONSchema: openai.ResponseFormatJSONSchemaJSONSchemaParam{Name: "yes", Schema: yes, Strict: openai.Bool(true)},
		}
		answer, err := send(t, connectOpenAI(t), params)
		require.NoError(t, err)
		require.JSONEq(t, `{"answer": "yes"}`, answer.Choices[0].Message.Content)
	})
}

func TestChatRequiresAStrictTool(t *testing.T) {
	params := askChat("Hello")
	params.Tools = []openai.ChatCompletionToolUnionParam{
		openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "agree", Parameters: yes, Strict: openai.Bool(true)}),
	}
	params.ToolChoice.OfAuto, params.ParallelToolCalls = openai.String("required"), openai.Bool(false)
	answer, err := streamedChat(t, connectOpenAI(t), params)
	require.NoError(t, err)
	require.Equal(t, "tool_calls", answer.Choices[0].FinishReason)
	calls := answer.Choices[0].Message.ToolCalls
	require.Len(t, calls, 1)
	require.Equal(t, "agree", calls[0].Function.Name)
	require.JSONEq(t, `{"answer": "yes"}`, calls[0].Function.Arguments)
}

func TestCompletionsAndModels(t *testing.T) {
	c := connectOpenAI(t)
	completion, err := c.Completions.New(t.Context(), openai.CompletionNewParams{
		Model: model, Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("1 2")}, Echo: openai.Bool(true),
	})
	require.NoError(t, err)
	require.Equal(t, "1 2 3 é 4", completion.Choices[0].Text)
	card, err := c.Models.Get(t.Context(), model)
	require.NoError(t, err)
	require.Equal(t, model, card.ID)
}

func TestChatReportsErrors(t *testing.T) {
	c, params := connectOpenAI(t), askChat("Hello")
	params.Modalities = []string{"audio"}
	_, err := streamedChat(t, c, params)
	var refusal *openai.Error
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, http.StatusBadRequest, refusal.StatusCode)
	require.Equal(t, "modalities", refusal.Param)

	answer, err := streamedChat(t, c, askChat("Fail"))
	require.ErrorContains(t, err, "not finite")
	require.NotEmpty(t, answer.reasoning)
}
