package dryrun

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

const heapLimit = 1000 * megabyte

func TestTinySizeRunsARound(t *testing.T) {
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) {
			model, draft := r.write(t, tinySize, resizedConfigs(t, r, tinySize))
			written := survey(t, model)
			require.Equal(t, survey(t, fixture.Path(r.fixture)), written)
			require.Equal(t, survey(t, fixture.Path(draftFixture)), survey(t, draft))
			want := reference{tinySize, targetCircuit(tinySize), r.cache}
			requireRound(t, want, model, draft, written.vision, nil)
			requireShardedRound(t, want, model, draft, written.vision, parallel.Layout{Pipeline: 3})
		})
	}
}

func TestTinySizeRunsARoundWithDFlash(t *testing.T) {
	r, draft := rows[0], tinySize.writeBlock(t, DFlash, tinySize.blockConfig(DFlash))
	model, _ := r.write(t, tinySize, resizedConfigs(t, r, tinySize))
	want, vision := withBlockTaps(reference{tinySize, targetCircuit(tinySize), r.cache}), survey(t, model).vision
	requireRound(t, want, model, draft, vision, nil)
	requireShardedRound(t, want, model, draft, vision, parallel.Layout{Pipeline: 3})
}

func withBlockTaps(r reference) reference {
	r.taps = r.block.taps
	return r
}

func skipUnlessFullSize(t *testing.T) {
	if os.Getenv("EAGLET_TEST_FULL_SIZE") == "" {
		t.Skip("set EAGLET_TEST_FULL_SIZE=1 to run the published models from sparse files")
	}
	if runtime.GOOS == "windows" {
		t.Skip("files are not sparse by default on Windows")
	}
}

func TestFullSizeRunsARound(t *testing.T) {
	skipUnlessFullSize(t)
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) {
			c := resizedConfigs(t, r, fullSize)
			if data := os.Getenv("EAGLET_TEST_DATA"); data != "" {
				c = publishedConfigs(t, data, r.published)
			}
			model, draft := r.write(t, fullSize, c)
			requirePublishedTotals(t, r, model, draft)
			want := reference{fullSize, targetCircuit(fullSize), r.cache}
			requireRound(t, want, model, draft, nil, nil) // no tensor is skipped, since the tower can run
			requireShardedRound(t, want, model, draft, nil, parallel.Layout{Tensor: 4})
			if r.name == rows[0].name { // the other rows have their heads at TP 8
				want, draft = withBlockTaps(want), writePublishedDFlash(t)
			}
			requireShardedRound(t, want, model, draft, nil, parallel.Layout{Tensor: 8})
		})
	}
}

func writePublishedDFlash(t *testing.T) (draft string) {
	config := fullSize.blockConfig(DFlash)
	if data := os.Getenv("EAGLET_TEST_DATA"); data != "" {
		config = fixture.JSON[object](t, filepath.Join(data, "configs/drafters/sgl-project--kimi-k2.7-code-dflash.training.json"))
	}
	draft = fullSize.writeBlock(t, DFlash, config)
	require.Equal(t, int64(2*3_479_277_056), survey(t, draft).bytes)
	return draft
}

func requirePublishedTotals(t *testing.T, r row, modelDir, draftDir string) {
	model, draft := survey(t, modelDir), survey(t, draftDir)
	shards, err := filepath.Glob(filepath.Join(modelDir, "*.safetensors"))
	require.NoError(t, err)
	t.Logf("%d tensors of %d bytes in %d files", len(model.types), model.bytes, len(shards))
	require.Equal(t, 64, len(shards))
	require.Equal(t, r.tensors, len(model.types))
	require.Equal(t, r.expertTensors, model.expertTensors)
	require.Equal(t, 335, len(model.vision))
	require.Equal(t, 20, len(draft.types))
	require.Equal(t, int64(6_031_251_456), draft.bytes)
}

func (r reference) options(draft string, b backend.Backend) engine.Options {
	return engine.Options{Backend: b, Draft: draft, DraftQuantize: quant.None, DraftTokens: 1, CacheType: r.cache, Arithmetic: backend.ArithmeticF32}
}

