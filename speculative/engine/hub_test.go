package engine_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/engine"
)

var serveTinyModel = serveFixture("llama")

func serveFixture(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		commit := strings.Repeat("a", 40)
		if strings.HasPrefix(r.URL.Path, "/api/") {
			_, _ = fmt.Fprintf(w, `{"sha": %q, "siblings": [{"rfilename": "config.json"}, {"rfilename": "model.safetensors"}]}`, commit)
			return
		}
		content, err := os.ReadFile(fixture.Path(name, path.Base(r.URL.Path)))
		if err != nil {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}
}

func TestOpenDownloadsWithProgressAndThenWorksOffline(t *testing.T) {
	hub := httptest.NewTLSServer(serveTinyModel) // only its own client trusts it
	defer hub.Close()
	t.Setenv("HF_HUB_OFFLINE", "")
	var last engine.Progress
	opts := engine.Options{Hub: engine.HubOptions{
		Endpoint: hub.URL, Client: hub.Client(), CacheDir: t.TempDir(), Token: "unused", Progress: func(p engine.Progress) { last = p },
	}}
	ask := func(model string) []int {
		return succeed(t, open(t, model, opts).GenerateTokens(t.Context(), []int{5}, engine.Request{MaxTokens: 8})).tokens
	}
	want := ask(fixture.Path("llama"))
	require.Equal(t, want, ask("tiny/llama"))
	require.Equal(t, "tiny/llama", last.Model)
	require.Positive(t, last.Total)
	require.Equal(t, last.Total, last.Done)

	hub.Close()
	opts.Hub.Offline = true
	require.Equal(t, want, ask("tiny/llama"))
}

func TestTheLoggerHearsOfFilesThatAModelIsOpenedWithout(t *testing.T) {
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/") {
			http.NotFound(w, r)
			return
		}
		serveTinyModel(w, r)
	}))
	defer hub.Close()
	t.Setenv("HF_HUB_OFFLINE", "0")
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, nil))
	opts := engine.Options{Logger: logger, Hub: engine.HubOptions{Endpoint: hub.URL, CacheDir: t.TempDir(), Token: "unused"}}

	newPlan(t, "tiny/llama", opts, engine.Devices{})
	require.Contains(t, log.String(), "hf_quant_config.json")
	open(t, "tiny/llama", opts)
	require.Contains(t, log.String(), "chat_template.jinja")

	log.Reset()
	open(t, "tiny/llama", opts)
	require.Equal(t, 1, strings.Count(log.String(), "chat_template.jinja"))

	log.Reset()
	opts.Hub.Logger = logger
	_, err := engine.Resolve(t.Context(), "tiny/llama", opts.Hub)
	require.NoError(t, err)
	require.Contains(t, log.String(), "chat_template.jinja")
}
