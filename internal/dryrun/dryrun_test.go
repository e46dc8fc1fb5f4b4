package dryrun_test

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
	"github.com/eaglet/eaglet/internal/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/engine"
)

const (
	megabyte  = 1_000_000
	heapLimit = 1000 * megabyte
)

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

func TestFullSizeRunsARound(t *testing.T) {
	if os.Getenv("EAGLET_TEST_FULL_SIZE") == "" {
		t.Skip("set EAGLET_TEST_FULL_SIZE=1 to run Kimi K2 from sparse files")
	}
	if runtime.GOOS == "windows" {
		t.Skip("files are not sparse by default on Windows")
	}
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) {
			c := resizedConfigs(t, r, fullSize)
			if data := os.Getenv("EAGLET_TEST_DATA"); data != "" {
				c = publishedConfigs(t, data, r.published)
			}
			model, draft := r.write(t, fullSize, c)
			vision := requirePublishedTotals(t, r, model, draft)
			want := reference{fullSize, targetCircuit(fullSize), r.cache}
			requireRound(t, want, model, draft, vision, nil)
			for _, ranks := range []int{4, 8} {
				requireShardedRound(t, want, model, draft, vision, parallel.Layout{Tensor: ranks})
			}
		})
	}
}

func requirePublishedTotals(t *testing.T, r row, modelDir, draftDir string) (vision []string) {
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
	return model.vision
}

func (r reference) options(draft string, b backend.Backend) engine.Options {
	return engine.Options{Backend: b, Draft: draft, DraftQuantize: quant.None, DraftTokens: 1, CacheType: r.cache}
}

// requireRound makes two passes of the target: prefill, and a round with one proposal.
func requireRound(t *testing.T, want reference, model, draft string, vision []string, b backend.Backend) {
	var e *engine.Engine
	var err error
	debug.FreeOSMemory() // what writing the files took is not the engine's
	opening := measure(func() {
		e, err = engine.Open(t.Context(), model, want.options(draft, b))
	})
	require.NoError(t, err)
	defer func() { require.NoError(t, e.Close()) }()
	runtime.GC()
	t.Logf("opened in %v; heap %d MB at its peak, and %d MB kept", opening.elapsed, opening.peakHeap/megabyte, heapBytes()/megabyte)
	assert.ElementsMatch(t, vision, e.Info().Skipped)
	assert.Equal(t, want.taps, e.Info().Taps)

	var tokens []speculative.Token
	var stats speculative.Stats
	running := measure(func() { tokens, stats = generate(t, e, want.token(0)) })
	t.Logf("prefill %v, round %v; heap %d MB and anonymous memory %d MB at their peaks", stats.Prefill, stats.Decode,
		running.peakHeap/megabyte, max(opening.peakAnonymous, running.peakAnonymous)/megabyte)
	assert.Less(t, max(opening.peakHeap, running.peakHeap), uint64(heapLimit*processes(b)))

	require.Len(t, tokens, steps)
	for i, logprob := range want.logprobs() {
		t.Logf("token %d has logprob %.7f, for %.7f in float64", tokens[i].ID, tokens[i].Logprob, logprob)
		assert.Equal(t, want.token(i+1), tokens[i].ID)
		assert.InDelta(t, logprob, tokens[i].Logprob, tolerance)
	}
	assert.True(t, tokens[1].Drafted, "the proposal was not accepted")
	assert.Equal(t, [3]int{1, 1, 1}, [3]int{stats.Rounds, stats.Drafted, stats.Accepted}, "rounds, drafted and accepted")
}

func generate(t *testing.T, e *engine.Engine, prompt int) (tokens []speculative.Token, stats speculative.Stats) {
	greedy := engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: steps, Logprobs: true}
	for delta, err := range e.GenerateTokens(t.Context(), []int{prompt}, greedy) {
		require.NoError(t, err)
		tokens = append(tokens, delta.Tokens...)
		if delta.Summary != nil {
			stats = delta.Summary.Stats
		}
	}
	return tokens, stats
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
