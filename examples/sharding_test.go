package examples_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/engine"
)

func TestOneHostShardsWithoutALauncher(t *testing.T) {
	common := []string{"-model", fixture.Wide(t, fixture.Kimi, fixture.Int4), "-draft", fixture.WideEagle(t, fixture.Kimi),
		"-prompt-ids", "1,2,3", "-max-tokens", "8", "-cache-type", "f32", "-json"}
	answer := func(flags, layout string) (g generated) {
		stdout, stderr := succeed(t, "generate", slices.Concat(common, strings.Fields(flags))...)
		require.Contains(t, stderr, layout)
		require.NoError(t, json.Unmarshal([]byte(stdout), &g))
		return g
	}
	want := answer("", "on cpu")
	for flags, layout := range map[string]string{"-tp 4 -ep 4": "(TP 4, EP 4)", "-tp 2 -pp 3": "(TP 2, PP 3)", "-stage-layers 4,1 -threads 3": "threads: 3), 2 ranks (PP 2)"} {
		got := answer(flags, layout)
		require.Equal(t, want.Tokens, got.Tokens)
		require.InDeltaSlice(t, want.Logprobs, got.Logprobs, 1e-4)
	}
	for flags, says := range map[string]string{
		"-tp 0": "-tp must be above 0", "-tp 3": "the sizes that work are 1, 2, 4, 8", "-ep 2": "equal to tensor parallelism",
		"-pp 3 -stage-layers 4,1": "each of the 3 stages needs", "-stage-layers 4": "at least two stages", "-tp 1000000": "from 1 to 128", "-rank-timeout 0s": "must be above 0",
	} {
		_, stderr, err := run(t, "generate", slices.Concat(common, strings.Fields(flags))...)
		require.Error(t, err)
		require.Contains(t, stderr, says)
	}
}

func TestPlanRefusesAnUnclearMadeUpModel(t *testing.T) {
	for flags, says := range map[string]string{"-made-up kimi-k9": "the only choice is kimi-k2", "-made-up kimi-k2 -model a/b": "cannot be used with -model"} {
		_, stderr, err := run(t, "plan", strings.Fields(flags)...)
		require.Error(t, err)
		require.Contains(t, stderr, says)
	}
}

func TestPlanSaysWhenTheContextFallsShort(t *testing.T) {
	common := []string{"-model", fixture.Wide(t, fixture.Llama, fixture.BF16), "-memory", "1GB", "-max-context", "500"}
	stdout, _ := succeed(t, "plan", common...)
	require.NotContains(t, stdout, "less than")
	// A token takes 1,280 bytes of cache.
	stdout, _ = succeed(t, "plan", append(common, "-cache-size", "81920")...)
	require.Contains(t, stdout, "Both read 64 tokens of context")
	require.Contains(t, stdout, "less than the 500 of -max-context")
}

func TestPlan(t *testing.T) {
	common := []string{"-model", fixture.Wide(t, fixture.Llama, fixture.BF16), "-tp", "2", "-context", "100"}
	// Rank 0 reads 473,344 bytes of weights and 64,000 of cache for a token, and sends 3,484 in 12 exchanges.
	stdout, _ := succeed(t, "plan", append(common, "-memory", "1GB", "-bandwidth", "53734400", "-link-bandwidth", "348400", "-link-latency", "2.5ms")...)
	require.Regexp(t, `0 +0 +\S+ kB +0 B +640 B +537.3 kB +3.484 kB`, stdout)
	require.Contains(t, stdout, "the longest context is 512")
	require.Contains(t, stdout, "20.0 tokens a second plain")

	stdout, stderr, err := run(t, "plan", append(common, "-memory", "1GB,100kB", "-json")...)
	require.Error(t, err)
	require.Contains(t, stderr, "on rank 1, the weights take")
	var plan engine.Plan
	require.NoError(t, json.Unmarshal([]byte(stdout), &plan))
	require.Len(t, plan.Ranks, 2)
}
