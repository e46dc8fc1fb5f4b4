package hub

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/safetensors"
)

const secondShard = "sub/two #2.safetensors"

// shardOf returns a safetensors file with one tensor of so many bytes, none of them zero.
func shardOf(t *testing.T, tensor string, size int) string {
	var file strings.Builder
	data := bytes.Repeat([]byte{7}, size)
	require.NoError(t, safetensors.Write(&file, []safetensors.Tensor{{Name: tensor, DType: safetensors.U8, Shape: []int{size}, Data: data}}, nil))
	return file.String()
}

func headerOf(shard string) string {
	return shard[:lengthBytes+binary.LittleEndian.Uint64([]byte(shard[:lengthBytes]))]
}

func validSingle(t *testing.T) files {
	return files{configFile: testConfig, "tokenizer.json": "tokens", "quantize_config.json": `{"bits":4}`, weightsFile: shardOf(t, "a", 50_000)}
}

func validSharded(t *testing.T) files {
	return files{
		configFile: testConfig, "tokenizer.json": "tokens", "hf_quant_config.json": "{}",
		indexFile:         `{"weight_map":{"a":"one.safetensors","b":"` + secondShard + `"}}`,
		"one.safetensors": shardOf(t, "a", 50_000), secondShard: shardOf(t, "b", 900),
	}
}

// outlineOf returns the files of a repository's outline, and how many of their bytes are not holes.
func outlineOf(repository files) (want files, size int) {
	want = maps.Clone(repository)
	delete(want, "tokenizer.json")
	for name, content := range want {
		if strings.HasSuffix(name, ".safetensors") {
			content = headerOf(content)
			want[name] = content + strings.Repeat("\x00", len(want[name])-len(content))
		}
		size += len(content)
	}
	return want, size
}

// An outlineHub is a fake hub whose client's temporary files go to a folder of their own.
type outlineHub struct {
	*fakeHub
	temporary string
}

func newOutlineHub(t *testing.T, repository files) outlineHub {
	h := outlineHub{newFakeHub(t, repository), t.TempDir()}
	t.Setenv("TMPDIR", h.temporary)
	t.Setenv("TMP", h.temporary)
	return h
}

// requireOutline checks the outline's files, and that cleanup leaves nothing temporary.
func (h outlineHub) requireOutline(model string, want files) (dir string) {
	h.t.Helper()
	dir, cleanup, err := Outline(h.t.Context(), model, h.options())
	require.NoError(h.t, err)
	require.Equal(h.t, want, readTree(h.t, dir))
	checkpoint, err := safetensors.Open(dir)
	require.NoError(h.t, err)
	require.Contains(h.t, checkpoint.Names(), "a")
	require.NoError(h.t, checkpoint.Close())
	cleanup()
	h.requireNothingTemporary()
	return dir
}

func (h outlineHub) outlineError(ctx context.Context, model string) error {
	h.t.Helper()
	dir, cleanup, err := Outline(ctx, model, h.options())
	require.Empty(h.t, dir)
	require.ErrorContains(h.t, err, model+" is not available")
	h.requireNothingTemporary()
	cleanup()
	return err
}

func (h outlineHub) requireNothingTemporary() {
	h.t.Helper()
	left, err := os.ReadDir(h.temporary)
	require.NoError(h.t, err)
	require.Empty(h.t, left)
}

// A byteCounter is a transport that sums the files' bytes that servers send.
type byteCounter struct{ sent atomic.Int64 }

func (c *byteCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(r)
	if err == nil && r.Method == http.MethodGet && response.StatusCode < http.StatusMultipleChoices && !strings.HasPrefix(r.URL.Path, "/api/models/") {
		c.sent.Add(response.ContentLength)
	}
	return response, err
}

func countBytes(opts *Options) *atomic.Int64 {
	counter := new(byteCounter)
	opts.Client = &http.Client{Transport: counter}
	return &counter.sent
}

func TestOutlineFetchesOnlyHeadersAndSettings(t *testing.T) {
	for style, mirror := range map[string]bool{"hub": false, "mirror": true} {
		for layout, repository := range map[string]files{"single": validSingle(t), "sharded": validSharded(t)} {
			t.Run(style+"/"+layout, func(t *testing.T) {
				h := newOutlineHub(t, repository)
				h.mirror, h.opts.Token = mirror, "hf_test"
				sent := countBytes(&h.opts)
				want, size := outlineOf(repository)
				h.requireOutline(testModel, want)
				assert.EqualValues(t, size, sent.Load())
				assert.Empty(t, readTree(t, h.opts.CacheDir))
				for _, r := range h.takeRequests() {
					assert.Equal(t, r.toStorage, r.authorization == "", "%+v", r)
				}
			})
		}
	}
}

