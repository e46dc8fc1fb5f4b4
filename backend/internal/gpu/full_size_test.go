package gpu_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/cuda"
	"github.com/eaglet/eaglet/backend/internal/gpu"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/backend/nccl"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/dryrun"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	recorded "github.com/eaglet/eaglet/internal/testkit/standin"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/draft"
	"github.com/eaglet/eaglet/speculative/target"
)

// A fullSize is a published model on the recorder's cards, which are joined by NCCL.
type fullSize struct {
	*recorded.Recorder
	cards   int
	group   backend.Backend
	model   *target.Model
	decoder *speculative.Decoder
}

// hollowCards returns a group of the recorder's cards.
func hollowCards(t testing.TB, layout parallel.Layout) (*recorded.Recorder, backend.Backend) {
	f := standin.Recorder(t)
	var ranks []parallel.Rank
	for device, c := range parallel.InProcess(layout.Ranks()) {
		b, err := cuda.New(backend.GPUOptions{Library: f.Path, Device: device})
		require.NoError(t, err)
		require.NotContains(t, b.Name(), "replace", "the kernels and graphs must be those of a sound card")
		ranks = append(ranks, parallel.Rank{Backend: b, Collective: c})
	}
	ranks, err := nccl.Connect(t.Context(), nccl.Options{Library: f.Path}, ranks...)
	require.NoError(t, err)
	for i, rank := range ranks {
		ranks[i].Backend = gpu.Hollow{Backend: rank.Backend.(*gpu.Backend)}
	}
	return f, fixture.Group(t, parallel.Options{Layout: layout}, ranks...)
}

// openFullSize takes "" for no head, and the model's own folder for its MTP layer.
func openFullSize(t testing.TB, layout parallel.Layout, cache quant.Format, dirs func() (model, head string)) fullSize {
	recorder, b := hollowCards(t, layout)
	modelDir, headDir := dirs()
	model, err := target.Open(t.Context(), modelDir, target.Options{Backend: b, CacheType: cache})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	f := fullSize{Recorder: recorder, cards: layout.Ranks(), group: b, model: model}
	if headDir == "" {
		return f.drafting(t, nil, 0)
	}
	open := draft.OpenEagle
	if headDir == modelDir {
		open = draft.OpenMTP
	}
	head, err := open(t.Context(), headDir, model, draft.EagleOptions{Backend: b, CacheType: cache})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, head.Close()) })
	return f.drafting(t, head, 3)
}

func (f fullSize) drafting(t testing.TB, d speculative.Draft, tokens int) fullSize {
	var err error
	f.decoder, err = speculative.NewDecoder(f.model, speculative.Options{Draft: d, DraftTokens: tokens, Verifier: fickle{rand.New(rand.NewPCG(1, 2))}, PrefillChunk: 2048})
	require.NoError(t, err)
	return f
}

func openK2(t testing.TB, cards, divisor int, experts, cache quant.Format) fullSize {
	return openFullSize(t, parallel.Layout{Tensor: cards}, cache, func() (string, string) { return dryrun.BlankK2(t, experts, divisor) })
}

// fickle accepts any number of proposals, and follows them with any token. The recorder's own picks are all alike.
type fickle struct{ random *rand.Rand }

func (fickle) Info() speculative.VerifierInfo { return speculative.Gumbel{}.Info() }

func (f fickle) Verify(ctx context.Context, proposal speculative.Proposal, scores *speculative.Scores) (speculative.Verdict, error) {
	const vocabulary = 40_000 // which the narrowest model has, and two ranks of eight share
	verdict, err := speculative.Gumbel{}.Verify(ctx, proposal, scores)
	return speculative.Verdict{Path: verdict.Path[:f.random.IntN(len(verdict.Path)+1)], Next: f.random.IntN(vocabulary)}, err
}

