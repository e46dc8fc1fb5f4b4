package clients_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/require"
)

func askResponses(question string) responses.ResponseNewParams {
	return responses.ResponseNewParams{Model: model, Input: responses.ResponseNewParamsInputUnion{
		OfInputItemList: responses.ResponseInputParam{responses.ResponseInputItemParamOfMessage(question, responses.EasyInputMessageRoleUser)},
	}}
}

type sendResponses = func(*testing.T, openai.Client, responses.ResponseNewParams) (*responses.Response, error)

// streamedResponse returns the last event's response, which must agree with the deltas before it.
func streamedResponse(t *testing.T, c openai.Client, params responses.ResponseNewParams) (*responses.Response, error) {
	var last responses.Response
	texts, arguments := "", map[string]string{}
	events := c.Responses.NewStreaming(t.Context(), params)
	for number := 0; events.Next(); number++ {
		event := events.Current()
		require.EqualValues(t, number, event.SequenceNumber)
		switch event.Type {
		case "response.output_text.delta":
			texts += event.Delta
		case "response.function_call_arguments.delta":
			arguments[event.ItemID] += event.Delta
		}
		last = event.Response
	}
	require.Equal(t, last.OutputText(), texts)
	for _, item := range last.Output {
		require.Equal(t, item.AsFunctionCall().Arguments, arguments[item.ID])
	}
	return &last, events.Err()
}

func wholeResponse(t *testing.T, c openai.Client, params responses.ResponseNewParams) (*responses.Response, error) {
	return c.Responses.New(t.Context(), params)
}

func TestResponsesCallTools(t *testing.T) {
	streamedAndNot(t, streamedResponse, wholeResponse, func(t *testing.T, send sendResponses) {
		c, params := connectOpenAI(t), askResponses("Weather?")
		params.Tools = []responses.ToolUnionParam{responses.ToolParamOfFunction("weather", weather, false)}
		first, err := send(t, c, params)
		require.NoError(t, err)
		require.Equal(t, responses.ResponseStatusCompleted, first.Status)
		require.Len(t, first.Output, 1+len(forecasts))
		require.Equal(t, "Two cities.", first.Output[0].AsReasoning().Content[0].Text)

		input := &params.Input.OfInputItemList
		for _, item := range first.Output {
			*input = append(*input, param.Override[responses.ResponseInputItemUnionParam](json.RawMessage(item.RawJSON())))
		}
		for i, item := range first.Output[1:] {
			call := item.AsFunctionCall()
			require.Equal(t, "weather", call.Name)
			require.Equal(t, forecasts[i].arguments, call.Arguments)
			result := responses.ResponseInputItemParamOfFunctionCallOutput(forecasts[i].result)
			result.OfFunctionCallOutput.CallID = openai.String(call.CallID)
			*input = append(*input, result)
		}
		second, err := send(t, c, params)
		require.NoError(t, err)
		require.Equal(t, "Snow and sun.", second.OutputText())
		require.GreaterOrEqual(t, second.Usage.InputTokensDetails.CachedTokens, first.Usage.TotalTokens-1)
	})
}

func TestResponsesGiveASchemasInstance(t *testing.T) {
	streamedAndNot(t, streamedResponse, wholeResponse, func(t *testing.T, send sendResponses) {
		params := askResponses("Hello")
		params.Text.Format = responses.ResponseFormatTextConfigParamOfJSONSchema("yes", yes)
		answer, err := send(t, connectOpenAI(t), params)
		require.NoError(t, err)
		require.JSONEq(t, `{"answer": "yes"}`, answer.OutputText())
	})
}

func TestResponsesThatAreCutShortSaySo(t *testing.T) {
	streamedAndNot(t, streamedResponse, wholeResponse, func(t *testing.T, send sendResponses) {
		params := askResponses("Hello")
		params.MaxOutputTokens = openai.Int(16)
		answer, err := send(t, connectOpenAI(t), params)
		require.NoError(t, err)
		require.Equal(t, responses.ResponseStatusIncomplete, answer.Status)
		require.Equal(t, "max_output_tokens", answer.IncompleteDetails.Reason)
		require.Equal(t, "Hi, ", answer.OutputText())
	})
}

func TestResponsesReportErrors(t *testing.T) {
	c, params := connectOpenAI(t), askResponses("Hello")
	params.PreviousResponseID = openai.String("resp_1")
	_, err := streamedResponse(t, c, params)
	var refusal *openai.Error
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, http.StatusBadRequest, refusal.StatusCode)
	require.Equal(t, "previous_response_id", refusal.Param)

	_, err = streamedResponse(t, c, askResponses("Fail"))
	require.ErrorContains(t, err, "not finite")
}
