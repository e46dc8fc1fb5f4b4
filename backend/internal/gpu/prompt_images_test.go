package gpu_test

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/engine"
)

// answersAboutImages asks about two images of one size, and then about the first again.
func answersAboutImages(t *testing.T, opts engine.Options) (answers [][]speculative.Token) {
	t.Helper()
	opts.CacheSize = 1 << 20
	e, err := engine.Open(t.Context(), fixture.Vision(t), opts)
	require.NoError(t, err)
	defer func() { require.NoError(t, e.Close()) }()
	for _, name := range []string{"wide.png", "twin.png", "wide.png"} {
		file, err := os.ReadFile(fixture.Path("kimi-vision", name))
		require.NoError(t, err)
		messages := []chat.Message{{Role: "user", Parts: []chat.Part{{Image: file}, {Text: "?"}}}}
		var tokens []speculative.Token
		// With the prompt's logprobs every row has an output, as in the passes that cards replay.
		request := engine.Request{Sampling: &speculative.Sampling{}, MaxTokens: 5, Logprobs: true, PromptLogprobs: len(answers) < 2, IgnoreEnd: true}
		for delta, err := range e.Chat(t.Context(), messages, request) {
			require.NoError(t, err)
			for _, token := range delta.Tokens {
				tokens = append(tokens, speculative.Token{ID: token.ID, Logprob: token.Logprob})
			}
		}
		answers = append(answers, tokens)
	}
	return answers
}

func requireImagesKeepBits(t *testing.T, b backend.Backend) {
	t.Helper()
	plain := answersAboutImages(t, engine.Options{Backend: b, Draft: engine.DraftNone})
	require.NotEqual(t, plain[0], plain[1])
	require.Equal(t, plain[0], plain[2])
	require.Equal(t, plain, answersAboutImages(t, engine.Options{Backend: b, Draft: fixture.Path("kimi-eagle31"), DraftTokens: 2, PrefillChunk: 16}))
}

func TestAnswersAboutImagesKeepTheirBits(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) { requireImagesKeepBits(t, v.open(t, backend.GPUOptions{})) })
}

func TestAPromptWithAnImageAgreesWithTheCPU(t *testing.T) {
	file, err := os.ReadFile(fixture.Path("kimi-vision", "wide.png"))
	require.NoError(t, err)
	m, tokens := wideModel{dir: fixture.Vision(t)}, fixture.ExpectedVision(t).Cases[0].Prompt
	eachVendor(t, func(t *testing.T, v vendor) {
		card := &routed{fullBackend: v.open(t, backend.GPUOptions{NoGraphs: true}).(fullBackend), t: t}
		host := &routed{fullBackend: fixture.CPU(t, cpu.Options{}), t: t, leader: card}
		model := m.open(t, card)
		image := speculative.NewImage(file, slices.Index(tokens, model.Info().Vision.Token()), 30)
		got, want := promptLogits(t, model, tokens, image), promptLogits(t, m.open(t, host), tokens, image)
		const towerLayers = 2
		require.LessOrEqual(t, host.differed, host.tokens/20)
		require.Less(t, relativeError(slices.Concat(got...), slices.Concat(want...)), roundingError(model.Info().Layers+towerLayers, bf16Roundoff))
	})
}

func TestAnswersAboutImagesKeepTheirBitsOnTwoCards(t *testing.T) {
	eachPair(t, func(t *testing.T, p pair) {
		for _, layout := range []parallel.Layout{byTensor, byStage} {
			requireImagesKeepBits(t, fixture.Group(t, parallel.Options{Layout: layout, PieceTokens: 8}, p.ranks(t, overNCCL)...))
		}
	})
}