// steady returns a generation that has had every kind of round a few times, and has about so many tokens of context.
func (f fullSize) steady(t testing.TB, tokens int) *speculative.Generation {
	const warmUpTokens = 100
	g, err := f.decoder.Start(t.Context(), speculative.Request{Prompt: make([]int, tokens-warmUpTokens), Sampling: speculative.Sampling{Temperature: 1, TopP: 0.95}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close()) })
	for len(g.Tokens()) < warmUpTokens {
		f.decoder.Round(t.Context(), g)
		require.False(t, g.Done(), g.Err())
	}
	return g
}

// A tally counts one card's calls in a round.
type tally struct {
	kinds, inGraphs map[recorded.CallKind]int
	kernels         map[string]int
}

func tallyOf(calls []recorded.Call) tally {
	sum := tally{map[recorded.CallKind]int{}, map[recorded.CallKind]int{}, map[string]int{}}
	add := func(kinds map[recorded.CallKind]int, c recorded.Call) {
		if kinds[c.Kind]++; c.Kind == recorded.Kernel {
			sum.kernels[strings.TrimPrefix(c.Name, "eaglet_")]++
		}
	}
	for _, c := range calls {
		add(sum.kinds, c)
		for _, node := range c.Nodes {
			add(sum.inGraphs, node)
		}
	}
	return sum
}

func (s tally) all(kind recorded.CallKind) int { return s.kinds[kind] + s.inGraphs[kind] }

// requireSteadyRounds runs rounds from 4,000 tokens of context until it has grown by so many, and bounds the worst on any card.
func (f fullSize) requireSteadyRounds(t *testing.T, growth, mostKernels int) speculative.Stats {
	g := f.steady(t, 4000)
	for end := len(g.Tokens()) + growth; len(g.Tokens()) < end; {
		f.Mark()
		f.decoder.Round(t.Context(), g)
		require.False(t, g.Done(), g.Err())
	}
	var longest tally
	most, captures, rounds := map[recorded.CallKind]int{}, 0, f.Stop(f.cards)
	for _, calls := range slices.Concat(rounds...) {
		requireLaunchable(t, calls)
		s := tallyOf(calls)
		require.Equal(t, f.cards > 1, s.all(recorded.Exchange) > 0, "every card takes part in a round")
		if s.all(recorded.Kernel) > longest.all(recorded.Kernel) {
			longest = s
		}
		for kind, count := range s.kinds {
			most[kind] = max(most[kind], count)
		}
		captures += s.kinds[recorded.Capture]
	}

	text := fmt.Sprintf("%d rounds made %d captures on %d cards. The most in a round on one card:\n", len(rounds), captures, f.cards)
	text += fmt.Sprintf("%d graph launches, %d uploads, %d waits, %d allocations; outside graphs, %d kernels and %d exchanges\n%d exchanges and %d kernels:",
		most[recorded.GraphLaunch], most[recorded.Upload], most[recorded.Wait], most[recorded.Allocation], most[recorded.Kernel], most[recorded.Exchange],
		longest.all(recorded.Exchange), longest.all(recorded.Kernel))
	for _, name := range slices.Sorted(maps.Keys(longest.kernels)) {
		text += fmt.Sprintf("\n%6d %s", longest.kernels[name], name)
	}
	t.Log(text)
	assert.LessOrEqual(t, longest.all(recorded.Kernel), mostKernels, "kernels")
	assert.LessOrEqual(t, most[recorded.GraphLaunch], 2, "graph launches")
	assert.Equal(t, 1, most[recorded.Wait], "waits")
	assert.Zero(t, most[recorded.Allocation], "allocations")
	assert.Zero(t, most[recorded.Exchange], "exchanges outside graphs")
	assert.Zero(t, captures, "captures")
	return g.Stats()
}

