package draft

import (
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

// openPair returns a target and a head that each keep so many tokens of prefixes.
func openPair(t *testing.T, headBackend backend.Backend, kept int) (*target.Model, *Eagle) {
	m, _ := openTarget(t, fixture.Path("llama"))
	e := openHead(t, fixture.Path("eagle31-mla"), m, EagleOptions{Backend: headBackend})
	require.NoError(t, m.LimitCache(0, kept))
	require.NoError(t, e.LimitCache(0, kept))
	return m, e
}

func randomPrompt(length int) []int { return rand.New(rand.NewPCG(1, 2)).Perm(300)[:length] }

func TestEagleProposesTheSameBitsColdAndWarm(t *testing.T) {
	b := fixture.CPU(t, cpu.Options{})
	coldTarget, coldHead := openPair(t, b, 0)
	m, e := openPair(t, b, 1024)
	ask := func(prompt []int, reused int) []int {
		t.Helper()
		r := &recorder{Eagle: e}
		output := fixture.Decode(t, m, speculative.Options{Draft: r, DraftTokens: 2}, speculative.Request{Prompt: prompt, MaxTokens: 5})[0]
		_, want := firstProposal(t, coldTarget, coldHead, prompt, 2)
		require.Equal(t, want, r.logits[0])
		require.Equal(t, reused, output.Stats.Reused)
		return output.Tokens
	}
	prompt := randomPrompt(93)
	answer := ask(prompt, 0)
	ask(prompt, 64)
	// The rows that would end the third page were still waiting when the answer ended.
	ask(slices.Concat(prompt, answer, []int{7}), 64)

	// The target has seen all of these texts, and the head only what they share with the first.
	for changed, reused := range map[int]int{0: 0, 64: 32} {
		other := slices.Replace(slices.Clone(prompt), changed, changed+1, 300)
		fixture.Decode(t, m, speculative.Options{}, speculative.Request{Prompt: other, MaxTokens: 1})
		ask(other, reused)
	}
}

func TestEagleReusesRowsOnlyForTheSameImage(t *testing.T) {
	m, b := openTarget(t, fixture.Vision(t))
	e := openHead(t, fixture.Path("kimi-eagle31"), m, EagleOptions{Backend: b})
	require.NoError(t, e.LimitCache(0, 1024))
	prompt := fixture.ExpectedVision(t).Cases[0].Prompt
	images := func(name string) []speculative.Image {
		file, err := os.ReadFile(fixture.Path("kimi-vision", name))
		require.NoError(t, err)
		return []speculative.Image{speculative.NewImage(file, slices.Index(prompt, m.Info().Vision.Token()), 30)}
	}
	fixture.Decode(t, m, speculative.Options{Draft: e, DraftTokens: 2}, speculative.Request{Prompt: prompt, Images: images("wide.png"), MaxTokens: 5})
	for name, want := range map[string]int{"wide.png": 64, "twin.png": 0} {
		seq, reused, err := e.Open(t.Context(), speculative.SequenceOptions{Prompt: prompt, Images: images(name), MaxReused: 64})
		require.NoError(t, err)
		require.Equal(t, want, reused, name)
		require.NoError(t, seq.Close())
	}
}

// A spoiler puts NaN in the first row that it embeds, whatever its token.
type spoiler struct {
	backend.Backend
	done bool
}

func (s *spoiler) Embed(dst backend.Tensor, table backend.Weight, ids []int) {
	if s.Backend.Embed(dst, table, ids); !s.done {
		s.Write(dst.Slice(0, 1).Columns(0, 1), []float32{float32(math.NaN())})
	}
	s.done = true
}

func TestNaNInAHeadsCacheIsNeverReused(t *testing.T) {
	m, e := openPair(t, &spoiler{Backend: fixture.CPU(t, cpu.Options{})}, 1024)
	opts, request := speculative.Options{Draft: e, DraftTokens: 2}, speculative.Request{Prompt: randomPrompt(70), MaxTokens: 5}
	decoder, err := speculative.NewDecoder(m, opts)
	require.NoError(t, err)
	spoiled, err := decoder.Start(t.Context(), request)
	require.NoError(t, err)
	for !spoiled.Done() {
		decoder.Round(t.Context(), spoiled)
	}
	require.ErrorIs(t, spoiled.Err(), speculative.ErrNotFinite)
	require.Zero(t, fixture.Decode(t, m, opts, request)[0].Stats.Reused)
}
