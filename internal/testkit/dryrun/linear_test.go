package dryrun

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative/engine"
)

const cardBytes = 22_000 * megabyte

var twoCards = []parallel.Layout{{Tensor: 2}, {Pipeline: 2}}

func TestTinySizeKimiLinear(t *testing.T) {
	config := tinyLinear.config(t)
	require.Equal(t, survey(t, fixture.Path("kimi-linear")), survey(t, tinyLinear.write(t, asBF16, config)))
	model := tinyLinear.write(t, asLibraryInt4, config)
	require.Equal(t, survey(t, fixture.Path(linearFixture)), survey(t, model))
	requireLinearRounds(t, tinyLinear, model)
}

// This is the layout of cyankiwi/Kimi-Linear-48B-A3B-Instruct-AWQ-4bit, which packs the routed experts alone.
func TestFullSizeKimiLinear(t *testing.T) {
	skipUnlessFullSize(t)
	config := fullLinear.config(t)
	if data := os.Getenv("EAGLET_TEST_DATA"); data != "" {
		published := fixture.JSON[object](t, filepath.Join(data, "configs", "moonshotai--Kimi-Linear-48B-A3B-Instruct.json"))
		published["quantization_config"] = config["quantization_config"]
		config = published
	}
	tensors, parameters := countParameters(t, fullLinear.write(t, asBF16, config))
	require.Equal(t, 20_493, tensors)
	require.Equal(t, int64(49_122_681_728), parameters)

	model := fullLinear.write(t, asLibraryInt4, config)
	written := survey(t, model)
	t.Logf("%d tensors of %d bytes", len(written.types), written.bytes)
	require.Equal(t, tensors+2*26*256*3, len(written.types))
	require.Equal(t, []float64{5, 5, 5, 5, 5, 4.78, 0.75}, shardGigabytes(t, model), "the published sizes")

	requireLinearRounds(t, fullLinear, model)
	for _, layout := range twoCards {
		plan, err := engine.NewPlan(t.Context(), model, engine.Options{}, engine.Devices{Layout: layout, Memory: []int64{cardBytes}})
		require.NoError(t, err)
		t.Logf("%v: two cards of 22 GB hold a context of %d tokens", layout, plan.MaxContext)
		for rank, r := range plan.Ranks {
			t.Logf("rank %d has %d bytes of weights, %d of states, and %d of cache for each token", rank, r.Weights, r.States, r.CacheTokenBytes)
			assert.Less(t, r.Weights+r.States+r.CacheTokenBytes*int64(plan.MaxContext), int64(cardBytes))
		}
	}
}

// requireLinearRounds runs, on one device and on two, a round that rejects proposals and one that starts from what it kept.
func requireLinearRounds(t *testing.T, s linearSizes, model string) {
	s.assertMistakesShow(t)
	want := newLinearReference(s).logprobs()
	opts := engine.Options{Draft: "suffix", DraftTokens: 3, CacheType: quant.F32}
	var text []int
	for _, i := range linearText {
		text = append(text, s.token(i))
	}
	run := func(t *testing.T, b backend.Backend) {
		opts := opts
		opts.Backend = b
		got := generate(t, model, opts, text[:linearPrompt], len(want))
		assert.Empty(t, got.info.Skipped)
		for i, logprob := range want {
			assertToken(t, text[linearPrompt+i], logprob, got.tokens[i])
		}
		assert.Equal(t, [3]int{2, 5, 3}, [3]int{got.stats.Rounds, got.stats.Drafted, got.stats.Accepted}, "rounds, drafted and accepted")
	}
	run(t, nil)
	for _, layout := range twoCards {
		requirePlannedBytes(t, model, opts, layout, run)
	}
}

func countParameters(t *testing.T, dir string) (tensors int, parameters int64) {
	files, err := safetensors.Open(dir)
	require.NoError(t, err)
	defer func() { require.NoError(t, files.Close()) }()
	for _, name := range files.Names() {
		tensor, _ := files.Tensor(name)
		parameters += int64(len(tensor.Data) / (tensor.DType.Bits() / 8))
	}
	return len(files.Names()), parameters
}

// shardGigabytes rounds to hundredths.
func shardGigabytes(t *testing.T, dir string) (sizes []float64) {
	shards, err := filepath.Glob(filepath.Join(dir, "*.safetensors"))
	require.NoError(t, err)
	for _, shard := range shards {
		info, err := os.Stat(shard)
		require.NoError(t, err)
		sizes = append(sizes, math.Round(float64(info.Size())/(10*megabyte))/100)
	}
	return sizes
}
