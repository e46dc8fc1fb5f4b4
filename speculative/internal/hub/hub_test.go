package hub

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFetchesOnlyWhatIsNeededAndOnlyOnce(t *testing.T) {
	for style, mirror := range map[string]bool{"hub": false, "mirror": true} {
		for layout, needed := range map[string]files{"single": singleModel(), "sharded": shardedModel()} {
			t.Run(style+"/"+layout, func(t *testing.T) {
				repository := files{"pytorch_model.bin": "x", "onnx/model.onnx": "x", "consolidated.safetensors": "x"}
				maps.Copy(repository, needed)
				h := newFakeHub(t, repository)
				h.mirror = mirror
				h.requireResolves(testModel, needed)
				assert.Equal(t, map[bool]int{true: 1}[mirror], h.takeRequestsFor(theListing))

				h.opts.Progress = func(p Progress) { t.Errorf("progress with nothing to download: %+v", p) }
				h.requireResolves(testModel, needed)
				assert.Len(t, h.takeRequests(), 1)
				h.requireResolves(testModel+"@"+firstCommit, needed)
				assert.Empty(t, h.takeRequests())
				h.opts.Offline = true
				h.requireResolves(testModel, needed)
				assert.Empty(t, h.takeRequests())
				assert.Empty(t, h.takeLog())
			})
		}
	}
}

func TestCacheHasPythonsLayout(t *testing.T) {
	h := newFakeHub(t, singleModel())
	dir := h.requireResolves(testModel+"@refs/pr/1", singleModel())
	assert.Equal(t, h.cachePath("snapshots/"+firstCommit), dir)
	assert.Subset(t, readTree(t, h.opts.CacheDir), files{
		"models--acme--tiny/refs/refs/pr/1":                               firstCommit,
		"models--acme--tiny/blobs/" + configEtag:                          testConfig,
		"models--acme--tiny/blobs/" + weightsEtag:                         testWeights(),
		"models--acme--tiny/.no_exist/" + firstCommit + "/tiktoken.model": "",
		".locks/models--acme--tiny/" + weightsEtag + ".lock":              "",
	})
	if runtime.GOOS != "windows" {
		target, err := os.Readlink(filepath.Join(dir, configFile))
		require.NoError(t, err)
		assert.Equal(t, "../../blobs/"+configEtag, target)
	}
}

func TestUsesASnapshotLeftByPython(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.writeCacheFile("refs/main", firstCommit)
	for name, content := range singleModel() {
		h.writeCacheFile("snapshots/"+firstCommit+"/"+name, content)
	}
	h.opts.Offline = true
	h.requireResolves(testModel, singleModel())

	h.opts.Offline = false
	h.writeCacheFile("trees/"+firstCommit+".json",
		`{"format_version":1,"files":{"config.json":{"size":22},"tokenizer.json":{"size":6},"model.safetensors":{"size":80000}}}`)
	h.requireResolves(testModel+"@"+firstCommit, singleModel())
	assert.Empty(t, h.takeRequests())

	require.NoError(t, os.Remove(h.cachePath("snapshots/"+firstCommit+"/tokenizer.json")))
	h.requireResolves(testModel, singleModel())
	assert.Empty(t, h.takeWeightRanges())
}

func TestOfflineNamesWhatIsMissing(t *testing.T) {
	h := newFakeHub(t, shardedModel())
	require.NoError(t, os.Remove(filepath.Join(h.requireResolves(testModel, shardedModel()), "one.safetensors")))
	h.takeRequests()

	t.Setenv("HF_HUB_OFFLINE", "yes")
	_, err := h.resolve(t.Context(), testModel)
	assert.ErrorContains(t, err, "lacks one.safetensors")
	_, err = h.resolve(t.Context(), testModel+"@v2")
	assert.ErrorContains(t, err, "offline, and revision v2 is not in the cache")
	assert.Empty(t, h.takeRequests())
}

func TestUsesTheCacheWhenTheHubFails(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.requireResolves(testModel, singleModel())
	h.takeRequests()

	h.answerEverything(answer(http.StatusServiceUnavailable, "Retry-After", "30"))
	h.requireResolves(testModel, singleModel())
	assert.Len(t, h.takeRequests(), 1)

	h.timeouts.hurriedTimeout = 20 * time.Millisecond
	h.answerEverything(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	start := time.Now()
	h.requireResolves(testModel, singleModel())
	assert.Less(t, time.Since(start), h.timeouts.statTimeout/2)

	dropsConnections := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer dropsConnections.Close()
	h.opts.Endpoint = dropsConnections.URL
	h.requireResolves(testModel, singleModel())
	_, err := h.resolve(t.Context(), "acme/uncached")
	assert.ErrorContains(t, err, "cannot reach 127.0.0.1")
}

func TestAllFilesComeFromOneCommit(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.commits[secondCommit] = shardedModel()
	h.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
		if r.PathValue("file") != configFile {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.main = secondCommit
		}
		return false
	}
	h.requireResolves(testModel, singleModel())

	var last Progress
	h.opts.Progress = func(p Progress) { last = p }
	h.requireResolves(testModel, shardedModel())
	assert.EqualValues(t, len("second shard"), last.Total, "the other blobs are shared with the first commit")
}

