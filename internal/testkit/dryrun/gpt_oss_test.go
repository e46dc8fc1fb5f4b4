package dryrun

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestTinySizeGPTOSS(t *testing.T) {
	model := tinyGPTOSS.write(t, tinyGPTOSS.config(t))
	require.Equal(t, survey(t, fixture.Path("gpt-oss")), survey(t, model))
	tinyGPTOSS.requireRounds(t, model, parallel.Layout{Tensor: 4}, parallel.Layout{Tensor: 2, Expert: 2, Pipeline: 2})
}

func TestFullSizeGPTOSS(t *testing.T) {
	skipUnlessFullSize(t)
	config := gptOSS20B.config(t)
	if data := os.Getenv("EAGLET_TEST_DATA"); data != "" {
		config = fixture.JSON[object](t, filepath.Join(data, "configs", "openai--gpt-oss-20b.json"))
	}
	model := gptOSS20B.write(t, config)
	written := survey(t, model)
	require.Len(t, written.types, 459)
	require.Equal(t, int64(13_761_264_768), written.bytes, "the total_size of the published index")
	gptOSS20B.requireRounds(t, model, parallel.Layout{Tensor: 8})

	plan, err := engine.NewPlan(t.Context(), model, engine.Options{}, engine.Devices{Memory: []int64{cardBytes}})
	require.NoError(t, err)
	t.Logf("a card of 22 GB holds %d bytes of weights and a context of %d tokens; a token reads %d", plan.Ranks[0].Weights, plan.MaxContext, plan.Ranks[0].Plain.WeightsRead)
	require.Equal(t, written.bytes, plan.Ranks[0].Weights)
}

// requireRounds decodes past the window, with a head whose proposals are all rejected.
func (s gptOSSSizes) requireRounds(t *testing.T, model string, layouts ...parallel.Layout) {
	opts := engine.Options{Draft: s.writeHead(t), DraftTokens: 2, DraftQuantize: quant.None, CacheType: quant.F32}
	prompt := slices.Repeat([]int{s.token(0)}, s.Window-1)
	run := func(t *testing.T, b backend.Backend) {
		opts := opts
		opts.Backend = b
		got := generate(t, model, opts, prompt, gptOSSSteps)
		assert.Empty(t, got.info.Skipped)
		assert.Positive(t, got.stats.Drafted)
		for i, token := range got.tokens {
			assertToken(t, s.token(i+1), s.logprob(len(prompt)+i), token)
		}
	}
	run(t, nil)
	for _, layout := range layouts {
		requirePlannedBytes(t, model, opts, layout, run)
	}
}

// logprob follows the planted weights in float64, for a text of that length.
func (s gptOSSSizes) logprob(length int) float64 {
	const alpha, limit, epsilon = 1.702, 7, 1e-5
	attended := func(seen int) float64 { return float64(seen) / (float64(seen) + math.Exp(plantedSink)) }
	stream := []float64{1, attended(min(length, s.Window)), attended(length)}
	normFactor := func() float64 {
		var squares float64
		for _, value := range stream {
			squares += value * value
		}
		return 1 / math.Sqrt(squares/float64(s.Hidden)+epsilon)
	}
	weight := 1 / float64(s.Chosen)
	vote := func(x float64) float64 {
		gate, up := min(x*expertScale+plantedBias, limit), min(4*x*expertScale, limit)
		return weight * expertScale / 2 * gate / (1 + math.Exp(-alpha*gate)) * (up + 1)
	}
	own, others := vote(normFactor()), vote(0) // the other steps' units have their biases alone
	stream = slices.Concat(stream, []float64{own, weight * plantedBias}, slices.Repeat([]float64{others}, gptOSSSteps-1))
	own, others = own*normFactor(), others*normFactor()
	return own - math.Log(math.Exp(own)+(gptOSSSteps-1)*math.Exp(others)+float64(s.Vocabulary-gptOSSSteps))
}
