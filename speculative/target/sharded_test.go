package target_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/effort"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

func widePrompt(length, seed int) (prompt []int) {
	for i := range length {
		prompt = append(prompt, (seed+37*i*i)%fixture.WideVocabulary)
	}
	return prompt
}

var wideRequests = []speculative.Request{{Prompt: widePrompt(35, 1), MaxTokens: 6}, {Prompt: widePrompt(3, 2), MaxTokens: 6}}

func decodeOn(t *testing.T, b backend.Backend, dir string, opts target.Options, requests []speculative.Request) ([]fixture.Output, error) {
	t.Helper()
	opts.Backend, opts.CacheType = b, quant.F32
	m, err := target.Open(t.Context(), dir, opts)
	if err != nil {
		return nil, err
	}
	defer func() { require.NoError(t, m.Close()) }()
	return fixture.Decode(t, m, speculative.Options{PrefillChunk: 2048}, requests...), nil
}

func layoutsFor(family fixture.Family) []parallel.Layout {
	layouts := []parallel.Layout{{Tensor: 2}, {Tensor: 4}, {Tensor: 8}, {Pipeline: 2}, {Pipeline: 3}, {StageLayers: []int{1, 4}}, {Tensor: 2, Pipeline: 2}}
	if family != fixture.Llama {
		layouts = append(layouts, parallel.Layout{Tensor: 2, Expert: 2}, parallel.Layout{Tensor: 8, Expert: 8}, parallel.Layout{Tensor: 4, Expert: 4, Pipeline: 2})
	}
	return layouts
}

// With exact, every layout must give the very bits.
func requireOneRanksResults(t *testing.T, family fixture.Family, storage fixture.Storage, opts target.Options, exact bool) {
	t.Helper()
	dir := fixture.Wide(t, family, storage)
	want, err := decodeOn(t, fixture.CPU(t, cpu.Options{Threads: 1}), dir, opts, wideRequests)
	require.NoError(t, err)
	for i, layout := range layoutsFor(family) {
		if !effort.Includes(t, i) {
			continue
		}
		t.Run(layout.String(), func(t *testing.T) {
			var b backend.Backend
			if i%2 == 0 {
				b = fixture.ServedGroup(t, parallel.Options{Layout: layout})
			} else {
				b = fixture.Group(t, parallel.Options{Layout: layout})
			}
			got, err := decodeOn(t, b, dir, opts, wideRequests)
			require.NoError(t, err)
			if requireClose(t, want, got); exact || layout.Tensor == 0 {
				fixture.RequireSameBits(t, want, got)
			}
		})
	}
}

func requireClose(t *testing.T, want, got []fixture.Output) {
	t.Helper()
	for i := range want {
		require.Equal(t, want[i].Tokens, got[i].Tokens)
		require.InDeltaSlice(t, want[i].Logprobs, got[i].Logprobs, 1e-4)
	}
}

func TestShardsGiveOneRanksResultsInEveryStorage(t *testing.T) {
	for i, family := range fixture.Families {
		for j, storage := range fixture.Storages {
			if family != fixture.Kimi && !effort.Includes(t, i+j) {
				continue
			}
			if family == fixture.Qwen && storage != fixture.BF16 && storage != fixture.GPTQ {
				continue // its blocks are those of the other two
			}
			if family == fixture.Qwen35 && storage != fixture.DeepSeekFP8 && storage != fixture.GPTQ {
				continue // these two cut its fused matrices in the two ways that there are
			}
			t.Run(fmt.Sprint(family, "/", storage), func(t *testing.T) {
				requireOneRanksResults(t, family, storage, target.Options{}, storage == fixture.Int4ActOrder || storage == fixture.GPTQActOrder)
			})
		}
	}
}

func TestShardsGiveOneRanksResultsWhenPackedAtLoad(t *testing.T) {
	for _, family := range []fixture.Family{fixture.Llama, fixture.Kimi} {
		for _, format := range []quant.Format{quant.Int8, quant.Int4, quant.FP8, quant.MXFP4, quant.NVFP4} {
			t.Run(fmt.Sprint(family, "/", format), func(t *testing.T) {
				requireOneRanksResults(t, family, fixture.BF16, target.Options{Quantize: format}, format == quant.Int8 || format == quant.Int4)
			})
		}
	}
}

