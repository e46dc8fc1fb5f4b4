package hub

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	testModel    = "acme/tiny"
	firstCommit  = "1111111111111111111111111111111111111111"
	secondCommit = "2222222222222222222222222222222222222222"

	testConfig = `{"model_type":"llama"}`
	// Of testConfig by git hash-object, and of testWeights by Python's hashlib.
	configEtag  = "0972e95c1405cc1507c19dcbe784f7a36c930907"
	weightsEtag = "4176ff58232192d77130fafcc7780a110deb68da230d205c52d555c8d314aad1"
)

type files = map[string]string

// testWeights is 80,000 bytes that never repeat, so a misplaced range shows.
func testWeights() string {
	var weights strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&weights, "%07d,", i)
	}
	return weights.String()
}

func singleModel() files {
	return files{configFile: testConfig, "tokenizer.json": "tokens", weightsFile: testWeights()}
}

func shardedModel() files {
	return files{
		configFile:               testConfig,
		indexFile:                `{"weight_map":{"a":"one.safetensors","b":"sub/two #2.safetensors","c":"one.safetensors"}}`,
		"one.safetensors":        testWeights(),
		"sub/two #2.safetensors": "second shard",
	}
}

// A fakeHub serves one repository on loopback, the way the hub does or a mirror.
// Set its fields between calls to resolve.
type fakeHub struct {
	t      *testing.T
	opts   Options
	mirror bool
	// listing, if set, answers requests for the listing.
	listing http.HandlerFunc
	// log receives the client's warnings.
	log bytes.Buffer
	// intercept sees each request to the hub first, and reports whether it answered.
	intercept func(w http.ResponseWriter, r *http.Request) bool

	mu       sync.Mutex
	main     string
	commits  map[string]files
	requests []request

	handler    http.Handler
	storageURL string
	timeouts   timeouts
}

type request struct {
	method, file, byteRange, authorization string
	toStorage                              bool
}

func clearEnvironment(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HF_HOME", t.TempDir())
}

func newFakeHub(t *testing.T, repository files) *fakeHub {
	clearEnvironment(t)
	h := &fakeHub{t: t, main: firstCommit, commits: map[string]files{firstCommit: repository}}
	h.timeouts = timeouts{statTimeout: time.Minute, hurriedTimeout: time.Minute, stallTimeout: time.Minute, firstBackoff: time.Millisecond}

	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		commit, name, _ := strings.Cut(r.URL.Path[1:], "/")
		h.record(r, name, true)
		serveFile(w, r, h.commits[commit][name])
	}))
	t.Cleanup(storage.Close)
	h.storageURL = storage.URL

	mux := http.NewServeMux()
	mux.HandleFunc("/acme/tiny/resolve/{revision}/{file...}", h.serveResolve)
	mux.HandleFunc("/api/resolve-cache/{commit}/{file...}", func(w http.ResponseWriter, r *http.Request) {
		serveFile(w, r, h.commits[r.PathValue("commit")][r.PathValue("file")])
	})
	mux.HandleFunc("/api/models/acme/tiny/revision/{revision}", h.serveListing)
	h.handler = mux
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	h.opts = Options{CacheDir: t.TempDir(), Endpoint: server.URL, Client: server.Client(), Logger: slog.New(slog.NewTextHandler(&h.log, nil))}
	return h
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// serveInMemory makes h a mirror that needs no socket, so that testing/synctest can run its clock.
func (h *fakeHub) serveInMemory() {
	h.mirror = true
	h.opts.Client = &http.Client{Transport: transportFunc(func(r *http.Request) (*http.Response, error) {
		recorder := httptest.NewRecorder()
		h.handler.ServeHTTP(recorder, r.Clone(r.Context()))
		return recorder.Result(), nil
	})}
}

func (h *fakeHub) commitOf(revision string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if revision == "main" || revision == "refs/pr/1" {
		return h.main
	}
	return revision
}

// theListing stands for the file in a recorded request for the listing.
const theListing = "the listing"

func (h *fakeHub) serveListing(w http.ResponseWriter, r *http.Request) {
	h.record(r, theListing, false)
	if h.listing != nil {
		h.listing(w, r)
		return
	}
	commit := h.commitOf(r.PathValue("revision"))
	var siblings []map[string]string
	for name := range h.commits[commit] {
		siblings = append(siblings, map[string]string{"rfilename": name})
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"sha": commit, "siblings": siblings})
}

// takeLog returns the warnings since it was last called.
func (h *fakeHub) takeLog() string {
	defer h.log.Reset()
	return h.log.String()
}

// refuse has handler answer the next so many requests for a file with this method.
func (h *fakeHub) refuse(method, name string, times int, handler http.HandlerFunc) {
	var seen atomic.Int64
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		refused := r.Method == method && r.PathValue("file") == name && seen.Add(1) <= int64(times)
		if refused {
			handler(w, r)
		}
		return refused
	}
}