func TestAFailedUpdateLeavesTheOldModelUsable(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.requireResolves(testModel, singleModel())
	h.main, h.commits[secondCommit] = secondCommit, files{configFile: testConfig, weightsFile: "new"}
	h.onWeightsDownload(answer(http.StatusForbidden))
	_, err := h.resolve(t.Context(), testModel)
	require.ErrorContains(t, err, "downloading model.safetensors, access denied")

	h.opts.Offline = true
	h.requireResolves(testModel, singleModel())
}

func TestTokenGoesToTheHubOnly(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.opts.Token = "hf_test"
	h.requireResolves(testModel, singleModel())
	seen := map[bool][]string{}
	for _, r := range h.takeRequests() {
		seen[r.toStorage] = append(seen[r.toStorage], r.authorization)
	}
	assert.Equal(t, []string{""}, seen[true])
	assert.NotContains(t, seen[false], "")
	assert.Contains(t, seen[false], "Bearer hf_test")
}

func TestExplainsRefusals(t *testing.T) {
	for _, test := range []struct {
		want, token string
		handler     http.HandlerFunc
	}{
		{"not found as a folder or on the hub", "", answer(401)},
		{"not found as a folder or on the hub", "hf_test", answer(404, "X-Error-Code", "RepoNotFound")},
		{"no such revision", "", answer(404, "X-Error-Code", "RevisionNotFound")},
		{"config.json is required", "", answer(404, "X-Error-Code", "EntryNotFound")},
		{"no such folder, model or revision", "", answer(404)},
		{"the model is gated", "", answer(401, "X-Error-Code", "GatedRepo")},
		{"the token was refused", "hf_test", answer(401)},
		{"access denied", "", answer(403)},
		{"try again in 1h0m0s", "", answer(429, "Retry-After", "3600")},
		{"try again in 10m1s", "", answer(429, "RateLimit", `"resolvers";r=0;t=601`)},
		{"not a commit", "", answer(200, "X-Repo-Commit", "../../up", "ETag", configEtag, "Content-Length", "22")},
		{"not a checksum", "", answer(200, "X-Repo-Commit", firstCommit, "ETag", "../../up", "Content-Length", "22")},
		{"no size", "", answer(200, "X-Repo-Commit", firstCommit, "ETag", configEtag)},
	} {
		t.Run(test.want, func(t *testing.T) {
			h := newFakeHub(t, nil)
			h.opts.Token = test.token
			h.answerEverything(test.handler)
			_, err := h.resolve(t.Context(), testModel)
			assert.ErrorContains(t, err, testModel)
			assert.ErrorContains(t, err, test.want)
			assert.Equal(t, 1, h.takeRequestsFor(configFile))
			assert.Empty(t, readTree(t, h.opts.CacheDir))
		})
	}
}

func TestExplainsUnusableRepositories(t *testing.T) {
	for want, repository := range map[string]files{
		"no safetensors weights":                          {"pytorch_model.bin": "x"},
		"names a.safetensors, which the repository lacks": {indexFile: `{"weight_map":{"a":"a.safetensors"}}`},
		`"../a.safetensors", which is not`:                {indexFile: `{"weight_map":{"a":"../a.safetensors"}}`},
		`"/a.safetensors", which is not`:                  {indexFile: `{"weight_map":{"a":"/a.safetensors"}}`},
		`"a.bin", which is not`:                           {indexFile: `{"weight_map":{"a":"a.bin"}}`, "a.bin": "x"},
		"names no shards":                                 {indexFile: `{}`},
		"is malformed":                                    {indexFile: `{`},
	} {
		repository[configFile] = testConfig
		_, err := newFakeHub(t, repository).resolve(t.Context(), testModel)
		assert.ErrorContains(t, err, want)
	}
}

func TestLocalAndInvalidNamesNeverReachTheHub(t *testing.T) {
	h := newFakeHub(t, nil)
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll(testModel, 0o700))
	require.NoError(t, os.WriteFile("weights", nil, 0o600))
	assert.Equal(t, testModel, h.requireResolves(testModel, files{}))

	for model, want := range map[string]string{
		"./absent": "is not available: there is no such folder", "/absent/model": "is not available: there is no such folder", "~/absent": "is not available: there is no such folder",
		"a/b/c": "is not available: there is no such folder", "absent/": "is not available: there is no such folder", `C:\absent`: "is not available: there is no such folder",
		"": "OWNER/NAME", "absent": "OWNER/NAME", "acme/a--b": "OWNER/NAME", "absent/..b": "OWNER/NAME",
		"acme/tiny@": "not a valid revision", "acme/tiny@../up": "not a valid revision",
		"weights": "this is a file",
	} {
		_, err := h.resolve(t.Context(), model)
		assert.ErrorContains(t, err, want, model)
	}
	assert.Empty(t, h.takeRequests())
}
