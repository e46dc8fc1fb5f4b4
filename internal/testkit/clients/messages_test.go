package clients_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/anthropics/anthropic-sdk-go/option"
	"github.com/anthropics/anthropic-sdk-go/toolrunner"
	"github.com/stretchr/testify/require"
)

func connectAnthropic(t *testing.T) anthropic.Client {
	return anthropic.NewClient(option.WithoutEnvironmentDefaults(), option.WithBaseURL(serve(t)), option.WithAPIKey(key), option.WithMaxRetries(0))
}

func askMessages(question string) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{
		Model: model, MaxTokens: 4096, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(question))},
	}
}

type sendMessages = func(*testing.T, anthropic.Client, anthropic.MessageNewParams) (*anthropic.Message, error)

func streamedMessage(t *testing.T, c anthropic.Client, params anthropic.MessageNewParams) (*anthropic.Message, error) {
	var message anthropic.Message
	events := c.Messages.NewStreaming(t.Context(), params)
	for events.Next() {
		require.NoError(t, message.Accumulate(events.Current()))
	}
	return &message, events.Err()
}

func wholeMessage(t *testing.T, c anthropic.Client, params anthropic.MessageNewParams) (*anthropic.Message, error) {
	return c.Messages.New(t.Context(), params)
}

func TestMessagesCallTools(t *testing.T) {
	streamedAndNot(t, streamedMessage, wholeMessage, func(t *testing.T, send sendMessages) {
		c, params := connectAnthropic(t), askMessages("Weather?")
		params.Tools = []anthropic.ToolUnionParam{anthropic.ToolUnionParamOfTool(anthropic.ToolInputSchemaParam{Properties: city}, "weather")}
		first, err := send(t, c, params)
		require.NoError(t, err)
		require.Equal(t, anthropic.StopReasonToolUse, first.StopReason)
		require.Len(t, first.Content, 1+len(forecasts))
		require.Equal(t, "Two cities.", first.Content[0].Thinking)

		var results []anthropic.ContentBlockParamUnion
		for i, call := range first.Content[1:] {
			require.Equal(t, "weather", call.Name)
			require.JSONEq(t, forecasts[i].arguments, string(call.Input))
			results = append(results, anthropic.NewToolResultBlock(call.ID, forecasts[i].result, false))
		}
		params.Messages = append(params.Messages, first.ToParam(), anthropic.NewUserMessage(results...))
		second, err := send(t, c, params)
		require.NoError(t, err)
		require.Equal(t, anthropic.StopReasonEndTurn, second.StopReason)
		require.Equal(t, "Snow and sun.", lastText(second))
		require.Greater(t, second.Usage.CacheReadInputTokens, first.Usage.InputTokens)
	})
}

func TestTheToolRunnerFinishes(t *testing.T) {
	type place struct {
		City string `json:"city"`
	}
	tool, err := toolrunner.NewBetaToolFromJSONSchema("weather", "Gives a city's weather.",
		func(_ context.Context, p place) (anthropic.BetaToolResultBlockParamContentUnion, error) {
			result := map[string]string{"Oslo": "snow", "北京": "sun"}[p.City]
			return anthropic.BetaToolResultBlockParamContentUnion{OfText: &anthropic.BetaTextBlockParam{Text: result}}, nil
		})
	require.NoError(t, err)
	c, params := connectAnthropic(t), anthropic.BetaToolRunnerParams{}
	params.Model, params.MaxTokens = model, 4096
	params.Messages = []anthropic.BetaMessageParam{anthropic.NewBetaUserMessage(anthropic.NewBetaTextBlock("Weather?"))}
	answer, err := c.Beta.Messages.NewToolRunner([]anthropic.BetaTool{tool}, params).RunToCompletion(t.Context())
	require.NoError(t, err)
	require.Equal(t, "Snow and sun.", answer.Content[0].Text)
}

func lastText(message *anthropic.Message) string { return message.Content[len(message.Content)-1].Text }

func TestMessagesGiveASchemasInstance(t *testing.T) {
	streamedAndNot(t, streamedMessage, wholeMessage, func(t *testing.T, send sendMessages) {
		params := askMessages("Hello")
		params.OutputConfig.Format.Schema = yes
		answer, err := send(t, connectAnthropic(t), params)
		require.NoError(t, err)
		require.JSONEq(t, `{"answer": "yes"}`, lastText(answer))
	})
}

func TestMessagesCountTheTokensThatTheyUse(t *testing.T) {
	streamedAndNot(t, streamedMessage, wholeMessage, func(t *testing.T, send sendMessages) {
		c, params := connectAnthropic(t), askMessages("Hello")
		count, err := c.Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Model: model, Messages: params.Messages})
		require.NoError(t, err)
		// Six markers, and a token for each byte.
		require.EqualValues(t, 6+len("user"+"Hello"+"assistant"), count.InputTokens)
		answer, err := send(t, c, params)
		require.NoError(t, err)
		require.Equal(t, count.InputTokens, answer.Usage.InputTokens)
		require.EqualValues(t, 24, answer.Usage.OutputTokens)
	})
}

func TestMessagesReportErrors(t *testing.T) {
	c, params := connectAnthropic(t), askMessages("Hello")
	params.Model = "another/model"
	_, err := streamedMessage(t, c, params)
	var refusal *anthropic.Error
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, http.StatusNotFound, refusal.StatusCode)
	require.EqualValues(t, "not_found_error", refusal.Type())

	answer, err := streamedMessage(t, c, askMessages("Fail"))
	require.ErrorContains(t, err, "not finite")
	require.NotEmpty(t, answer.Content[0].Thinking)
}
