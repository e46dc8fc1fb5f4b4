package openai_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

func TestAPrefixIsReusedOnlyByTheClientThatSentIt(t *testing.T) {
	e, _ := babbler(t, engine.Defaults{})
	h := openai.NewHandler(e, openai.Options{})
	type client struct{ header, value, fields string }
	cached := func(c client) int {
		body := `{"max_tokens": 1, "prompt": "` + strings.Repeat("the cat ", 30) + `"` + c.fields + "}"
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, completionsPath, strings.NewReader(body))
		r.Header.Set(c.header, c.value)
		h.ServeHTTP(w, r)
		return decode(t, w, http.StatusOK).Usage.PromptDetails["cached_tokens"]
	}
	for _, c := range []client{
		{}, {"Authorization", "Bearer a", ""}, {"Authorization", "Bearer b", ""}, {"Authorization", "Basic a", ""},
		{"X-Api-Key", "a", ""}, {"Api-Key", "a", ""}, {"Authorization", "Bearer a", `, "user": "a"`},
		{fields: `, "user": "a"`}, {fields: `, "user": "b"`}, {fields: `, "user": 7`}, {fields: `, "safety_identifier": "a"`},
		{fields: `, "cache_salt": "a"`}, {fields: `, "user": "a", "cache_salt": "b"`}, {fields: `, "user": "ab"`},
	} {
		require.Zero(t, cached(c), "%+v", c)
		require.Positive(t, cached(c), "%+v", c)
	}
	require.Zero(t, cached(client{"Authorization", "Bearer c", ""}))
	require.Positive(t, cached(client{"Authorization", "bearer c", `, "prompt_cache_key": "other"`}))
}

func TestWhiteSpaceAroundTheKeyDoesNotCount(t *testing.T) {
	for _, c := range []struct {
		key, header string
		status      int
	}{
		{"secret\r", "Bearer secret", 200}, {" secret\r\n", "Bearer secret", 200}, {"secret\r", "Bearer other", 401},
		{"\r", "Bearer ", 401}, {"\r", "", 401},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/v1/models", nil)
		r.Header.Set("Authorization", c.header)
		scriptedHandler(t, openai.Options{APIKey: c.key}).ServeHTTP(w, r)
		require.Equal(t, c.status, w.Code, "%+v", c)
	}
}
