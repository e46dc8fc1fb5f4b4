package hub

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eaglet/eaglet/internal/filelock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const partialWeights = "blobs/" + weightsEtag + ".incomplete"

func TestResumesWithinACall(t *testing.T) {
	for name, test := range map[string]struct {
		handlers []http.HandlerFunc
		ranges   []string
	}{
		"cut":           {[]http.HandlerFunc{sendPart(0, 1000)}, []string{"", "bytes=1000-"}},
		"range ignored": {[]http.HandlerFunc{sendPart(0, 1000), sendPart(0, 80_000)}, []string{"", "bytes=1000-"}},
		"more cuts than attempts": {
			[]http.HandlerFunc{sendPart(0, 1), sendPart(1, 2), sendPart(2, 3), sendPart(3, 4), sendPart(4, 5), sendPart(5, 6)},
			[]string{"", "bytes=1-", "bytes=2-", "bytes=3-", "bytes=4-", "bytes=5-", "bytes=6-"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t, singleModel())
			h.onWeightsDownload(test.handlers...)
			h.requireResolves(testModel, singleModel())
			assert.Equal(t, test.ranges, h.takeWeightRanges())
		})
	}
}

func TestResumesAStalledBody(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.timeouts.stallTimeout = 300 * time.Millisecond
	h.onWeightsDownload(stallAfter(1000))
	h.requireResolves(testModel, singleModel())
	assert.Contains(t, h.takeWeightRanges(), "bytes=1000-")
}

func TestResumesAfterCancellation(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.onWeightsDownload(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(reportInterval) // so that the first bytes are reported
		stallAfter(1000)(w, r)
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h.opts.Progress = func(p Progress) {
		if p.File == weightsFile {
			cancel()
		}
	}
	_, err := h.resolve(ctx, testModel)
	require.ErrorIs(t, err, context.Canceled)
	assert.NoFileExists(t, h.cachePath("blobs/"+weightsEtag))

	h.requireResolves(testModel, singleModel())
	assert.Equal(t, []string{"", "bytes=1000-"}, h.takeWeightRanges())
	assert.NoFileExists(t, h.cachePath(partialWeights))
}

func TestChecksWhatAnEarlierRunLeft(t *testing.T) {
	for name, test := range map[string]struct {
		left   string
		ranges []string
	}{
		"whole":    {testWeights(), nil},
		"damaged":  {"wrong", []string{"bytes=5-", ""}},
		"too long": {testWeights() + "x", []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t, singleModel())
			h.writeCacheFile(partialWeights, test.left)
			h.requireResolves(testModel, singleModel())
			assert.Equal(t, test.ranges, h.takeWeightRanges())
		})
	}
}

func TestKeepsNothingThatFailsItsChecksum(t *testing.T) {
	for name, etag := range map[string]string{configFile: configEtag, weightsFile: weightsEtag} {
		h := newFakeHub(t, singleModel())
		h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method != http.MethodGet || r.PathValue("file") != name {
				return false
			}
			serveFile(w, r, strings.Repeat("x", len(singleModel()[name])))
			return true
		}
		_, err := h.resolve(t.Context(), testModel)
		assert.ErrorContains(t, err, name+", checksum mismatch (expected "+etag)
		assert.NoFileExists(t, h.cachePath("blobs/"+etag))
		assert.NoFileExists(t, h.cachePath("blobs/"+etag+".incomplete"))
		assert.NoFileExists(t, h.cachePath("snapshots/"+firstCommit+"/"+name))
	}
}

func TestRetriesAreBounded(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.onWeightsDownload(slices.Repeat([]http.HandlerFunc{answer(http.StatusBadGateway)}, 100)...)
	_, err := h.resolve(t.Context(), testModel)
	assert.ErrorContains(t, err, "downloading model.safetensors")
	assert.ErrorContains(t, err, "502 Bad Gateway; gave up after 5 attempts")
	assert.Len(t, h.takeWeightRanges(), 5)
}

func TestWaitsOutARateLimit(t *testing.T) {
	for name, header := range map[string][]string{
		"Retry-After":           {"Retry-After", "300"},
		"a date":                {"Retry-After", "Sat, 01 Jan 2000 00:05:00 GMT"},
		"RateLimit":             {"RateLimit", `"resolvers"; r = 0; t = 300`, "Retry-After", "1"},
		"an unspent rate limit": {"RateLimit", `"resolvers";r=10;t=9999`, "Retry-After", "300"},
	} {
		for _, method := range []string{http.MethodHead, http.MethodGet} {
			t.Run(name+"/"+method, func(t *testing.T) {
				h := newFakeHub(t, shardedModel())
				h.serveInMemory()
				synctest.Test(t, func(t *testing.T) {
					reset := time.Now().Add(5 * time.Minute)
					h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
						file := r.PathValue("file")
						limited := r.Method == method && (file == "one.safetensors" || file == secondShard) && time.Now().Before(reset)
						if limited {
							answer(http.StatusTooManyRequests, header...)(w, r)
						}
						return limited
					}
					_, err := h.resolve(t.Context(), testModel)
					require.NoError(t, err)
					assert.WithinRange(t, time.Now(), reset, reset.Add(time.Second))
				})
				assert.Equal(t, 3, h.takeRequestsFor(secondShard))
				countdown := regexp.MustCompile(`left=\S+`).FindAllString(h.takeLog(), -1)
				require.Len(t, countdown, 10, "one line in 30 seconds, for both shards")
				assert.Equal(t, []string{"left=5m0s", "left=30s"}, []string{countdown[0], countdown[9]})
			})
		}
	}
}

