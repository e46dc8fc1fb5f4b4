package target_test

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/target"
)

func TestForwardEncodesWhatItLacksAndPlacesItByPosition(t *testing.T) {
	m, want := open(t, fixture.Vision(t), target.Options{CacheType: quant.F32}), fixture.ExpectedVision(t)
	file, err := os.ReadFile(fixture.Path("kimi-vision", "wide.png"))
	require.NoError(t, err)
	prompt, features := want.Cases[0].Prompt, want.Images["wide.png"].Features
	at := slices.Index(prompt, m.Info().Vision.Token())
	opts := speculative.SequenceOptions{Prompt: prompt, Taps: []int{0}, Images: []speculative.Image{speculative.NewImage(file, at, len(features)-1)}}
	_, _, err = m.Open(t.Context(), opts)
	require.ErrorContains(t, err, "image 1 has 29 placeholders")

	opts.Images[0].Tokens++
	seq, _, err := m.Open(t.Context(), opts)
	require.NoError(t, err)
	// The last row is a second child of the image's first token.
	step := speculative.Step{Sequence: seq, Tokens: append(slices.Clone(prompt), prompt[at]), Parents: append(speculative.Chain(speculative.Root, len(prompt)), at)}
	result := m.Forward(t.Context(), []speculative.Step{step})[0]
	require.NoError(t, result.Err)
	got := make([]float32, m.Info().HiddenSize)
	for row, feature := range map[int]int{at: 0, at + 29: 29, len(prompt): 1} {
		require.NoError(t, result.Hidden.Read(t.Context(), row, got))
		require.InDeltaSlice(t, features[feature], got, 1e-3, row)
	}
}
