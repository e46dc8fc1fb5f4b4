package openai_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

func chatInBackground(h http.Handler, fields ...string) <-chan *httptest.ResponseRecorder {
	done := make(chan *httptest.ResponseRecorder, 1)
	go func() { done <- post(h, chatPath, fields...) }()
	return done
}

func load(e *engine.Engine) int {
	m := e.Metrics()
	return m.Running + m.Queued
}

func TestOverload(t *testing.T) {
	m := scripted.New(t)
	release, e := m.Hold(), m.Engine(t, engine.Limits{MaxRunning: 1, MaxQueued: 2})
	h := openai.NewHandler(e, openai.Options{})
	require.Equal(t, "n", refused(t, post(h, chatPath, hello, `"n": 4`), http.StatusBadRequest).Param, "four can never fit")
	first := chatInBackground(h, hello, `"n": 2`)
	eventually(t, func() bool { return load(e) == 2 })

	// One of these two choices is accepted, and must be withdrawn.
	w := post(h, chatPath, hello, `"n": 2, "stream": true`)
	require.Equal(t, "rate_limit_error", refused(t, w, http.StatusTooManyRequests).Type)
	require.Equal(t, "1", w.Header().Get("Retry-After"))
	require.Equal(t, 2, load(e))
	release()
	require.Len(t, decode(t, <-first, http.StatusOK).Choices, 2)
}

func TestWhatCanNeverFitIsRefusedEvenWhenTheQueueIsFull(t *testing.T) {
	m := scripted.New(t)
	release, e := m.Hold(), m.Engine(t, engine.Limits{MaxRunning: 1, MaxQueued: 1})
	h := openai.NewHandler(e, openai.Options{})
	first := chatInBackground(h, hello, `"n": 2`)
	eventually(t, func() bool { return load(e) == 2 })
	refused(t, post(h, chatPath, hello), http.StatusTooManyRequests)
	f := refused(t, post(h, chatPath, `"messages": [{"role": "user", "content": `+tooLong+`}]`), http.StatusBadRequest)
	require.Equal(t, []string{"context_length_exceeded", "messages"}, []string{f.Code, f.Param})
	release()
	decode(t, <-first, http.StatusOK)
}

func TestAFailedRequestFailsAlone(t *testing.T) {
	h := scriptedHandler(t, openai.Options{})
	want := refused(t, post(h, chatPath, failing), http.StatusInternalServerError)
	require.Equal(t, "server_error", want.Type)
	stream := events(t, h, chatPath, failing)
	require.Contains(t, joined(t, stream, 1)[0].Message.Reasoning, "So far")
	require.Equal(t, &want, stream[len(stream)-1].Error)
	decode(t, get(h, "/health"), http.StatusOK)
}

func TestAFailedEngineIsUnavailable(t *testing.T) {
	m := scripted.New(t)
	m.BeforePass = func(context.Context) { panic("a private detail") }
	h := openai.NewHandler(m.Engine(t, engine.Limits{}), openai.Options{})
	for range 2 {
		refused(t, post(h, chatPath, hello), http.StatusServiceUnavailable)
	}
	require.NotContains(t, refused(t, get(h, "/health"), http.StatusServiceUnavailable).Message, "private")
}

func TestClosingDrains(t *testing.T) {
	m := scripted.New(t)
	release, e := m.Hold(), m.Engine(t, engine.Limits{})
	h := openai.NewHandler(e, openai.Options{})
	accepted := chatInBackground(h, hello)
	eventually(t, func() bool { return load(e) == 1 })
	closed := make(chan error)
	go func() { closed <- e.Close() }()
	eventually(t, func() bool { return get(h, "/health").Code == http.StatusServiceUnavailable })
	refused(t, post(h, chatPath, hello), http.StatusServiceUnavailable)
	release()
	require.Equal(t, "stop", decode(t, <-accepted, http.StatusOK).Choices[0].FinishReason)
	require.NoError(t, <-closed)
}
