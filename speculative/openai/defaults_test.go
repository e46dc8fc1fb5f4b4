package openai_test

import (
	"math"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

func TestTheModelsDefaultsStandUnderARequest(t *testing.T) {
	ask := func(defaults engine.Defaults, fields ...string) response {
		e, _ := babbler(t, defaults)
		return succeed(t, openai.NewHandler(e, openai.Options{}), completionsPath, append(fields, `"prompt": [5, 6], "ignore_eos": true`)...)
	}
	require.Equal(t, 28, ask(engine.Defaults{MaxLength: 30}).Usage.Completion)

	const favour = `"logit_bias": {"70": 100}`
	favoured := ask(engine.Defaults{}, favour).Choices[0].Text
	suppressing := engine.Defaults{Sampling: speculative.Sampling{Bias: map[int]float32{70: float32(math.Inf(-1))}}}
	require.NotEqual(t, favoured, ask(suppressing, favour).Choices[0].Text)
	forcing := engine.Defaults{Sampling: speculative.Sampling{Bias: map[int]float32{70: 100}}}
	require.Equal(t, favoured, ask(forcing, `"logit_bias": {"71": 1}`).Choices[0].Text)

	stopping := engine.Defaults{Stop: []string{favoured}}
	require.Empty(t, ask(stopping, favour).Choices[0].Text)
	require.Equal(t, favoured, ask(stopping, favour, `"stop": []`).Choices[0].Text)
}

func TestEverySpellingTurnsThinkingOff(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	for _, field := range []string{
		`"chat_template_kwargs": {"enable_thinking": false}`, `"chat_template_kwargs": {"thinking": false}`,
		`"enable_thinking": false`, `"thinking": {"type": "disabled"}, "chat_template_kwargs": {"enable_thinking": false}`,
	} {
		require.Equal(t, message{Role: "assistant", Content: "Hé."}, succeed(t, h, chatPath, hello, field).Choices[0].Message, field)
	}
	require.Equal(t, "enable_thinking", refused(t, post(h, chatPath, hello, `"enable_thinking": true, "thinking": {"type": "disabled"}`), http.StatusBadRequest).Param)
}
