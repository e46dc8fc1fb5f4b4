package openai_test

import (
	"maps"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

func TestBodiesAreTheSameHoweverTheyAreSaved(t *testing.T) {
	forms := maps.Clone(fixture.JSONForms)
	maps.Copy(forms, fixture.TextForms)
	e, _ := babbler(t, engine.Defaults{})
	random, scripted := openai.NewHandler(e, openai.Options{}), scriptedHandler(t, openai.Options{})
	const completion = `"prompt": [1, 20, 30], "seed": 10000, "temperature": 2, "top_k": 50, "n": 2, "max_tokens": 5,
		"logprobs": 2, "logit_bias": {"7": 3}, "response_format": {"type": "text"}`
	for _, c := range []struct {
		handler      http.Handler
		path, fields string
	}{
		{random, completionsPath, completion},
		{random, "/detokenize", `"tokens": [20, 300]`},
		{scripted, chatPath, weather + ",\n" + tools + `, "max_tokens": 1000, "logprobs": true, "top_logprobs": 1`},
		{scripted, "/tokenize", `"messages": [{"role": "user", "content": "café 😀 NaN"}],
			"tools": [{"function": {"name": "a_b", "parameters": {"title": "é_"}}}]`},
	} {
		answer := func(t *testing.T, body string) []any {
			r := decode(t, call(c.handler, http.MethodPost, c.path, body), http.StatusOK)
			for i := range r.Choices {
				for j := range r.Choices[i].Message.ToolCalls {
					r.Choices[i].Message.ToolCalls[j].ID = "" // which is random
				}
			}
			return []any{r.Choices, r.Tokens, r.Prompt}
		}
		want := answer(t, "{"+c.fields+"}")
		for form, rewrite := range forms {
			t.Run(c.path+"/"+form, func(t *testing.T) { require.Equal(t, want, answer(t, rewrite("{"+c.fields+"}"))) })
		}
	}
}