func (h *fakeHub) serveResolve(w http.ResponseWriter, r *http.Request) {
	commit, name := r.PathValue("revision"), r.PathValue("file")
	h.record(r, name, false)
	if h.intercept != nil && h.intercept(w, r) {
		return
	}
	commit = h.commitOf(commit)
	content, found := h.commits[commit][name]
	if !found {
		if !h.mirror {
			w.Header().Set("X-Error-Code", "EntryNotFound")
		}
		w.WriteHeader(http.StatusNotFound)
		return
	}
	large := strings.HasSuffix(name, ".safetensors")
	etag := fmt.Sprintf(`"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
	if large {
		etag = fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(content)))
	}
	w.Header().Set("X-Repo-Commit", commit)
	location := "/" + commit + "/" + strings.ReplaceAll(name, "#", "%23")
	switch {
	case h.mirror:
		w.Header().Set("ETag", "W/"+etag)
		serveFile(w, r, content)
	case large:
		w.Header().Set("X-Linked-Etag", etag)
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
		http.Redirect(w, r, h.storageURL+location, http.StatusFound)
	default:
		w.Header().Set("X-Linked-Etag", etag)
		http.Redirect(w, r, "/api/resolve-cache"+location, http.StatusTemporaryRedirect)
	}
}

func serveFile(w http.ResponseWriter, r *http.Request, content string) {
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
}

func (h *fakeHub) record(r *http.Request, file string, toStorage bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = append(h.requests, request{r.Method, file, r.Header.Get("Range"), r.Header.Get("Authorization"), toStorage})
}

// takeRequests returns the requests since it was last called.
func (h *fakeHub) takeRequests() []request {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests := h.requests
	h.requests = nil
	return requests
}

// takeRequestsFor counts the recent requests for one file.
func (h *fakeHub) takeRequestsFor(file string) int {
	return len(slices.DeleteFunc(h.takeRequests(), func(r request) bool { return r.file != file }))
}

// takeWeightRanges returns the Range header of each recent download of the weights.
func (h *fakeHub) takeWeightRanges() []string {
	var ranges []string
	for _, r := range h.takeRequests() {
		if r.method == http.MethodGet && r.file == weightsFile && !r.toStorage {
			ranges = append(ranges, r.byteRange)
		}
	}
	return ranges
}

// onWeightsDownload has the handlers answer successive downloads of the weights.
// Later ones are answered normally.
func (h *fakeHub) onWeightsDownload(handlers ...http.HandlerFunc) {
	queue := make(chan http.HandlerFunc, len(handlers))
	for _, handler := range handlers {
		queue <- handler
	}
	close(queue)
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet || r.PathValue("file") != weightsFile {
			return false
		}
		handler, ok := <-queue
		if ok {
			handler(w, r)
		}
		return ok
	}
}

// answer sends a status and pairs of header names and values.
func answer(status int, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
	}
}

// sendPart promises the weights from byte begin on, but stops at end.
func sendPart(begin, end int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		weights := testWeights()
		w.Header().Set("Content-Length", strconv.Itoa(len(weights)-begin))
		if begin > 0 {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", begin, len(weights)-1, len(weights)))
			w.WriteHeader(http.StatusPartialContent)
		}
		_, _ = io.WriteString(w, weights[begin:end])
		_ = http.NewResponseController(w).Flush()
	}
}

func stallAfter(n int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		sendPart(0, n)(w, r)
		<-r.Context().Done()
	}
}

func (h *fakeHub) answerEverything(handler http.HandlerFunc) {
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		handler(w, r)
		return true
	}
}

func (h *fakeHub) resolve(ctx context.Context, model string) (string, error) {
	return Resolve(ctx, model, h.options())
}

func (h *fakeHub) options() Options {
	opts := h.opts
	opts.timeouts = h.timeouts
	return opts
}

// requireResolves checks that model resolves to a folder of exactly these files.
func (h *fakeHub) requireResolves(model string, want files) string {
	h.t.Helper()
	dir, err := h.resolve(h.t.Context(), model)
	require.NoError(h.t, err)
	require.Equal(h.t, want, readTree(h.t, dir))
	return dir
}

func (h *fakeHub) cachePath(name string) string {
	return filepath.Join(h.opts.CacheDir, "models--acme--tiny", name)
}

func (h *fakeHub) writeCacheFile(name, content string) {
	require.NoError(h.t, os.MkdirAll(filepath.Dir(h.cachePath(name)), 0o700))
	require.NoError(h.t, os.WriteFile(h.cachePath(name), []byte(content), 0o600))
}

func readTree(t *testing.T, dir string) files {
	t.Helper()
	tree := files{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		tree[name] = string(content)
		return err
	}))
	return tree
}
