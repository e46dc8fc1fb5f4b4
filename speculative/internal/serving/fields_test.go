package serving_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/internal/testkit/wiretest"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

func TestAFieldOfAnotherAPIIsRefused(t *testing.T) {
	s := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{})
	for field, takenBy := range map[string][]api{
		`"add_generation_prompt": false`: {chats}, `"add_special_tokens": true`: {chats}, `"enable_thinking": false`: {chats},
		`"include_reasoning": false`: {chats}, `"logprobs": true`: {chats}, `"max_completion_tokens": 5`: {chats}, `"n": 2`: {chats},
		`"continue_final_message": true`: {chats}, `"thinking": {"type": "disabled"}`: {chats, messages},
		`"reasoning": {"effort": "none"}`: {chats, responses}, `"parallel_tool_calls": false`: {chats, responses}, `"stop": "a"`: {chats, responses},
		`"instructions": "a"`: {responses}, `"max_output_tokens": 5`: {responses}, `"text": {"format": {"type": "json_object"}}`: {responses},
		`"system": "a"`: {messages}, `"stop_sequences": ["a"]`: {messages}, `"output_config": {"effort": "low"}`: {messages},

		`"n": 1, "logprobs": false, "stop": [], "stop_sequences": [], "parallel_tool_calls": true, "response_format": {"type": "text"}`: apis,
	} {
		for _, a := range apis {
			if r := a.request("Hello", field); slices.Contains(takenBy, a) {
				wiretest.Send(t, s, r, http.StatusOK)
			} else {
				require.Regexp(t, "^"+strings.Split(field, `"`)[1]+" does not belong", wiretest.Send(t, s, r, http.StatusBadRequest).Child("error")["message"], a.path)
			}
		}
	}
}

func TestTemplateVariablesAreLimited(t *testing.T) {
	s, variables := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{}), make([]string, 1025)
	for i := range variables {
		variables[i] = fmt.Sprintf(`"v%d": 0`, i)
	}
	for count, status := range map[int]int{1024: http.StatusOK, 1025: http.StatusBadRequest} {
		wiretest.Send(t, s, chats.request("Hello", `"chat_template_kwargs": {`+strings.Join(variables[:count], ",")+"}"), status)
	}
}

func TestACompressedBodyIsNamedAsTheCause(t *testing.T) {
	s, r := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{}), chats.request("Hello")
	r.Header.Set("Content-Encoding", "gzip")
	wiretest.Send(t, s, r, http.StatusOK) // as from middleware that has decoded it
	r.Body = io.NopCloser(strings.NewReader("\x1f\x8b\x08"))
	require.Contains(t, wiretest.Send(t, s, r, http.StatusBadRequest).Child("error")["message"], "send it uncompressed")
}

func TestAWrongKeyIsToldTheHeadersOfItsAPI(t *testing.T) {
	s := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{APIKey: "secret"})
	for _, a := range apis {
		message := wiretest.Send(t, s, a.request("Hello"), http.StatusUnauthorized).Child("error").Text("message")
		require.Equal(t, a == messages, strings.Contains(message, "X-Api-Key"), message)
	}
}