func TestWaitingForARateLimitCanBeCancelled(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.serveInMemory()
	h.answerEverything(answer(http.StatusTooManyRequests, "Retry-After", "300"))
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
		defer cancel()
		_, err := h.resolve(ctx, testModel)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 45*time.Second, time.Since(start))
	})
}

// An endlessBody claims to fill every buffer, and a byteTally counts what it is
// given. Neither touches the bytes, so gigabytes pass between them at once.
type (
	endlessBody struct{}
	byteTally   int64
)

func (endlessBody) Read(p []byte) (int, error) { return len(p), nil }

func (n *byteTally) Write(p []byte) (int, error) {
	*n += byteTally(len(p))
	return len(p), nil
}

func TestAFileOver50GBComesInBoundedRanges(t *testing.T) {
	for name, test := range map[string]struct {
		offset, size  int64
		ignoresRanges bool
		want          []string
	}{
		"at the limit": {0, 50e9, false, []string{""}},
		"over it": {0, 50e9 + 1, false, []string{
			"bytes=0-9999999999", "bytes=10000000000-19999999999", "bytes=20000000000-29999999999",
			"bytes=30000000000-39999999999", "bytes=40000000000-49999999999", "bytes=50000000000-50000000000",
		}},
		"resumed":       {45e9, 60e9, false, []string{"bytes=45000000000-54999999999", "bytes=55000000000-59999999999"}},
		"range ignored": {5, 60e9, true, []string{"bytes=5-10000000004"}},
	} {
		t.Run(name, func(t *testing.T) {
			var ranges []string
			storage := transportFunc(func(r *http.Request) (*http.Response, error) {
				asked := r.Header.Get("Range")
				ranges = append(ranges, asked)
				status, first, last := http.StatusOK, int64(0), test.size-1
				if asked != "" && !test.ignoresRanges {
					status = http.StatusPartialContent
					_, _ = fmt.Sscanf(asked, "bytes=%d-%d", &first, &last)
				}
				header := http.Header{"Content-Range": {fmt.Sprintf("bytes %d-%d/%d", first, last, test.size)}}
				return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(io.LimitReader(endlessBody{}, last+1-first))}, nil
			})
			c, err := newClient(Options{Endpoint: "http://hub.invalid", Client: &http.Client{Transport: storage}}, testModel)
			require.NoError(t, err)
			var received byteTally
			require.NoError(t, c.get(t.Context(), remoteFile{name: weightsFile, size: test.size}, test.offset, test.size, &received))
			assert.EqualValues(t, test.size-test.offset, received)
			assert.Equal(t, test.want, ranges)
		})
	}
}

func TestProgressRisesToTheTotal(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.writeCacheFile(partialWeights, strings.Repeat("x", 50_000)) // forces a fresh start
	var reports []Progress
	h.opts.Progress = func(p Progress) { reports = append(reports, p) }
	h.requireResolves(testModel, singleModel())

	const total = 22 + 6 + 80_000
	var done int64
	for _, p := range reports {
		assert.Greater(t, p.Done, done)
		assert.EqualValues(t, total, p.Total)
		done = p.Done
	}
	require.NotEmpty(t, reports)
	assert.Equal(t, Progress{Model: testModel, File: weightsFile, Done: total, Total: total}, reports[len(reports)-1])
}

// The calls share nothing but the cache, and each opens the lock files for
// itself, so the system treats them as it does separate processes.
func TestConcurrentCallsDownloadOnce(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.onWeightsDownload(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(100 * time.Millisecond)
		serveFile(w, r, testWeights())
	})
	var calls sync.WaitGroup
	for range 4 {
		calls.Go(func() {
			_, err := h.resolve(t.Context(), testModel)
			assert.NoError(t, err)
		})
	}
	calls.Wait()
	assert.Len(t, h.takeWeightRanges(), 1)
	assert.Equal(t, singleModel(), readTree(t, h.cachePath("snapshots/"+firstCommit)))
}

func TestWaitingForALockCanBeCancelled(t *testing.T) {
	h := newFakeHub(t, singleModel())
	unlock, err := filelock.Lock(t.Context(), filepath.Join(h.opts.CacheDir, ".locks", "models--acme--tiny", weightsEtag+".lock"))
	require.NoError(t, err)
	defer unlock()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = h.resolve(ctx, testModel)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Empty(t, h.takeWeightRanges())
}