func TestOutlineOfAFolderOrCachedModelIsThatFolder(t *testing.T) {
	repository := validSharded(t)
	h := newOutlineHub(t, repository)
	cached := h.requireResolves(testModel, repository)
	requireCached := func(model string, requests int) {
		t.Helper()
		h.takeRequests()
		assert.Equal(t, cached, h.requireOutline(model, repository))
		assert.Len(t, h.takeRequests(), requests)
	}
	requireCached(cached, 0)
	requireCached(testModel+"@"+firstCommit, 0)
	requireCached(testModel, 1)
	requireCached(testModel+"@refs/pr/1", 1)

	h.answerEverything(answer(http.StatusServiceUnavailable))
	requireCached(testModel, 1)
	h.answerEverything(answer(http.StatusNotFound, "X-Error-Code", "RevisionNotFound"))
	assert.ErrorIs(t, h.outlineError(t.Context(), testModel), errNoRevision)

	h.opts.Offline = true
	requireCached(testModel, 0)
	assert.ErrorContains(t, h.outlineError(t.Context(), testModel+"@v2"), "offline, and revision v2 is not in the cache")
	assert.Empty(t, h.takeRequests())
}

func TestOutlineReadsWhatIsCached(t *testing.T) {
	repository := validSharded(t)
	h := newOutlineHub(t, repository)
	h.writeCacheFile("refs/main", firstCommit)
	for _, name := range []string{configFile, indexFile, "one.safetensors"} {
		h.writeCacheFile("snapshots/"+firstCommit+"/"+name, repository[name])
	}
	sent := countBytes(&h.opts)
	want, _ := outlineOf(repository)
	h.requireOutline(testModel, want)
	assert.EqualValues(t, len(headerOf(repository[secondShard]))+len("{}"), sent.Swap(0))

	// All the weights without their scheme are not the whole model.
	h.writeCacheFile("snapshots/"+firstCommit+"/"+secondShard, repository[secondShard])
	h.requireOutline(testModel+"@"+firstCommit, want)
	assert.EqualValues(t, len("{}"), sent.Load())
}

func TestOutlineFollowsABranchToOneCommit(t *testing.T) {
	h := newOutlineHub(t, validSharded(t))
	h.requireResolves(testModel, validSharded(t))
	before := readTree(t, h.opts.CacheDir)
	moved := validSharded(t)
	moved[secondShard] = shardOf(t, "b", 12_345)
	h.main, h.commits[secondCommit] = secondCommit, moved
	h.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
		if r.PathValue("file") != configFile {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.main = firstCommit
		}
		return false
	}
	sent := countBytes(&h.opts)
	want, size := outlineOf(moved)
	h.requireOutline(testModel, want)
	assert.EqualValues(t, size-len(headerOf(moved["one.safetensors"])), sent.Load(), "the commits share that blob")
	assert.Equal(t, before, readTree(t, h.opts.CacheDir))
}

func TestOutlineReadsShardsAtOnce(t *testing.T) {
	h := newOutlineHub(t, validSharded(t))
	var arrivals atomic.Int32
	both := make(chan struct{})
	h.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Range") == "bytes=0-7" {
			if arrivals.Add(1) == 2 {
				close(both)
			}
			select {
			case <-both:
			case <-time.After(10 * time.Second):
				t.Error("one shard waited for the other")
			}
		}
		return false
	}
	want, _ := outlineOf(validSharded(t))
	h.requireOutline(testModel, want)
	assert.EqualValues(t, 2, arrivals.Load())
}

func TestOutlineHangsUpOnAServerThatIgnoresRanges(t *testing.T) {
	const endless = 1 << 30
	repository := validSingle(t)
	h := newOutlineHub(t, repository)
	var sent atomic.Int64
	var handlers sync.WaitGroup
	handlers.Add(2)
	flood := func(w http.ResponseWriter, _ *http.Request) {
		defer handlers.Done()
		for sent.Load() < endless {
			n, err := io.WriteString(w, repository[weightsFile])
			if sent.Add(int64(n)); err != nil {
				return
			}
		}
	}
	h.onWeightsDownload(flood, flood)
	want, _ := outlineOf(repository)
	h.requireOutline(testModel, want)
	handlers.Wait()
	assert.Less(t, sent.Load(), int64(endless/16), "no more than sockets buffer")
}

