package engine_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/fixture"
	"github.com/eaglet/eaglet/speculative/engine"
)

func serveTinyModel(w http.ResponseWriter, r *http.Request) {
	commit := strings.Repeat("a", 40)
	if strings.HasPrefix(r.URL.Path, "/api/") {
		_, _ = fmt.Fprintf(w, `{"sha": %q, "siblings": [{"rfilename": "config.json"}, {"rfilename": "model.safetensors"}]}`, commit)
		return
	}
	content, err := os.ReadFile(fixture.Path("llama", path.Base(r.URL.Path)))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("X-Repo-Commit", commit)
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func TestOpenDownloadsWithProgressAndThenWorksOffline(t *testing.T) {
	hub := httptest.NewTLSServer(http.HandlerFunc(serveTinyModel)) // only its own client trusts it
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
