package gpu_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/target"
)

var (
	byTensor = parallel.Layout{Tensor: 2}
	byExpert = parallel.Layout{Tensor: 2, Expert: 2}
	byStage  = parallel.Layout{Pipeline: 2}
)

// A wideModel is a checkpoint that two ranks can share, with its head. Without one, its draft is its MTP layer.
type wideModel struct {
	family    fixture.Family
	dir, head string
}

func wideKimi(t *testing.T) wideModel {
	return wideModel{fixture.Kimi, fixture.Wide(t, fixture.Kimi, fixture.Int4), fixture.WideEagle(t, fixture.Kimi)}
}

func wideKimiLinear(t *testing.T) wideModel {
	return wideModel{fixture.KimiLinear, fixture.Wide(t, fixture.KimiLinear, fixture.Int4), fixture.WideEagle(t, fixture.KimiLinear)}
}

func wideLlama(t *testing.T) wideModel {
	return wideModel{fixture.Llama, fixture.Wide(t, fixture.Llama, fixture.BF16), fixture.WideEagle(t, fixture.Llama)}
}

// alternatingMistral has a window in every other layer, and so two caches. Its head has a window too.
func alternatingMistral(t *testing.T) wideModel {
	dir := fixture.Copy(t, "mistral")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"layer_types": slices.Repeat([]string{"sliding_attention", "full_attention"}, 4)})
	return wideModel{"mistral", dir, fixture.Path("eagle3-window")}
}

// withEarlyTaps gives a fixture of few layers a head.
func withEarlyTaps(t *testing.T, name string) wideModel {
	head := fixture.Copy(t, "kimi-eagle31")
	fixture.EditJSON(t, head, "config.json", map[string]any{"eagle_config.eagle_aux_hidden_state_layer_ids": []int{0, 1, 2}})
	return wideModel{fixture.Family(name), fixture.Path(name), head}
}

func tinyGranite(t *testing.T) wideModel { return withEarlyTaps(t, "granite-moe") }

func (m wideModel) open(t *testing.T, b backend.Backend) *target.Model {
	t.Helper()
	model, err := target.Open(t.Context(), m.dir, target.Options{Backend: b})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func (m wideModel) drafting(t *testing.T, b backend.Backend, model *target.Model) speculative.Options {
	t.Helper()
	open := draft.OpenEagle
	if m.head == "" {
		open, m.head = draft.OpenMTP, m.dir
	}
	head, err := open(t.Context(), m.head, model, draft.EagleOptions{Backend: b})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, head.Close()) })
	return speculative.Options{Draft: head, DraftTokens: 2, PrefillChunk: 23}
}

// wideRequests has one so hot that a random head, which shares its noise, is often right.
func wideRequests(model *target.Model) []speculative.Request {
	return []speculative.Request{
		{Prompt: prompt(model, 35), MaxTokens: 6},
		{Prompt: prompt(model, 5), MaxTokens: 10, Sampling: speculative.Sampling{Temperature: 4, Seed: 3}},
	}
}

// The bits that a layout must keep are one card's if it only has stages, and otherwise its own without a draft.
func TestDraftsLinksAndStagesChangeNoBit(t *testing.T) {
	eachPair(t, func(t *testing.T, p pair) {
		kimi, linear, llama, mistral := wideKimi(t), wideKimiLinear(t), wideLlama(t), alternatingMistral(t)
		for _, c := range []struct {
			layout parallel.Layout
			models []wideModel
		}{
			{byTensor, []wideModel{kimi, llama, mistral}},
			{byExpert, []wideModel{kimi, linear, tinyGranite(t)}},
			{byStage, []wideModel{kimi, linear, llama, mistral}},
		} {
			t.Run(c.layout.String(), func(t *testing.T) {
				opts := parallel.Options{Layout: c.layout, PieceTokens: 8}
				groups := map[link]backend.Backend{}
				for _, l := range []link{throughHost, overNCCL} {
					groups[l] = fixture.Group(t, opts, p.ranks(t, l)...)
					require.Implements(t, (*backend.Picker)(nil), groups[l])
				}
				reference := groups[throughHost]
				if c.layout.Pipeline > 1 {
					reference = p.alone(t)
				}
				for _, m := range c.models {
					plain := m.open(t, reference)
					want := fixture.Decode(t, plain, speculative.Options{}, wideRequests(plain)...)
					for l, b := range groups {
						t.Run(fmt.Sprint(m.family, " ", l), func(t *testing.T) {
							model := m.open(t, b)
							got := fixture.Decode(t, model, m.drafting(t, b, model), wideRequests(model)...)
							fixture.RequireSameBits(t, want, got)
							require.Less(t, got[0].Stats.Accepted, got[0].Stats.Drafted)
							require.Positive(t, got[1].Stats.Accepted)
						})
					}
				}
			})
		}
	})
}

