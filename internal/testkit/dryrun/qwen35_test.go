package dryrun

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestTinySizeQwen35(t *testing.T) {
	l := newQwenLayout(t, tinyQwenConfig(t))
	model := l.write(t)
	require.Equal(t, survey(t, fixture.Path(qwenFixture)), survey(t, model))
	requireQwenRound(t, l, model, parallel.Layout{Tensor: 4})
}

func TestFullSizeQwen35(t *testing.T) {
	skipUnlessFullSize(t)
	config := fullQwenConfig(t)
	if data := os.Getenv("EAGLET_TEST_DATA"); data != "" {
		config = fixture.JSON[object](t, filepath.Join(data, "configs", "Qwen--Qwen3.5-122B-A10B.json"))
	}
	l := newQwenLayout(t, config)
	model := l.write(t)
	tensors, parameters := countParameters(t, model)
	t.Logf("%d tensors of %d bytes", tensors, survey(t, model).bytes)
	require.Equal(t, int64(125_086_497_008), parameters, "the published number")
	requireQwenRound(t, l, model, parallel.Layout{Tensor: 4, Expert: 4})
}

// requireQwenRound runs, on one device and on several, prefill and a round with one proposal from the default draft.
func requireQwenRound(t *testing.T, l qwenLayout, model string, layout parallel.Layout) {
	want := qwenReference{qwenSizes: l.qwenSizes, circuit: l.circuit}.logprobs()
	for module := range l.circuit {
		if without := maps.Clone(l.circuit); module != qwenEmbedding && !strings.HasPrefix(module, "mtp.") {
			delete(without, module)
			assert.Greater(t, largestGap(want, qwenReference{qwenSizes: l.qwenSizes, circuit: without}.logprobs()), 100*tolerance, "without %s", module)
		}
	}
	vision := slices.DeleteFunc(slices.Collect(maps.Keys(survey(t, model).types)), func(name string) bool { return !strings.HasPrefix(name, qwenTower) })
	opts := engine.Options{DraftTokens: 1, CacheType: quant.F32}
	run := func(t *testing.T, b backend.Backend) {
		opts := opts
		opts.Backend = b
		got := generate(t, model, opts, []int{l.token(0)}, steps)
		assert.ElementsMatch(t, vision, got.info.Skipped)
		for i, logprob := range want {
			assertToken(t, l.token(i+1), logprob, got.tokens[i])
		}
		assert.Equal(t, [3]int{1, 1, 1}, [3]int{got.stats.Rounds, got.stats.Drafted, got.stats.Accepted}, "rounds, drafted and accepted")
	}
	run(t, nil)
	requirePlannedBytes(t, model, opts, layout, run)
}
