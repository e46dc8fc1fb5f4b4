package clients_test

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/require"
)

const seen = "It is black."

// picture returns the base64 of an image that the model answers with seen.
func picture(t *testing.T) string {
	var file bytes.Buffer
	require.NoError(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 8, 4))))
	return base64.StdEncoding.EncodeToString(file.Bytes())
}

func TestChatTakesAnImage(t *testing.T) {
	streamedAndNot(t, streamedChat, wholeChat, func(t *testing.T, send sendChat) {
		params := askChat("")
		params.Messages[0] = openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{
			openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: "data:image/png;base64," + picture(t)}),
		})
		answer, err := send(t, connectOpenAI(t), params)
		require.NoError(t, err)
		require.Equal(t, seen, answer.Choices[0].Message.Content)
	})
}

func TestResponsesTakeAnImage(t *testing.T) {
	streamedAndNot(t, streamedResponse, wholeResponse, func(t *testing.T, send sendResponses) {
		params, part := askResponses(""), responses.ResponseInputContentParamOfInputImage(responses.ResponseInputImageDetailAuto)
		part.OfInputImage.ImageURL = openai.String("data:image/png;base64," + picture(t))
		params.Input.OfInputItemList[0] = responses.ResponseInputItemParamOfMessage(responses.ResponseInputMessageContentListParam{part}, responses.EasyInputMessageRoleUser)
		response, err := send(t, connectOpenAI(t), params)
		require.NoError(t, err)
		require.Equal(t, seen, response.OutputText())
	})
}

func TestMessagesTakeAnImage(t *testing.T) {
	streamedAndNot(t, streamedMessage, wholeMessage, func(t *testing.T, send sendMessages) {
		params := askMessages("")
		params.Messages[0] = anthropic.NewUserMessage(anthropic.NewImageBlockBase64("image/png", picture(t)))
		message, err := send(t, connectAnthropic(t), params)
		require.NoError(t, err)
		require.Equal(t, seen, message.Content[1].Text)
	})
}
