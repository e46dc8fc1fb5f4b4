package serving_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

func TestARequestIsLoggedWithItsFigures(t *testing.T) {
	m := scripted.New(t)
	m.PrefixReuse = true
	s := newSite(t, m, engine.Limits{}, openai.Options{})
	for _, a := range apis {
		for _, stream := range []string{`"stream": false`, `"stream": true`} {
			before := s.engine.Metrics()
			line := s.logged(t, a.request("Hello", stream))
			after := s.engine.Metrics()
			require.ElementsMatch(t, strings.Fields(`time level msg method path status prompt_tokens reused_tokens output_tokens
				first_token tokens_per_second acc_len duration`), slices.Collect(maps.Keys(line)))
			require.Subset(t, line, map[string]any{
				"level": "INFO", "msg": "request", "method": "POST", "path": a.path, "status": 200.0,
				"prompt_tokens": float64(after.PromptTokens - before.PromptTokens), "reused_tokens": float64(after.Stats.Reused - before.Stats.Reused),
				"output_tokens": 24.0, "acc_len": 3.83, // after the first token, 23 come in six rounds
			})
			require.LessOrEqual(t, line["first_token"], line["duration"])
			require.InEpsilon(t, 23/(after.Stats.DecodeTime-before.Stats.DecodeTime).Seconds(), line["tokens_per_second"], 0.01)
		}
	}
}

func TestAFaultIsLoggedWithItsCause(t *testing.T) {
	s := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{})
	for _, a := range apis {
		require.Subset(t, s.logged(t, a.request("Hello", `"top_p": 3`)),
			map[string]any{"level": "WARN", "status": 400.0, "error": "invalid_value", "cause": "top_p is 3; it must be from 0 to 1"})
		for stream, status := range map[bool]float64{false: 500, true: 200} {
			line := s.logged(t, a.request("Fail", fmt.Sprint(`"stream": `, stream)))
			require.Subset(t, line, map[string]any{"level": "ERROR", "status": status, "error": "internal_error"})
			require.Contains(t, line["cause"], "finite")
			require.Positive(t, line["output_tokens"])
		}
	}
	require.Subset(t, s.logged(t, httptest.NewRequest(http.MethodGet, "/v1/embeddings", nil)), map[string]any{"path": "/v1/embeddings", "status": 404.0})
}

func TestAClientThatLeavesIsNoErrorOfTheServers(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	m := scripted.New(t)
	m.BeforePass = func(pass context.Context) {
		leave()
		<-pass.Done()
	}
	line := newSite(t, m, engine.Limits{}, openai.Options{}).logged(t, chats.request("Hello").WithContext(ctx))
	require.Subset(t, line, map[string]any{"level": "INFO", "status": 499.0, "error": "cancelled", "output_tokens": 0.0})
}

func TestPollingIsNotLoggedUnlessItIsRefused(t *testing.T) {
	open, locked := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{}), newSite(t, scripted.New(t), engine.Limits{}, openai.Options{APIKey: "k"})
	for _, path := range []string{"/health", "/metrics"} {
		require.Equal(t, http.StatusOK, open.send(httptest.NewRequest(http.MethodGet, path, nil)).Code)
		require.Empty(t, open.lines(t))
		require.Equal(t, 405.0, open.logged(t, httptest.NewRequest(http.MethodPut, path, nil))["status"])
	}
	require.Equal(t, 401.0, locked.logged(t, httptest.NewRequest(http.MethodGet, "/metrics", nil))["status"])
}