// requireLongestPasses runs a prompt in the longest default chunks, which no stand-in has the time to compute.
func (f fullSize) requireLongestPasses(t *testing.T, request speculative.Request) (kernels map[string]int) {
	decoder, err := speculative.NewDecoder(f.model, speculative.Options{PrefillChunk: longestChunk})
	require.NoError(t, err)
	request.MaxTokens = 1
	g, err := decoder.Start(t.Context(), request)
	require.NoError(t, err)
	for f.Mark(); !g.Done(); {
		decoder.Round(t.Context(), g)
	}
	calls := slices.Concat(f.Stop(f.cards)[0]...)
	require.NoError(t, errors.Join(g.Err(), g.Close()))
	requireLaunchable(t, calls)
	kernels = tallyOf(calls).kernels
	require.Zero(t, kernels["attendPlain"]+kernels["multiplyPlain"])
	return kernels
}

const longestChunk = 8192

// requireLaunchable holds kernels to the limits of a card, which the recorder does not. HIP counts a grid's threads in 32 bits.
func requireLaunchable(t *testing.T, calls []recorded.Call) {
	for _, c := range calls {
		if requireLaunchable(t, c.Nodes); c.Kind == recorded.Kernel {
			fits := c.Grid[0] > 0 && c.Grid[0]*c.Threads < 1<<32 && max(c.Grid[1], c.Grid[2]) < 1<<16 && c.Threads <= 1024 && c.Bytes <= 99<<10
			require.True(t, fits, "%+v", c)
		}
	}
}

// requireLargestImage has 17,856 patches.
func (f fullSize) requireLargestImage(t *testing.T) {
	const width, height, tokens = 7097, 489, 4464
	vision, file := f.model.Info().Vision, new(bytes.Buffer)
	require.Equal(t, tokens, vision.Tokens(width, height))
	require.NoError(t, png.Encode(file, image.NewGray(image.Rect(0, 0, width, height))))
	request := speculative.Request{
		Prompt: append(slices.Repeat([]int{vision.Token()}, tokens), 0), Images: []speculative.Image{speculative.NewImage(file.Bytes(), 0, tokens)},
	}
	require.Positive(t, f.requireLongestPasses(t, request)["attendTiled_BF16_192"])
}

func TestFullSizeRoundOfK2(t *testing.T) {
	for experts, cache := range map[quant.Format]quant.Format{quant.Int4: quant.F16, quant.NVFP4: quant.FP8} {
		t.Run(string(experts), func(t *testing.T) {
			f := openK2(t, 8, 1, experts, cache)
			stats := f.requireSteadyRounds(t, 1000, 950)
			require.Equal(t, 3*stats.Rounds, stats.Drafted)
			require.InDelta(t, 0.5, float64(stats.Accepted)/float64(stats.Drafted), 0.1)
			if experts == quant.Int4 {
				f.requireSteadyBlocks(t)
				f.requireLargestImage(t)
			}
		})
	}
}

func (f fullSize) requireSteadyBlocks(t *testing.T) {
	for _, kind := range []dryrun.BlockKind{dryrun.DFlash, dryrun.DSpark, dryrun.DFlash2} {
		t.Run(string(kind), func(t *testing.T) {
			block := openBlock(t, dryrun.BlankBlock(t, kind), f.model, draft.BlockOptions{Backend: f.group})
			stats := f.drafting(t, block, 7).requireSteadyRounds(t, 400, 1000)
			require.Equal(t, 7*stats.Rounds, stats.Drafted)
		})
	}
}

// Kimi K3's nine residual states reach the limit at this chunk.
func TestATensorPastTheLimitNamesItsCause(t *testing.T) {
	recorder, group := hollowCards(t, byTensor)
	card, err := cuda.New(backend.GPUOptions{Library: recorder.Path, Device: 2})
	require.NoError(t, err)
	defer func() { require.NoError(t, card.Close()) }()
	for _, b := range []backend.Backend{card, group, fixture.CPU(t, cpu.Options{})} {
		b.Alloc(33_289, 9*7168)
		require.ErrorContains(t, b.Sync(t.Context()), "33289 rows of 64512 values exceed the 2147483647 that a tensor holds; a shorter prefill chunk")
		require.NoError(t, b.Sync(t.Context()))
	}
}

