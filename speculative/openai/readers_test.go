package openai_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

func send(ctx context.Context, server *httptest.Server, fields string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+chatPath, strings.NewReader("{"+hello+", "+fields+"}"))
	if err != nil {
		return nil, err
	}
	return server.Client().Do(request)
}

// A watchedWriter calls beforeWrite, which may block, for each write.
type watchedWriter struct {
	*httptest.ResponseRecorder
	beforeWrite func()
}

func (w watchedWriter) Write(data []byte) (int, error) {
	w.beforeWrite()
	return w.ResponseRecorder.Write(data)
}

func streamChat(ctx context.Context, h http.Handler, fields string, beforeWrite func()) *httptest.ResponseRecorder {
	w, body := httptest.NewRecorder(), strings.NewReader(`{"stream": true, `+fields+"}")
	h.ServeHTTP(watchedWriter{w, beforeWrite}, httptest.NewRequestWithContext(ctx, http.MethodPost, chatPath, body))
	return w
}

// awaitGoroutines polls by itself, since require.Eventually has goroutines of its own.
func awaitGoroutines(t *testing.T, baseline int) {
	t.Helper()
	for start := time.Now(); runtime.NumGoroutine() > baseline && time.Since(start) < 30*time.Second; {
		time.Sleep(time.Millisecond)
	}
	require.LessOrEqual(t, runtime.NumGoroutine(), baseline)
}

func TestAClientThatLeavesCancelsItsChoices(t *testing.T) {
	m := scripted.New(t)
	m.Hold()
	e, goroutines := m.Engine(t, engine.Limits{MaxRunning: 2}), runtime.NumGoroutine()
	server := httptest.NewServer(openai.NewHandler(e, openai.Options{}))
	for _, stream := range []string{"true", "false"} {
		ctx, leave := context.WithCancel(t.Context())
		go func() { _, _ = send(ctx, server, `"n": 3, "stream": `+stream) }()
		eventually(t, func() bool { return load(e) == 3 })
		leave()
		eventually(t, func() bool { return load(e) == 0 })
	}
	server.Close()
	require.Equal(t, 6, e.Metrics().Cancelled)
	require.Zero(t, m.Open.Load())
	awaitGoroutines(t, goroutines)
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	m := scripted.New(t)
	e, returned, goroutines := m.Engine(t, engine.Limits{}), make(chan struct{}), runtime.NumGoroutine()
	defer awaitGoroutines(t, goroutines)
	h := openai.NewHandler(e, openai.Options{WriteTimeout: 50 * time.Millisecond})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(returned)
		h.ServeHTTP(w, r)
	}))
	defer server.Close()
	// The whole answer is far more than sockets buffer.
	r, err := send(t.Context(), server, `"stream": true, "n": 100, "ignore_eos": true, "logprobs": true, "top_logprobs": 20`)
	require.NoError(t, err)
	defer func() { require.NoError(t, r.Body.Close()) }()
	select {
	case <-returned:
	case <-time.After(time.Minute):
		require.Fail(t, "the handler still waits for its client")
	}
	require.Equal(t, 100, e.Metrics().Cancelled)
	require.Zero(t, m.Open.Load())
}

func TestTheWriteTimeoutDoesNotCountTheEnginesTime(t *testing.T) {
	const timeout = 200 * time.Millisecond
	m := scripted.New(t)
	release := m.Hold()
	server := httptest.NewUnstartedServer(openai.NewHandler(m.Engine(t, engine.Limits{}), openai.Options{WriteTimeout: timeout}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	r, err := send(t.Context(), server, `"stream": true`)
	require.NoError(t, err)
	defer func() { require.NoError(t, r.Body.Close()) }()
	time.AfterFunc(2*timeout, release)
	body, err := io.ReadAll(r.Body)
	require.NoError(t, err)
	require.Contains(t, string(body), `"finish_reason":"stop"`)
}

func TestAStalledClientGivesWayAndLosesNothing(t *testing.T) {
	e := scripted.New(t).Engine(t, engine.Limits{MaxRunning: 1, MaxUnread: 1})
	h := openai.NewHandler(e, openai.Options{})
	resume, stalled := make(chan struct{}), make(chan *httptest.ResponseRecorder)
	go func() { stalled <- streamChat(t.Context(), h, weather+", "+tools, func() { <-resume }) }()
	eventually(t, func() bool { return e.Metrics().Running == 1 })

	require.Equal(t, "Hi, 世界!", succeed(t, h, chatPath, hello).Choices[0].Message.Content)
	require.Equal(t, 1, e.Metrics().Paused)
	close(resume)
	got := joined(t, parseEvents(t, <-stalled), 1)
	require.Equal(t, succeed(t, h, chatPath, weather, tools).Choices, got)
}

func TestAStormOfClientsLeavesNothingBehind(t *testing.T) {
	const clients, requestsEach = 20, 50
	m := scripted.New(t)
	e, goroutines := m.Engine(t, engine.Limits{MaxRunning: 4, MaxUnread: 2}), runtime.NumGoroutine()
	h, fields := openai.NewHandler(e, openai.Options{}), hello+`, "n": 2`
	want := succeed(t, h, chatPath, fields).Choices

	healthy := make(chan *httptest.ResponseRecorder, clients*requestsEach)
	var running sync.WaitGroup
	for client := range clients {
		running.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for range requestsEach {
				ctx, leave := context.WithCancel(t.Context())
				writes := random.IntN(10)
				later := func(act func()) func() {
					return func() {
						if writes--; writes == -1 {
							act()
						}
					}
				}
				switch random.IntN(4) {
				case 0:
					healthy <- streamChat(ctx, h, fields, func() {})
				case 1:
					healthy <- streamChat(ctx, h, fields, later(func() { time.Sleep(20 * time.Millisecond) }))
				case 2:
					streamChat(ctx, h, fields, later(leave))
				case 3:
					assert.Contains(t, streamChat(ctx, h, failing, func() {}).Body.String(), "not finite")
				}
				leave()
			}
		})
	}
	running.Wait()
	close(healthy)
	for w := range healthy {
		require.Equal(t, want, joined(t, parseEvents(t, w), 2))
	}

	metrics := e.Metrics()
	require.Positive(t, min(metrics.Finished, metrics.Cancelled, metrics.Failed, metrics.Paused), "%+v", metrics)
	require.Zero(t, load(e))
	require.Zero(t, m.Open.Load())
	awaitGoroutines(t, goroutines)
	decode(t, get(h, "/health"), http.StatusOK)
}