// An expectation is a [reference], whose logprobs another may replace.
type expectation interface {
	base() reference
	logprobs() []float64
}

func (r reference) base() reference { return r }

// requireRound makes two passes of the target: prefill, and a round with one proposal.
func requireRound(t *testing.T, expected expectation, model, draft string, skipped []string, b backend.Backend) {
	want := expected.base()
	got := generate(t, model, want.options(draft, b), []int{want.token(0)}, steps)
	assert.ElementsMatch(t, skipped, got.info.Skipped)
	assert.Equal(t, want.taps, got.info.Taps)
	for i, logprob := range expected.logprobs() {
		assertToken(t, want.token(i+1), logprob, got.tokens[i])
	}
	assert.True(t, got.tokens[1].Drafted, "the proposal was not accepted")
	assert.Equal(t, [3]int{1, 1, 1}, [3]int{got.stats.Rounds, got.stats.Drafted, got.stats.Accepted}, "rounds, drafted and accepted")
}

func assertToken(t *testing.T, id int, logprob float64, got speculative.Token) {
	t.Logf("token %d has logprob %.7f, for %.7f in float64", got.ID, got.Logprob, logprob)
	assert.Equal(t, id, got.ID)
	assert.InDelta(t, logprob, got.Logprob, tolerance)
}

type generated struct {
	info   engine.Info
	tokens []speculative.Token
	stats  speculative.Stats
}

// openMeasured returns an engine for the caller to close.
func openMeasured(t *testing.T, model string, opts engine.Options) (e *engine.Engine, opening usage) {
	var err error
	debug.FreeOSMemory() // what writing the files took is not the engine's
	opening = measure(func() { e, err = engine.Open(t.Context(), model, opts) })
	require.NoError(t, err)
	runtime.GC()
	t.Logf("opened in %v; heap %d MB at its peak, and %d MB kept", opening.elapsed, opening.peakHeap/megabyte, heapBytes()/megabyte)
	return e, opening
}

// generate opens an engine for so many greedy tokens, and bounds the memory that it takes.
func generate(t *testing.T, model string, opts engine.Options, prompt []int, count int) (got generated) {
	e, opening := openMeasured(t, model, opts)
	defer func() { require.NoError(t, e.Close()) }()
	got.info = e.Info()

	greedy := engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: count, Logprobs: true}
	running := measure(func() {
		for delta, err := range e.GenerateTokens(t.Context(), prompt, greedy) {
			require.NoError(t, err)
			got.tokens = append(got.tokens, delta.Tokens...)
			if delta.Summary != nil {
				got.stats = delta.Summary.Stats
			}
		}
	})
	t.Logf("prefill %v, rounds %v; heap %d MB and anonymous memory %d MB at their peaks", got.stats.PrefillTime, got.stats.DecodeTime,
		running.peakHeap/megabyte, max(opening.peakAnonymous, running.peakAnonymous)/megabyte)
	assert.Less(t, max(opening.peakHeap, running.peakHeap), uint64(heapLimit*processes(opts.Backend)))
	require.Len(t, got.tokens, count)
	return got
}

// An inventory is what a checkpoint's headers say.
type inventory struct {
	types         map[string]string // each tensor's dtype and shape
	vision        []string
	expertTensors int
	bytes         int64
}

func survey(t *testing.T, dir string) inventory {
	files, err := safetensors.Open(dir)
	require.NoError(t, err)
	found := inventory{types: make(map[string]string)}
	for _, name := range files.Names() {
		tensor, _ := files.Tensor(name)
		found.types[name] = fmt.Sprint(tensor.DType, tensor.Shape)
		found.bytes += int64(len(tensor.Data))
		switch {
		case strings.HasPrefix(name, "vision_tower."), strings.HasPrefix(name, "mm_projector."):
			found.vision = append(found.vision, name)
		case strings.Contains(name, ".experts."):
			found.expertTensors++
		}
	}
	require.NoError(t, files.Close())
	return found
}