// In ModelOpt's storages each expert has its own input scale, which must not depend on the others that its rank holds.
func TestShardsGiveOneRanksResultsWithRoundedActivations(t *testing.T) {
	for _, family := range []fixture.Family{fixture.Llama, fixture.Kimi} {
		for _, storage := range []fixture.Storage{fixture.NVFP4, fixture.FP8Channel, fixture.Quark, fixture.ModelOptNVFP4, fixture.ModelOptFP8, fixture.DeepSeekFP8} {
			t.Run(fmt.Sprint(family, "/", storage), func(t *testing.T) {
				requireOneRanksResults(t, family, storage, target.Options{RoundActivations: true}, true)
			})
		}
	}
}

func TestShardsExpandPrompts(t *testing.T) {
	dir, opts := fixture.Wide(t, fixture.Kimi, fixture.Int4), target.Options{ExpandPrompts: true}
	requests := []speculative.Request{{Prompt: widePrompt(500, 1), MaxTokens: 3}}
	want, err := decodeOn(t, fixture.CPU(t, cpu.Options{}), dir, target.Options{}, requests)
	require.NoError(t, err)
	layout := parallel.Layout{Tensor: 2, Pipeline: 2}
	got, err := decodeOn(t, fixture.Group(t, parallel.Options{Layout: layout}), dir, opts, requests)
	require.NoError(t, err)
	requireClose(t, want, got)
	absorbed, err := decodeOn(t, fixture.Group(t, parallel.Options{Layout: layout}), dir, target.Options{}, requests)
	require.NoError(t, err)
	require.NotEqual(t, absorbed[0].Logprobs, got[0].Logprobs, "the prompt was not expanded")
}

func TestRanksMayOutnumberExperts(t *testing.T) {
	dir := fixture.Wide(t, fixture.Kimi, fixture.BF16)
	fixture.EditTensors(t, dir, func(ts fixture.Tensors) {
		for name, tensor := range ts {
			if regexp.MustCompile(`experts\.[4-9]`).MatchString(name) {
				delete(ts, name)
			} else if strings.Contains(name, "mlp.gate.") {
				tensor.Shape[0], tensor.Data = 4, tensor.Data[:len(tensor.Data)/fixture.WideExperts*4]
				ts[name] = tensor
			}
		}
	})
	config := fixture.JSON[map[string]any](t, filepath.Join(dir, "config.json"))
	config["text_config"].(map[string]any)["n_routed_experts"] = 4
	fixture.EditJSON(t, dir, "config.json", config)
	want, err := decodeOn(t, fixture.CPU(t, cpu.Options{}), dir, target.Options{}, wideRequests)
	require.NoError(t, err)
	got, err := decodeOn(t, fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 8, Expert: 8}}), dir, target.Options{}, wideRequests)
	require.NoError(t, err)
	requireClose(t, want, got)
}

// A watchedStage tells of each attention before it runs it.
type watchedStage struct {
	backend.Backend
	attends func()
}

func (w watchedStage) Attend(at backend.CacheLayer, dst, queries backend.Tensor, scale float32) {
	w.attends()
	w.Backend.Attend(at, dst, queries, scale)
}

// Each stage waits in its work until the other is in its own, which only overlapping stages survive.
func TestStagesOverlap(t *testing.T) {
	for name, requests := range map[string][]speculative.Request{
		"within a prompt": {{Prompt: widePrompt(8, 1), MaxTokens: 1}},
		"across requests": slices.Repeat([]speculative.Request{{Prompt: []int{1}, MaxTokens: 1}}, 8),
	} {
		t.Run(name, func(t *testing.T) {
			ranks, meeting, calls := fixture.Ranks(t, 2), make(chan struct{}), 0
			ranks[0].Backend = watchedStage{ranks[0].Backend, func() {
				if calls++; calls == 2 { // its one layer has the second piece
					meeting <- struct{}{}
				}
			}}
			met := false
			ranks[1].Backend = watchedStage{ranks[1].Backend, sync.OnceFunc(func() { _, met = <-meeting })}
			b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{StageLayers: []int{1, 4}}, Timeout: 10 * time.Second}, ranks...)
			_, err := decodeOn(t, b, fixture.Wide(t, fixture.Llama, fixture.BF16), target.Options{}, requests)
			require.NoError(t, err)
			require.True(t, met)
		})
	}
}