func TestOutlineReadsNothingPastTheHeader(t *testing.T) {
	repository := validSingle(t)
	h := newOutlineHub(t, repository)
	h.timeouts.stallTimeout = 2 * time.Second
	headerThenStall := func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, headerOf(repository[weightsFile]))
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
	h.onWeightsDownload(headerThenStall, headerThenStall)
	want, _ := outlineOf(repository)
	h.requireOutline(testModel, want)
	assert.Len(t, h.takeWeightRanges(), 2)
}

func TestOutlineRetriesAndResumes(t *testing.T) {
	repository := validSingle(t)
	h := newOutlineHub(t, repository)
	sendFirst := func(n int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, repository[weightsFile][:n]) }
	}
	h.onWeightsDownload(answer(http.StatusBadGateway), sendFirst(3), sendFirst(8), sendFirst(20))
	want, _ := outlineOf(repository)
	h.requireOutline(testModel, want)
	last := strconv.Itoa(len(headerOf(repository[weightsFile])) - 1)
	assert.Equal(t, []string{"bytes=0-7", "bytes=0-7", "bytes=3-7", "bytes=8-" + last, "bytes=20-" + last}, h.takeWeightRanges())

	h.onWeightsDownload(answer(http.StatusForbidden))
	assert.ErrorContains(t, h.outlineError(t.Context(), testModel), "the header of model.safetensors, access denied")

	ctx, cancel := context.WithCancel(t.Context())
	h.onWeightsDownload(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	assert.ErrorIs(t, h.outlineError(ctx, testModel), context.Canceled)
}

func TestOutlineRefusesBadHeaderLengths(t *testing.T) {
	claiming := func(length uint64) string { return string(binary.LittleEndian.AppendUint64(nil, length)) + "{}" }
	for want, content := range map[string]string{
		"7 bytes are too few":                              "1234567",
		`it starts with "version "`:                        "version https://git-lfs",
		"a header of 0 bytes":                              claiming(0),
		"a header of 100000001 bytes":                      claiming(maxHeaderBytes + 1),
		"a header of 9223372036854775808 bytes":            claiming(1 << 63),
		"a header of 3 bytes does not fit in a file of 10": claiming(3),
	} {
		t.Run(want, func(t *testing.T) {
			h := newOutlineHub(t, files{configFile: testConfig, weightsFile: content})
			err := h.outlineError(t.Context(), testModel)
			assert.ErrorContains(t, err, weightsFile)
			assert.ErrorContains(t, err, want)
			assert.LessOrEqual(t, len(h.takeWeightRanges()), 1)
		})
	}
}

func TestOutlineExplainsUnusableRepositories(t *testing.T) {
	for want, repository := range map[string]files{
		"config.json is required":                         {weightsFile: "x"},
		"no safetensors weights":                          {configFile: testConfig},
		"names a.safetensors, which the repository lacks": {configFile: testConfig, indexFile: `{"weight_map":{"a":"a.safetensors"}}`},
		`"../a.safetensors", which is not`:                {configFile: testConfig, indexFile: `{"weight_map":{"a":"../a.safetensors"}}`},
	} {
		t.Run(want, func(t *testing.T) {
			assert.ErrorContains(t, newOutlineHub(t, repository).outlineError(t.Context(), testModel), want)
		})
	}
}

func TestOutlineOfSmolLM2(t *testing.T) {
	const model = "HuggingFaceTB/SmolLM2-135M-Instruct"
	if os.Getenv("EAGLET_TEST_DOWNLOADS") == "" {
		t.Skip("set EAGLET_TEST_DOWNLOADS=1 to read the header of " + model)
	}
	opts := Options{CacheDir: t.TempDir()}
	dir, cleanup, err := Outline(t.Context(), model, opts)
	require.NoError(t, err)
	defer cleanup()
	assert.FileExists(t, filepath.Join(dir, configFile))
	assert.Empty(t, readTree(t, opts.CacheDir))

	checkpoint, err := safetensors.Open(dir)
	require.NoError(t, err)
	defer func() { require.NoError(t, checkpoint.Close()) }()
	assert.Len(t, checkpoint.Names(), 272)
	norm, _ := checkpoint.Tensor("model.norm.weight")
	assert.Equal(t, safetensors.Tensor{Name: "model.norm.weight", DType: safetensors.BF16, Shape: []int{576}, Data: make([]byte, 2*576)}, norm)
}
