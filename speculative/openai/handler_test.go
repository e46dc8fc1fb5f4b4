package openai_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

func get(h http.Handler, path string) *httptest.ResponseRecorder {
	return call(h, http.MethodGet, path, "")
}

func TestRoutesUnderAPrefix(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/llm/", http.StripPrefix("/llm", scriptedHandler(t, openai.Options{})))
	succeed(t, mux, "/llm"+chatPath, hello, `"model": "eaglet"`)
	decode(t, call(mux, http.MethodHead, "/llm/health", ""), http.StatusOK)
	require.JSONEq(t, `{"error": {"message": "there is no endpoint \"/v1/embeddings\"", "type": "invalid_request_error", "param": null, "code": "unknown_url"}}`,
		get(mux, "/llm/v1/embeddings").Body.String())
	w := get(mux, "/llm"+chatPath)
	refused(t, w, http.StatusMethodNotAllowed)
	require.Equal(t, http.MethodPost, w.Header().Get("Allow"))
}

func TestModels(t *testing.T) {
	for _, name := range []string{"org/model", "/models/local"} {
		h := scriptedHandler(t, openai.Options{Model: name})
		card := get(h, "/v1/models/"+name).Body.String()
		require.Regexp(t, `^\{"id":"`+name+`","object":"model","created":\d+,"owned_by":"eaglet","max_model_len":1024\}`, card)
		require.JSONEq(t, `{"object": "list", "data": [`+card+`]}`, get(h, "/v1/models").Body.String())
		for _, w := range []*httptest.ResponseRecorder{get(h, "/v1/models/org"), post(h, chatPath, hello, `"model": "org"`)} {
			require.Equal(t, "model_not_found", refused(t, w, http.StatusNotFound).Code)
		}
	}
}

func TestAPIKey(t *testing.T) {
	h := scriptedHandler(t, openai.Options{APIKey: "secret"})
	for header, status := range map[string]int{
		"Bearer secret": 200, "bearer secret": 200, "": 401, "Bearer ": 401, "Bearer secre": 401, "Basic secret": 401,
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/v1/models", nil)
		r.Header.Set("Authorization", header)
		h.ServeHTTP(w, r)
		require.Equal(t, status, w.Code, header)
	}
	for _, path := range []string{chatPath, completionsPath, "/tokenize", "/detokenize", "/metrics"} {
		require.Equal(t, "invalid_api_key", refused(t, post(h, path), http.StatusUnauthorized).Code)
	}
	decode(t, get(h, "/health"), http.StatusOK)
}

func TestTokenize(t *testing.T) {
	require.JSONEq(t, `{"count": 2, "max_model_len": 1024, "tokens": [97, 257], "token_strs": ["a", "[EOS]"]}`,
		post(scriptedHandler(t, openai.Options{}), "/tokenize", `"prompt": "a[EOS]", "return_token_strs": true`).Body.String())

	e, _ := babbler(t, engine.Defaults{})
	h := openai.NewHandler(e, openai.Options{})
	require.Equal(t, succeed(t, h, "/tokenize", `"prompt": "cat"`).Tokens[1:], succeed(t, h, "/tokenize", `"prompt": "cat", "add_special_tokens": false`).Tokens)
	require.Contains(t, refused(t, post(h, "/tokenize", hello), http.StatusBadRequest).Message, "no chat template")
}

func TestMetrics(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	succeed(t, h, completionsPath, `"prompt": "1 2", "stop": "4"`)
	page := get(h, "/metrics").Body.String()
	for _, line := range []string{
		"# TYPE eaglet_requests_queued gauge", `eaglet_requests_total{outcome="finished"} 1`,
		"eaglet_prompt_tokens_total 3", "eaglet_output_tokens_total 7", "eaglet_rounds_total 2", "eaglet_drafted_tokens_total 8",
		`eaglet_accepted_at_position_total{position="0"} 2`, `eaglet_accepted_at_position_total{position="3"} 0`,
		`eaglet_token_seconds_bucket{le="500"} 6`, `eaglet_token_seconds_bucket{le="+Inf"} 6`, "eaglet_token_seconds_count 6",
	} {
		require.Regexp(t, "(?m)^"+regexp.QuoteMeta(line)+"$", page)
	}
	require.Regexp(t, `(?m)^eaglet_prefill_seconds_total \d.*\n(#.*\n)*eaglet_decode_seconds_total \d`, page)
}
