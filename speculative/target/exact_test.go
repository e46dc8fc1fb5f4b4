package target_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/internal/hub"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

// setsForLongRuns usually leaves out the slow portable kernels, unless there are no others.
func setsForLongRuns() []cpu.Instructions {
	sets := cpu.Available()
	if effort.Exhaustive() || len(sets) == 1 {
		return sets
	}
	return sets[:len(sets)-1]
}

func requestsOf(prompts [][]int, tokens int) (requests []speculative.Request) {
	for i, prompt := range prompts {
		sampling := speculative.Sampling{}
		if i%2 == 1 {
			sampling = speculative.Sampling{Temperature: 0.9, TopP: 0.95, RepetitionPenalty: 1.1, Seed: uint64(i)}
		}
		requests = append(requests, speculative.Request{Prompt: prompt, Sampling: sampling, MaxTokens: tokens})
	}
	return requests
}

// requireExact compares each request, alone and plain on one thread, with batches
// that vary the draft, depth, prefill chunk and threads together.
func requireExact(t *testing.T, dir string, opts target.Options, instructions cpu.Instructions, requests []speculative.Request) {
	on := func(threads int, opts target.Options) *target.Model {
		opts.Backend = fixture.CPU(t, cpu.Options{Threads: threads, Instructions: instructions})
		return open(t, dir, opts)
	}
	var want []fixture.Output
	var texts [][]int
	alone := on(1, opts)
	for _, request := range requests {
		output := fixture.Decode(t, alone, speculative.Options{}, request)[0]
		want, texts = append(want, output), append(texts, slices.Concat(request.Prompt, output.Tokens))
	}
	small, err := draft.NewModel(on(2, target.Options{Quantize: quant.Int8}), draft.ModelOptions{})
	require.NoError(t, err)
	vocabulary, everyThird := alone.Info().Vocabulary, func(position int) bool { return position%3 == 0 }

	for i, c := range []struct {
		name    string
		opts    speculative.Options
		accepts bool
	}{
		{"no draft", speculative.Options{PrefillChunk: 1}, false},
		{"right", speculative.Options{Draft: spectest.Script{Texts: texts}, DraftTokens: 13, PrefillChunk: 33}, true},
		{"wrong", speculative.Options{Draft: spectest.Script{Texts: texts, Spoil: func(int) bool { return true }}, DraftTokens: 2}, false},
		{"right tree", speculative.Options{Draft: spectest.Script{Texts: texts, Branch: true}, DraftTokens: 9, PrefillChunk: 7}, true},
		{"spoilt tree", speculative.Options{Draft: spectest.Script{Texts: texts, Branch: true, Spoil: everyThird}, DraftTokens: 6}, true},
		{"random", speculative.Options{Draft: spectest.Random{Vocabulary: vocabulary}, DraftTokens: 1, PrefillChunk: 32}, false},
		{"random tree", speculative.Options{Draft: spectest.Random{Vocabulary: vocabulary, Branch: true}, DraftTokens: 5}, false},
		{"adaptive", speculative.Options{Draft: spectest.Script{Texts: texts, Spoil: everyThird}}, false},
		{"itself in int8", speculative.Options{Draft: small, DraftTokens: 3}, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := fixture.Decode(t, on(2+i%3, opts), c.opts, requests...)
			fixture.RequireSameBits(t, want, got)
			for _, output := range got {
				require.True(t, !c.accepts || output.Stats.Accepted > 0)
			}
		})
	}
}

// Unless the run is exhaustive, the instruction sets share out the models.
func TestNothingChangesABit(t *testing.T) {
	sets := setsForLongRuns()
	for set, instructions := range sets {
		models := map[string]target.Options{
			"llama": {}, "llama-bias": {CacheType: quant.F32}, "qwen2": {CacheType: quant.BF16, Quantize: quant.Int8},
			"kimi-mxfp4": {CacheType: quant.FP8, RoundActivations: true},
		}
		if instructions != cpu.Portable { // which is slow, and treats all packed formats alike
			models["kimi-int4"], models["kimi-nvfp4"] = target.Options{}, target.Options{RoundActivations: true}
			models["mistral"], models["granite-moe"] = target.Options{}, target.Options{Quantize: quant.MXFP4}
			models["gpt-oss"] = target.Options{}
			models["qwen3-moe"] = target.Options{CacheType: quant.FP8, Quantize: quant.Int4}
		}
		for i, name := range slices.Sorted(maps.Keys(models)) {
			if i%len(sets) != set && !effort.Exhaustive() {
				continue
			}
			opts := models[name]
			t.Run(fmt.Sprint(instructions, "/", name), func(t *testing.T) {
				cases := oracleCases(t, name)
				prompts := [][]int{cases[0].Prompt, cases[1].Prompt, cases[1].Prompt[:31]}
				requireExact(t, fixture.Path(name), opts, instructions, requestsOf(prompts, 48))
				if opts.CacheType != quant.F32 && instructions != cpu.Portable {
					opts.Arithmetic = backend.ArithmeticAuto
					t.Run("auto", func(t *testing.T) { requireExact(t, fixture.Path(name), opts, instructions, requestsOf(prompts, 24)) })
				}
			})
		}
	}
}

func TestNothingChangesABitOnSmolLM2(t *testing.T) {
	dir := fixture.Download(t, hub.Resolve, fixture.SmolLM2)
	type realCase struct {
		Prompt []int `json:"prompt_tokens"`
	}
	cases := fixture.JSON[struct{ Cases []realCase }](t, fixture.Path("smollm2-135m.json")).Cases
	for _, opts := range []target.Options{{}, {Arithmetic: backend.ArithmeticAuto}} {
		requireExact(t, dir, opts, "", requestsOf([][]int{cases[2].Prompt, cases[1].Prompt}, 64))
		require.NoError(t, spectest.CheckTarget(t.Context(), open(t, dir, opts)))
	}
}
