package hub

import (
	"context"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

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
	h.patience.stallTimeout = 300 * time.Millisecond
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
		assert.ErrorContains(t, err, name+": checksum mismatch: expected "+etag)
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

func TestHeedsRetryAfter(t *testing.T) {
	h := newFakeHub(t, singleModel())
	h.onWeightsDownload(answer(http.StatusTooManyRequests, "Retry-After", "1"))
	start := time.Now()
	h.requireResolves(testModel, singleModel())
	assert.GreaterOrEqual(t, time.Since(start), time.Second)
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
	unlock, err := lock(t.Context(), filepath.Join(h.opts.CacheDir, ".locks", "models--acme--tiny", weightsEtag+".lock"))
	require.NoError(t, err)
	defer unlock()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = h.resolve(ctx, testModel)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Empty(t, h.takeWeightRanges())
}
