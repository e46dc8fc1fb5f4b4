package examples_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/internal/testkit/wiretest"
)

func TestGenerateAnswersImagesAsTransformersDoes(t *testing.T) {
	dir := fixture.Vision(t)
	for _, want := range fixture.ExpectedVision(t).Cases {
		arguments := []string{"-model", dir, "-cache-type", "f32", "-prompt", want.Text, "-max-tokens", "6", "-ignore-eos"}
		for _, name := range want.Images {
			arguments = append(arguments, "-image", filepath.Join(dir, name))
		}
		got := generateJSON(t, arguments...)
		require.Equal(t, want.Prompt, got.PromptTokens)
		require.Equal(t, want.Tokens[:6], got.Tokens)
		require.InDeltaSlice(t, want.Logprobs[:6], got.Logprobs, 1e-3)
	}
}

func TestGenerateSaysWhyItCannotTakeAnImage(t *testing.T) {
	dir := fixture.Vision(t)
	image := filepath.Join(dir, "wide.png")
	for cause, arguments := range map[string][]string{
		"none.png does not exist":        {"-image", "none.png"},
		"in image 2, the image is in an": {"-image", filepath.Join(dir, "config.json")},
		"cannot go with -raw":            {"-raw"},
		"has 2 images":                   {"-image", image, "-max-images", "1"},
		"the limit is 100 in all":        {"-max-image-pixels", "100"},
		"-max-images must be above 0":    {"-max-images", "0"},
		"takes no images":                {"-language-model-only"},
	} {
		_, stderr, err := run(t, "generate", append([]string{"-model", dir, "-image", image}, arguments...)...)
		require.Error(t, err)
		require.Contains(t, stderr, cause)
	}
}

func TestBenchRunsPromptsWithImages(t *testing.T) {
	dir, want := fixture.Vision(t), fixture.ExpectedVision(t).Cases[0]
	prompts := filepath.Join(dir, "seen.jsonl")
	require.NoError(t, os.WriteFile(prompts, []byte(wiretest.JSON(map[string]any{"prompt": want.Text, "images": want.Images})), 0o644))
	flags := []string{"-model", dir, "-prompts", prompts, "-max-tokens", "4", "-ignore-eos", "-repeats", "1"}
	r := bench(t, flags...)
	require.EqualValues(t, len(want.Prompt), r.Tables[0].Rows[0].Figures["prompt_tokens"].Median)
	bench(t, append(flags, "-concurrent", "2")...)
	for cause, more := range map[string][]string{"given only tokens": {"-divergence-from-f32"}, "cannot cut": {"-max-prompt-tokens", "9"}} {
		_, stderr, err := run(t, "bench", append(flags, more...)...)
		require.Error(t, err)
		require.Contains(t, stderr, cause)
	}
}