func TestFullSizeRoundOfKimiLinear(t *testing.T) {
	openFullSize(t, byTensor, quant.F16, func() (string, string) { return dryrun.BlankLinear(t), "" }).requireSteadyRounds(t, 200, 400)
}

func TestFullSizeRoundsOfFamilies(t *testing.T) {
	qwen := func(t testing.TB) (model, head string) {
		model = dryrun.BlankQwen35(t)
		return model, model
	}
	for _, c := range []struct {
		name        string
		write       func(testing.TB) (model, head string)
		layout      parallel.Layout
		mostKernels int
		// experts is their kernel in a prompt.
		experts string
	}{
		{"Kimi K3", dryrun.BlankK3, parallel.Layout{Tensor: 8, Expert: 8}, 2050, "multiplyTiled_MXFP4"},
		{"Qwen3.5", qwen, byTensor, 530, "multiplyTiled_BF16"},
		{"gpt-oss", dryrun.BlankGPTOSS, parallel.Layout{}, 290, "multiplyTiled_MXFP4"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := openFullSize(t, c.layout, quant.F16, func() (string, string) { return c.write(t) })
			stats := f.requireSteadyRounds(t, 200, c.mostKernels)
			require.Equal(t, 3*stats.Rounds, stats.Drafted)
			require.Positive(t, f.requireLongestPasses(t, speculative.Request{Prompt: make([]int, longestChunk)})[c.experts])
		})
	}
}

// BenchmarkFullSizeHostWork gives the medians of the time from the last card's return from a round's
// wait until all have been given their first work in the next, and until all have been given their last.
// Other programs on the machine disturb the tenth percentiles less.
//
// The ranks run side by side only with a core for each. So it also has two ranks with the shapes of
// TP 8, whose path is that of eight on eight cores, less the messages to and from six of them.
func BenchmarkFullSizeHostWork(b *testing.B) {
	for _, cards := range []int{2, 8} {
		b.Run(fmt.Sprint(cards, " ranks"), func(b *testing.B) {
			f := openK2(b, cards, 8/cards, quant.Int4, quant.F16)
			for _, tokens := range []int{4 << 10, 64 << 10} {
				b.Run(fmt.Sprint(tokens, " tokens"), func(b *testing.B) { f.timeHost(b, f.steady(b, tokens)) })
			}
		})
	}
}

func (f fullSize) timeHost(b *testing.B, g *speculative.Generation) {
	b.ReportAllocs()
	round := func() {
		f.Mark()
		f.decoder.Round(b.Context(), g)
	}
	for round(); b.Loop(); {
		round()
	}
	require.False(b, g.Done(), g.Err())
	var toFirst, toLast []time.Duration
	var idleSince time.Duration
	for i, cards := range f.Stop(f.cards) {
		var first, last, waited time.Duration
		for _, calls := range cards {
			launches := slices.DeleteFunc(slices.Clone(calls), func(c recorded.Call) bool { return c.Kind != recorded.GraphLaunch && c.Kind != recorded.Kernel })
			waits := slices.DeleteFunc(calls, func(c recorded.Call) bool { return c.Kind != recorded.Wait })
			first, last, waited = max(first, launches[0].At), max(last, launches[len(launches)-1].At), max(waited, waits[len(waits)-1].At)
		}
		if i > 0 {
			toFirst, toLast = append(toFirst, first-idleSince), append(toLast, last-idleSince)
		}
		idleSince = waited
	}
	for unit, times := range map[string][]time.Duration{"µs-to-first-launch": toFirst, "µs-to-last-launch": toLast} {
		slices.Sort(times)
		b.ReportMetric(1e6*times[len(times)/2].Seconds(), unit)
		b.ReportMetric(1e6*times[len(times)/10].Seconds(), unit+"-p10")
	}
}
