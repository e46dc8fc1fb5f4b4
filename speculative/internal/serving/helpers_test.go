package serving_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/scripted"
	"github.com/eaglet/eaglet/speculative/anthropic"
	"github.com/eaglet/eaglet/speculative/engine"
	"github.com/eaglet/eaglet/speculative/openai"
)

// An api says how one wire format spells a request.
type api struct {
	// In prompt and user, TEXT stands for a value.
	path, prompt, user string
	keepAlive          string
}

var (
	chats     = api{"/v1/chat/completions", `"messages": [{"role": "user", "content": "TEXT"}]`, `"user": "TEXT"`, ": keep-alive\n\n"}
	responses = api{"/v1/responses", `"input": "TEXT"`, `"user": "TEXT"`, "event: response.in_progress\n"}
	messages  = api{"/v1/messages", chats.prompt + `, "max_tokens": 100`, `"metadata": {"user_id": "TEXT"}`, "event: ping\n"}
	apis      = []api{chats, responses, messages}
)

func (a api) request(text string, fields ...string) *http.Request {
	body := strings.Join(append([]string{strings.Replace(a.prompt, "TEXT", text, 1)}, fields...), ", ")
	return httptest.NewRequest(http.MethodPost, a.path, strings.NewReader("{"+body+"}"))
}

// A site has both handlers over one engine, and keeps their log.
type site struct {
	http.ServeMux
	engine *engine.Engine

	mu  sync.Mutex
	log []string
}

func newSite(t testing.TB, m *scripted.Model, limits engine.Limits, opts openai.Options) *site {
	return siteOf(m.Engine(t, limits), opts)
}

func siteOf(e *engine.Engine, opts openai.Options) *site {
	s := &site{engine: e}
	opts.Logger = slog.New(slog.NewJSONHandler(s, nil))
	s.Handle("/", openai.NewHandler(s.engine, opts))
	other := anthropic.NewHandler(s.engine, opts)
	s.Handle(messages.path, other)
	s.Handle(messages.path+"/", other)
	return s
}

func (s *site) send(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w
}

func (s *site) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = append(s.log, string(line))
	return len(line), nil
}

// lines takes those that have been logged since the last call.
func (s *site) lines(t *testing.T) (lines []map[string]any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	require.NoError(t, json.Unmarshal([]byte("["+strings.Join(s.log, ",")+"]"), &lines))
	s.log = nil
	return lines
}

// logged sends a request, and returns its one line.
func (s *site) logged(t *testing.T, r *http.Request) map[string]any {
	t.Helper()
	s.send(r)
	lines := s.lines(t)
	require.Len(t, lines, 1)
	return lines[0]
}
