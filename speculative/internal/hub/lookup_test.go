package hub

import (
	"io"
	"maps"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	tokenizerFile = "tokenizer.json"
	pythonsMarks  = ".no_exist/" + firstCommit + "/"
	always        = math.MaxInt
)

func newFakeMirror(t *testing.T, repository files) outlineHub {
	h := newOutlineHub(t, repository)
	h.mirror = true
	return h
}

func without(repository files, name string) files {
	repository = maps.Clone(repository)
	delete(repository, name)
	return repository
}

// writeOldCache leaves what the first release did: the files, and a mark for each other optional one.
func (h *fakeHub) writeOldCache(cached files) {
	h.writeCacheFile("refs/main", firstCommit)
	for name, content := range cached {
		h.writeCacheFile("snapshots/"+firstCommit+"/"+name, content)
	}
	for _, name := range optionalFiles {
		if _, found := cached[name]; !found {
			h.writeCacheFile(pythonsMarks+name, "")
		}
	}
}

func TestAListedFileIsAskedForAgainAfterABare404(t *testing.T) {
	for layout, repository := range map[string]files{"single": validSingle(t), "sharded": validSharded(t)} {
		for name := range repository {
			for _, method := range []string{http.MethodHead, http.MethodGet} {
				t.Run(layout+"/"+name+"/"+method, func(t *testing.T) {
					h := newFakeMirror(t, repository)
					want, _ := outlineOf(repository)
					h.refuse(method, name, 2, http.NotFound)
					h.requireOutline(testModel, want)

					h.refuse(method, name, always, http.NotFound)
					_, err := h.resolve(t.Context(), testModel)
					assert.ErrorContains(t, err, "the repository has "+name+", but it was not found")

					h.refuse(method, name, 2, http.NotFound)
					h.requireResolves(testModel, repository)
					assert.NoDirExists(t, h.cachePath(".no_exist"), "the hub itself has said nothing")
					assert.Empty(t, h.takeLog())
				})
			}
		}
	}
}

func TestWithNoListingABare404IsNamedAndNotRecorded(t *testing.T) {
	sending := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
	}
	const quantizationFile = "quantize_config.json"
	for name, listing := range map[string]http.HandlerFunc{
		"absent":         http.NotFound,
		"failing":        answer(http.StatusBadGateway),
		"a web page":     sending("<html>"),
		"empty":          sending(`{"sha":"` + firstCommit + `","siblings":[]}`),
		"incomplete":     sending(`{"sha":"` + firstCommit + `","siblings":[{"rfilename":"README.md"}]}`),
		"another commit": sending(`{"sha":"` + secondCommit + `","siblings":[{"rfilename":"config.json"}]}`),
	} {
		t.Run(name, func(t *testing.T) {
			repository := validSingle(t)
			h := newFakeMirror(t, repository)
			h.listing = listing
			h.refuse(http.MethodHead, quantizationFile, always, http.NotFound)
			served := without(repository, quantizationFile)
			want, _ := outlineOf(served)
			h.requireOutline(testModel, want)
			assert.Contains(t, h.takeLog(), quantizationFile)

			for _, h.opts.Offline = range []bool{false, true, false} {
				h.requireResolves(testModel, served)
				log := h.takeLog()
				assert.Regexp(t, "WARN.*without files.*model=acme/tiny.*"+quantizationFile, log)
				assert.Equal(t, 1, strings.Count(log, "\n"))
			}
			assert.NoDirExists(t, h.cachePath(".no_exist"))

			h.intercept = nil
			h.requireResolves(testModel+"@"+firstCommit, repository)
		})
	}
}

func TestAnErrorForMissingWeightsDoubtsABare404(t *testing.T) {
	for name, repository := range map[string]files{weightsFile: singleModel(), indexFile: shardedModel(), secondShard: shardedModel()} {
		h := newFakeMirror(t, repository)
		h.listing = http.NotFound
		h.refuse(http.MethodHead, name, 1, http.NotFound)
		_, err := h.resolve(t.Context(), testModel)
		assert.ErrorContains(t, err, name)
		assert.ErrorContains(t, err, "may be the server's fault")
		h.requireResolves(testModel, repository)
	}
}

func TestWrongMarksOfAbsenceAreHealed(t *testing.T) {
	for _, model := range []string{testModel, testModel + "@" + firstCommit} {
		for _, lost := range []string{tokenizerFile, "hf_quant_config.json"} {
			for _, mirror := range []bool{false, true} {
				repository := validSharded(t)
				h := newOutlineHub(t, repository)
				h.mirror = mirror
				h.writeOldCache(without(repository, lost))
				if lost != tokenizerFile {
					want, _ := outlineOf(repository)
					h.requireOutline(model, want)
				}
				h.requireResolves(model, repository)
				assert.Zero(t, h.takeRequestsFor(secondShard))
				assert.NoFileExists(t, h.cachePath(pythonsMarks+lost))
				assert.FileExists(t, h.cachePath(pythonsMarks+"tiktoken.model"))

				h.requireResolves(testModel+"@"+firstCommit, repository)
				assert.Empty(t, h.takeRequests(), "the check is made once")
				assert.Empty(t, h.takeLog())
			}
		}
	}
}

func TestAnOldCacheOpensWithoutTheHub(t *testing.T) {
	for _, repository := range []files{validSingle(t), validSharded(t)} {
		h := newOutlineHub(t, repository)
		h.writeOldCache(repository)
		h.answerEverything(answer(http.StatusServiceUnavailable))
		for _, h.opts.Offline = range []bool{true, false} {
			for _, model := range []string{testModel, testModel + "@" + firstCommit} {
				h.requireResolves(model, repository)
				h.requireOutline(model, repository)
			}
		}
		assert.Empty(t, h.takeLog())
	}
}