// Shares are added in another order, and the last bit of a sum can turn a rounding to BF16, or a choice of experts.
func TestTwoCardsAgreeWithOne(t *testing.T) {
	eachPair(t, func(t *testing.T, p pair) {
		one, kimi := p.alone(t), wideKimi(t)
		for _, c := range []struct {
			layout parallel.Layout
			model  wideModel
		}{
			{byTensor, wideLlama(t)}, {byTensor, kimi}, {byTensor, alternatingMistral(t)},
			{byExpert, kimi}, {byExpert, wideKimiLinear(t)}, {byExpert, tinyGranite(t)},
		} {
			t.Run(fmt.Sprint(c.model.family, " ", c.layout), func(t *testing.T) {
				ranks := p.ranks(t, overNCCL)
				leader := &routed{fullBackend: ranks[0].Backend.(fullBackend), t: t}
				follower := &routed{fullBackend: one.(fullBackend), t: t, leader: leader}
				ranks[0].Backend = leader
				model := c.model.open(t, fixture.Group(t, parallel.Options{Layout: c.layout}, ranks...))
				tokens := prompt(model, 40)
				got, want := promptLogits(t, model, tokens), promptLogits(t, c.model.open(t, follower), tokens)
				require.LessOrEqual(t, follower.differed, follower.tokens/20)
				for i := range want {
					require.Less(t, relativeError(got[i], want[i]), roundingError(fixture.WideLayers, bf16Roundoff), "token %d", i)
				}
			})
		}
	})
}

func startRounds(t *testing.T, model *target.Model, opts speculative.Options, requests ...speculative.Request) (round func(), generations []*speculative.Generation) {
	t.Helper()
	decoder, err := speculative.NewDecoder(model, opts)
	require.NoError(t, err)
	for _, request := range requests {
		g, err := decoder.Start(t.Context(), request)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, g.Close()) })
		generations = append(generations, g)
	}
	return func() { decoder.Round(t.Context(), generations...) }, generations
}

func TestShardedRoundsReplayGraphs(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		kimi, linear := wideKimi(t), wideKimiLinear(t)
		for _, c := range []struct {
			layout parallel.Layout
			model  wideModel
		}{{byTensor, kimi}, {byExpert, kimi}, {byStage, kimi}, {byExpert, linear}, {byStage, linear}} {
			layout, m := c.layout, c.model
			for _, l := range []link{throughHost, overNCCL} {
				t.Run(fmt.Sprint(m.family, " ", layout, " ", l), func(t *testing.T) {
					const warmUps, rounds = 8, 6
					p := v.standInPair(t)
					b := fixture.Group(t, parallel.Options{Layout: layout}, p.ranks(t, l)...)
					model := m.open(t, b)
					opts := m.drafting(t, b, model)
					round, generations := startRounds(t, model, opts, speculative.Request{Prompt: prompt(model, 5)})
					for range warmUps {
						round()
					}
					calls, kernelsBefore, sendsBefore := v.calls(p.driver), p.driver.KernelsRun(), p.driver.Calls("ncclSend")
					for range rounds {
						round()
					}
					require.False(t, generations[0].Done(), generations[0].Err())
					// The few launches between two close exchanges are not worth a graph.
					require.Less(t, calls(driver.Launch), (p.driver.KernelsRun()-kernelsBefore)/8)
					require.Less(t, calls(driver.Instantiate), calls(driver.LaunchGraph)/10)
					require.Zero(t, calls(driver.Alloc)+calls(driver.AllocHost))
					require.Equal(t, l == overNCCL, p.driver.Calls("ncclSend") > sendsBefore)
					if passes := rounds * (1 + opts.DraftTokens); l == overNCCL {
						require.LessOrEqual(t, calls(driver.SyncStream), 2*layout.Ranks()*passes, "a rank waits to read and to end a pass, but not to exchange")
					}
				})
			}
		}
	})
}
