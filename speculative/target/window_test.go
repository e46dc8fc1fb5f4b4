package target_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/spectest"
	"github.com/eaglet/eaglet/speculative/target"
)

// alternating returns the tiny Mistral with a window in every other layer, and so two caches.
func alternating(t *testing.T) string {
	dir := fixture.Copy(t, "mistral")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"layer_types": slices.Repeat([]string{"sliding_attention", "full_attention"}, 4)})
	return dir
}

func randomTokens(random *rand.Rand, count int) []int {
	tokens := make([]int, count)
	for i := range tokens {
		tokens[i] = random.IntN(320)
	}
	return tokens
}

func TestAWindowNeedsOnlyItsOwnPages(t *testing.T) {
	request := speculative.Request{Prompt: randomTokens(rand.New(rand.NewPCG(5, 6)), 200), MaxTokens: 300}
	want := fixture.Decode(t, open(t, fixture.Path("mistral"), target.Options{}), speculative.Options{}, request)

	const chunk = 16
	m := open(t, fixture.Path("mistral"), target.Options{})
	require.Less(t, m.CacheWindow()+chunk, len(request.Prompt))
	require.NoError(t, m.LimitCache(m.CacheWindow()+chunk, 0))
	tree := spectest.Script{Texts: [][]int{slices.Concat(request.Prompt, want[0].Tokens)}, Branch: true}
	fixture.RequireSameBits(t, want, fixture.Decode(t, m, speculative.Options{Draft: tree, DraftTokens: 9, PrefillChunk: chunk}, request))

	require.Zero(t, open(t, alternating(t), target.Options{}).CacheWindow())
}

// pageCounter notes the highest page that any plan names, in each cache's plans together.
type pageCounter struct {
	*cpu.Backend
	pages int
}

func (c *pageCounter) Plan(batch backend.Batch) backend.Plan {
	for _, s := range batch {
		c.pages = max(c.pages, slices.Max(s.Pages)+1)
	}
	return c.Backend.Plan(batch)
}

func TestOutputBehindAWindowIsNotKeptForReuse(t *testing.T) {
	touched := func(tokens int) int {
		b := &pageCounter{Backend: fixture.CPU(t, cpu.Options{})}
		m := open(t, fixture.Path("mistral"), target.Options{Backend: b})
		require.NoError(t, m.LimitCache(0, 1<<20))
		fixture.Decode(t, m, speculative.Options{}, speculative.Request{Prompt: []int{5, 6, 7}, MaxTokens: tokens})
		return b.pages
	}
	require.Equal(t, touched(170), touched(500))
}

func TestAWindowedPrefixIsReused(t *testing.T) {
	for _, dir := range []string{fixture.Path("mistral"), alternating(t)} {
		cold, warm, random := open(t, dir, target.Options{}), open(t, dir, target.Options{}), rand.New(rand.NewPCG(1, 2))
		require.NoError(t, warm.LimitCache(0, 4096))
		ask := func(prompt []int, tokens, reused int) []int {
			t.Helper()
			request := speculative.Request{Prompt: prompt, MaxTokens: tokens}
			got := fixture.Decode(t, warm, speculative.Options{PrefillChunk: 40}, request)
			fixture.RequireSameBits(t, fixture.Decode(t, cold, speculative.Options{}, request), got)
			require.Equal(t, reused, got[0].Stats.Reused)
			return got[0].Tokens
		}
		prompt := randomTokens(random, 230)
		answer := ask(prompt, 200, 0)
		ask(prompt, 2, 224)
		ask(slices.Concat(prompt[:70], randomTokens(random, 9)), 2, 64)
		// The next turn, whose template may rewrite the answer's last tokens.
		ask(slices.Concat(prompt, answer[:180], randomTokens(random, 9)), 2, 384)
		// The middle of the answer is gone, so this goes back to the page in which the prompt ended.
		ask(slices.Concat(prompt, answer[:60], randomTokens(random, 9)), 2, 256)

		// An answer that repeats another request's prompt leaves its pages alone.
		prompt = randomTokens(random, 40)
		long := slices.Concat(prompt, ask(prompt, 300, 0))
		ask(long, 1, 320)
		ask(prompt, 470, 32)
		ask(long, 1, 320)
	}
}

// Pages are evicted in every state: behind a window, before they are published, and while others use their neighbours.
func TestASmallWindowedCacheChangesNoBit(t *testing.T) {
	for dir, tokens := range map[string]int{fixture.Path("mistral"): 384, alternating(t): 640} {
		cold, warm, random := open(t, dir, target.Options{}), open(t, dir, target.Options{}), rand.New(rand.NewPCG(3, 4))
		require.NoError(t, warm.LimitCache(tokens, tokens))
		text, reused := randomTokens(random, 250), 0
		for range 12 {
			requests := make([]speculative.Request, 2)
			for i := range requests {
				requests[i] = speculative.Request{Prompt: slices.Concat(text[:random.IntN(len(text))], randomTokens(random, 1+random.IntN(9))), MaxTokens: 1 + random.IntN(30)}
			}
			got := fixture.Decode(t, warm, speculative.Options{PrefillChunk: 1 + random.IntN(60)}, requests...)
			fixture.RequireSameBits(t, fixture.Decode(t, cold, speculative.Options{}, requests...), got)
			reused += got[0].Stats.Reused + got[1].Stats.Reused
		}
		require.Greater(t, reused, 500)
	}
}

func TestWindowsWorkOnSeveralRanks(t *testing.T) {
	requests := requestsOf([][]int{oracleCases(t, "mistral")[1].Prompt, {5, 6}}, 30)
	for _, dir := range []string{fixture.Path("mistral"), alternating(t)} {
		want, err := decodeOn(t, fixture.CPU(t, cpu.Options{}), dir, target.Options{}, requests)
		require.NoError(t, err)
		for _, layout := range []parallel.Layout{{Tensor: 2}, {StageLayers: []int{1, 7}}, {Tensor: 2, Pipeline: 2}} {
			got, err := decodeOn(t, fixture.Group(t, parallel.Options{Layout: layout}), dir, target.Options{}, requests)
			require.NoError(t, err)
			for i := range want {
				require.Equal(t, want[i].Tokens, got[i].Tokens, layout)
				require.InDeltaSlice(t, want[i].Logprobs, got[i].Logprobs, tolerance, layout)
			}
		}
	}
}

func TestMixedLayersKeepTheirBits(t *testing.T) {
	dir := alternating(t)
	requireExact(t, dir, target.Options{CacheType: quant.FP8}, "", requestsOf([][]int{oracleCases(t, "mistral")[1].Prompt, {5, 6}}, 40))
	m := open(t, dir, target.Options{})
	require.NoError(t, m.LimitCache(0, 1024))
	require.NoError(t, spectest.CheckTarget(t.Context(), m))
}

func TestABackendWithoutWindowsIsRefusedByName(t *testing.T) {
	released := struct{ backend.Backend }{fixture.CPU(t, cpu.Options{})}
	_, err := target.Open(t.Context(), fixture.Path("mistral"), target.Options{Backend: released})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "op.Attention")
}

func TestLayerTypesMustCoverEveryLayer(t *testing.T) {
	dir := fixture.Copy(t, "mistral")
	fixture.EditJSON(t, dir, "config.json", map[string]any{"layer_types": []string{"sliding_attention", "full_attention"}})
	require.ErrorContains(t, openError(t, dir), "layer_types has 2 entries, but num_hidden_layers is 8")
}