func TestOnlyAModelWithATowerMissesTheProcessorsFiles(t *testing.T) {
	const pinned, processor = testModel + "@" + firstCommit, "preprocessor_config.json"
	for config, sees := range map[string]bool{testConfig: false, `{"vision_config":{}}`: true} {
		for _, byPython := range []bool{false, true} {
			repository := files{configFile: config, weightsFile: "weights", processor: "{}"}
			h, cached := newFakeHub(t, repository), without(repository, processor)
			if h.writeOldCache(cached); byPython {
				h.writeCacheFile("trees/"+firstCommit+".json", `{"format_version":1,"files":{"config.json":{},"model.safetensors":{},"`+processor+`":{}}}`)
			}
			for _, name := range modelFiles { // as the release before images left them
				if !byPython && cached[name] == "" && !strings.Contains(name, "processor") {
					h.writeCacheFile(".absent/"+firstCommit+"/"+name, "")
				}
			}
			h.opts.Offline = true
			h.requireResolves(pinned, cached)
			if h.opts.Offline = false; sees {
				assert.Contains(t, h.takeLog(), processor)
				cached = repository
				h.requireResolves(pinned, cached)
				h.takeRequests()
			}
			h.requireResolves(pinned, cached)
			assert.Empty(t, h.takeRequests())
			h.requireResolves(testModel, cached)
			assert.Len(t, h.takeRequests(), 1)
			assert.Empty(t, h.takeLog())
		}
	}
}

func TestACacheThatCannotBeHealedOpensWithAWarning(t *testing.T) {
	cached := without(singleModel(), tokenizerFile)
	for name, hinder := range map[string]func(outlineHub){
		"unwritable":     func(h outlineHub) { h.writeCacheFile("blobs", "a file in the folder's place") },
		"still withheld": func(h outlineHub) { h.refuse(http.MethodHead, tokenizerFile, always, http.NotFound) },
	} {
		h := newFakeMirror(t, singleModel())
		h.writeOldCache(cached)
		hinder(h)
		h.requireResolves(testModel, cached)
		assert.Regexp(t, "without files.*"+tokenizerFile, h.takeLog(), name)
	}
}

func TestOfflineWarnsOfAFileThatPythonListedButDidNotFetch(t *testing.T) {
	h := newFakeHub(t, nil)
	cached := without(singleModel(), tokenizerFile)
	h.writeOldCache(cached)
	h.writeCacheFile("trees/"+firstCommit+".json", `{"format_version":1,"files":{"config.json":{},"tokenizer.json":{},"model.safetensors":{}}}`)
	h.opts.Offline = true
	h.requireResolves(testModel, cached)
	assert.Contains(t, h.takeLog(), "files=[tokenizer.json] cause=offline")
}

func TestWarnsWhenAnOlderCommitMustDo(t *testing.T) {
	h := newFakeMirror(t, singleModel())
	h.requireResolves(testModel, singleModel())
	h.main, h.commits[secondCommit] = secondCommit, singleModel()
	h.refuse(http.MethodHead, tokenizerFile, always, http.NotFound)
	h.requireResolves(testModel, singleModel())
	assert.Regexp(t, "older commit.*"+firstCommit+".*"+tokenizerFile, h.takeLog())
}

func TestTheSingleFileOutranksAStaleIndex(t *testing.T) {
	for name, stale := range map[string]files{
		"shards gone":  {indexFile: `{"weight_map":{"a":"old.safetensors"}}`},
		"shards there": {indexFile: `{"weight_map":{"a":"old.safetensors"}}`, "old.safetensors": shardOf(t, "a", 9)},
		"a shard gone": {indexFile: `{"weight_map":{"a":"model.safetensors","b":"sub/old.safetensors"}}`},
		"malformed":    {indexFile: `{`},
	} {
		t.Run(name, func(t *testing.T) {
			repository := validSingle(t)
			maps.Copy(repository, stale)
			single := without(repository, "old.safetensors")
			h := newFakeMirror(t, repository)
			want, _ := outlineOf(single)
			h.refuse(http.MethodHead, weightsFile, 1, http.NotFound)
			h.requireOutline(testModel, want)
			h.refuse(http.MethodHead, weightsFile, 1, http.NotFound)
			h.requireResolves(testModel, single)

			// The first release fetched the index instead.
			require.NoError(t, os.RemoveAll(h.opts.CacheDir))
			h.writeOldCache(without(repository, weightsFile))
			h.requireOutline(testModel, want)
			h.requireResolves(testModel+"@"+firstCommit, repository)
			h.opts.Offline = true
			h.requireResolves(testModel, repository)
		})
	}
}

func TestAnIndexMayNameTheSingleFileAsAShard(t *testing.T) {
	const extra = "extra.safetensors"
	repository := validSingle(t)
	repository[indexFile], repository[extra] = `{"weight_map":{"a":"model.safetensors","b":"extra.safetensors"}}`, shardOf(t, "b", 9)
	h := newFakeMirror(t, repository)
	want, _ := outlineOf(repository)
	h.requireOutline(testModel, want)

	h.listing = http.NotFound
	h.refuse(http.MethodHead, extra, 1, http.NotFound)
	_, err := h.resolve(t.Context(), testModel)
	assert.ErrorContains(t, err, "may be the server's fault", "a bare 404 does not make the index stale")

	require.NoError(t, os.Remove(filepath.Join(h.requireResolves(testModel, repository), extra)))
	h.opts.Offline = true
	_, err = h.resolve(t.Context(), testModel)
	assert.ErrorContains(t, err, "lacks "+extra)
}