func TestNoTextOrKeyIsLogged(t *testing.T) {
	const key = "zebrakey"
	m := scripted.New(t)
	m.Reply(t, "my zebra", "A zebra.</think>Your zebra.")
	s := newSite(t, m, engine.Limits{}, openai.Options{APIKey: key})
	quoted := 0
	send := func(r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			r.Header.Set("Authorization", "Bearer "+key)
		}
		if w := s.send(r); w.Code != http.StatusOK && strings.Contains(w.Body.String(), "zebra") {
			quoted++
		}
		lines := s.lines(t)
		require.NotEmpty(t, lines)
		require.NotContains(t, fmt.Sprint(lines), "zebra")
	}
	schema := `{"$ref": "#/zebra"}`
	for _, a := range apis {
		for field := range strings.Lines(strings.ReplaceAll(`"stream": true
			"model": "zebra"
			"user": "zebra", "cache_salt": "zebra", "prediction": "zebra"
			"my zebra is ill": 1, "sk-zebra": 1, "zebra9Xk2Lq": 1, "zebrakey": 1
			"a": zebra
			"messages": [{"role": "zebra"}], "input": [{"role": "zebra", "content": ""}]
			"messages": [{"role": "user", "content": [{"type": "zebra"}]}], "input": [{"role": "user", "content": [{"type": "zebra"}]}]
			"input": [{"type": "item_reference", "id": "zebra"}], "previous_response_id": "zebra"
			"logit_bias": {"zebra": 1}
			"reasoning_effort": "zebra", "reasoning": {"effort": "zebra"}, "output_config": {"effort": "zebra"}
			"thinking": {"type": "zebra"}
			"tool_choice": "zebra"
			"tool_choice": {"type": "function", "name": "zebra", "function": {"name": "zebra"}}
			"tool_choice": {"type": "tool", "name": "zebra"}
			"tools": [{"type": "my zebra"}]
			"tools": [{"type": "function", "function": {"name": "zebra", "strict": true, "parameters": SCHEMA}}]
			"tools": [{"type": "function", "name": "zebra", "strict": true, "parameters": SCHEMA}]
			"tools": [{"name": "zebra", "strict": true, "input_schema": SCHEMA}]
			"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
			"text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}}, "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}
			"structured_outputs": {"regex": "(zebra"}
			"chat_template_kwargs": {"zebra": 1, "thinking": "zebra"}`, "SCHEMA", schema)) {
			send(a.request("my zebra", field))
		}
		send(a.request(strings.Repeat("zebra ", 500)))
		wrongKey := a.request("Hello")
		wrongKey.Header.Set("Authorization", "Bearer zebra")
		send(wrongKey)
	}
	for _, path := range []string{"/v1/my%20zebra", "/v1/sk-zebra/chat", "/zebrakey", "/v1/models?key=zebra", "/a/b/c/d/e/f/zebra"} {
		send(httptest.NewRequest(http.MethodGet, path, nil))
	}
	send(httptest.NewRequest("my-zebra", chats.path, nil))
	require.Greater(t, quoted, 30, "the errors that clients get do quote them")
}

func unknownFields(t *testing.T, s *site) (fields []string) {
	for _, line := range s.lines(t) {
		if line["msg"] != "request" {
			fields = append(fields, fmt.Sprint(line["field"]))
		}
	}
	return fields
}

func TestAnUnknownFieldIsLoggedOnce(t *testing.T) {
	s := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{})
	body := `"messages": [{"role": "system", "content": "a", "mood": 1}, {"role": "user", "mood": 2, "content": [{"type": "text", "text": "Hello", "lang": "en"}]}],
		"top_z": 1, "absent": null, "store": true, "stream_options": {"includeMore": true}, "` + strings.Repeat("a_", 40) + `a": 1`
	require.Equal(t, http.StatusBadRequest, s.send(chats.request("Hello", `"top_p": 3, "max_tokens": 5`)).Code)
	require.Empty(t, unknownFields(t, s), "fields that a fault left unread are not unknown")
	for _, want := range [][]string{{"messages[].mood", "messages[].content[].lang", "top_z", "stream_options.includeMore", "..."}, nil} {
		require.Equal(t, http.StatusOK, s.send(chats.request("", body)).Code)
		require.ElementsMatch(t, want, unknownFields(t, s))
	}
}

func TestOnlySoManyUnknownFieldsAreLogged(t *testing.T) {
	s := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{})
	var counts []int
	for request := range 10 {
		var fields []string
		for i := range 100 {
			fields = append(fields, fmt.Sprintf(`"field_%c%d": 1`, 'a'+request, i))
		}
		require.Equal(t, http.StatusOK, s.send(chats.request("Hello", fields...)).Code)
		counts = append(counts, len(unknownFields(t, s)))
	}
	require.Equal(t, []int{32, 32, 32, 32, 32, 32, 32, 33, 0, 0}, counts, "the last line says that there will be no more")
}

func TestAMisspelledFieldIsLoggedWithTheRightName(t *testing.T) {
	s := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{})
	for name, want := range map[string]any{"Temperature": "temperature", "maxTokens": "max_tokens", "max_token": "max_tokens", "top-p": "top_p", "mood": nil} {
		require.Equal(t, http.StatusOK, s.send(chats.request("Hello", `"`+name+`": 1`)).Code)
		require.Equal(t, want, s.lines(t)[0]["resembles"], name)
	}
}

func TestCountingTokensKnowsTheSamplingFields(t *testing.T) {
	s := newSite(t, scripted.New(t), engine.Limits{}, openai.Options{})
	for _, path := range []string{"/v1/messages/count_tokens", "/tokenize"} {
		counting := api{path: path, prompt: chats.prompt}
		require.Equal(t, http.StatusOK, s.send(counting.request("Hello", `"temperature": 1, "seed": 1, "min_p": 0.1, "mood": 1`)).Code)
		require.Equal(t, []string{"mood"}, unknownFields(t, s), path)
	}
}
