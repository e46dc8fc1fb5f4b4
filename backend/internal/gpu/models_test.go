package gpu_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

type tinyModel struct {
	name, head string
	target.Options
}

func (m tinyModel) String() string { return fmt.Sprint(m.name, " ", m.Quantize, " ", m.CacheType) }

var tinyModels = []tinyModel{
	{name: "llama", head: "eagle31-mla"},
	{"llama", "eagle31-mla", target.Options{Quantize: quant.FP8, CacheType: quant.BF16}},
	{"llama", "eagle31-mla", target.Options{Quantize: quant.MXFP4, CacheType: quant.F32}},
	{"llama", "eagle31-mla", target.Options{Quantize: quant.NVFP4}},
	{"llama", "eagle31-mla", target.Options{Quantize: quant.Int4}},
	{"llama", "eagle31-mla", target.Options{Quantize: quant.Int8}},
	{name: "kimi", head: "kimi-eagle31"},
	{name: "kimi-int4", head: "kimi-eagle31"},
	{"kimi-mxfp4", "kimi-eagle31", target.Options{CacheType: quant.BF16}},
	{name: "kimi-nvfp4", head: "kimi-eagle31"},
	{name: "mistral", head: "eagle3-window"},
	{name: "kimi-linear"}, {name: "kimi-linear-int4"},
	{name: "llama-bias"}, {name: "qwen3-moe"}, {name: "deepseek"}, {name: "granite-moe"},
	{name: "gpt-oss"}, {name: "gpt-oss-bf16"}, {name: "qwen3.5"}, {name: "qwen3.5-moe"}, {name: "kimi-k3"},
}

func (m tinyModel) open(t *testing.T, b backend.Backend) *target.Model {
	t.Helper()
	m.Backend = b
	model, err := target.Open(t.Context(), fixture.Path(m.name), m.Options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func (m tinyModel) openHead(t *testing.T, b backend.Backend, model *target.Model) *draft.Eagle {
	t.Helper()
	head, err := draft.OpenEagle(t.Context(), fixture.Path(m.head), model, draft.EagleOptions{Backend: b, Quantize: quant.Int8})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, head.Close()) })
	return head
}

func prompt(model *target.Model, length int) []int {
	tokens := make([]int, length)
	for i := range tokens {
		tokens[i] = (7*i*i + 3*i + length) % model.Info().Vocabulary
	}
	return tokens
}

func requests(model *target.Model) []speculative.Request {
	return []speculative.Request{
		{Prompt: prompt(model, 70), MaxTokens: 20},
		{Prompt: prompt(model, 5), MaxTokens: 12, Sampling: speculative.Sampling{Temperature: 0.8, TopK: 40, TopP: 0.9, Seed: 3}},
	}
}

func TestDraftsGraphsAndBatchesChangeNoBit(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		graphed, direct := v.open(t, backend.GPUOptions{}), v.open(t, backend.GPUOptions{NoGraphs: true})
		for _, m := range tinyModels {
			if m.head == "" {
				continue
			}
			t.Run(m.String(), func(t *testing.T) {
				var want []fixture.Output
				for _, b := range []backend.Backend{direct, graphed} {
					model := m.open(t, b)
					for _, request := range requests(model)[len(want):] {
						want = append(want, fixture.Decode(t, model, speculative.Options{}, request)...)
					}
					drafted := fixture.Decode(t, model, speculative.Options{Draft: m.openHead(t, b, model), DraftTokens: 3, PrefillChunk: 23}, requests(model)...)
					require.Positive(t, drafted[0].Stats.Drafted)
					fixture.RequireSameBits(t, want, drafted)
				}
			})
		}
	})
}

// A random head is seldom right. A model is always right about itself, if a chain has the bits of single steps.
func TestAModelAcceptsItsOwnProposals(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b := v.open(t, backend.GPUOptions{})
		for _, m := range []tinyModel{{name: "kimi-int4"}, {name: "granite-moe"}} {
			model := m.open(t, b)
			itself, err := draft.NewModel(m.open(t, b), draft.ModelOptions{})
			require.NoError(t, err)
			drafted := fixture.Decode(t, model, speculative.Options{Draft: itself, DraftTokens: 3}, requests(model)...)
			for _, output := range drafted {
				require.Positive(t, output.Stats.Drafted, m)
				require.Equal(t, output.Stats.Drafted, output.Stats.Accepted, m)
			}
			fixture.RequireSameBits(t, fixture.Decode(t, model, speculative.Options{}, requests(model)...), drafted)
		}
	})
}

func TestTargetsAndHeadsConform(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b := v.open(t, backend.GPUOptions{})
		for _, m := range []tinyModel{
			tinyModels[0], {name: "mistral", head: "eagle3-window"},
			{"kimi-nvfp4", "kimi-eagle31", target.Options{CacheType: quant.FP8, RoundActivations: true}},
		} {
			model := m.open(t, b)
			head := m.openHead(t, b, model)
			require.NoError(t, errors.Join(model.LimitCache(0, 1024), head.LimitCache(0, 1024))) // so that prefixes are reused
			require.NoError(t, spectest.CheckTarget(t.Context(), model), m)
			require.NoError(t, spectest.CheckDraft(t.Context(), head, model), m)
		}
	})
}
