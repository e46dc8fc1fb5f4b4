package examples_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/speculative/engine"
)

func saveText(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "saved")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestGenerateFollowsASchemaHoweverItIsSaved(t *testing.T) {
	const schema = "{\n\"enum\": [12, 21], \"title\": \"café\"\n}\n"
	model := chatModel(t)
	for _, saved := range []string{schema, fixture.TextForms["BOM and CRLF"](schema), fixture.TextForms["UTF-16"](schema)} {
		stdout, _ := succeed(t, "generate", "-model", model, "-prompt", "the cat", "-schema", saveText(t, saved))
		require.Contains(t, []string{"12\n", "21\n"}, stdout)
	}
	for cause, arguments := range map[string][]string{
		"cut off":     {saveText(t, `{"const": 12121212}`), "-max-tokens", "2"},
		"whole value": {saveText(t, `{"const": 12}`), "-stop", "2"},
		"uniqueItems": {saveText(t, `{"type": "array", "uniqueItems": true}`)},
		"-schema":     {filepath.Join(model, "absent.json")},
	} {
		_, stderr, err := run(t, "generate", append([]string{"-model", model, "-prompt", "the cat", "-schema"}, arguments...)...)
		require.Error(t, err)
		require.Contains(t, stderr, cause)
	}
}

func TestChatTemplateReplacesTheModels(t *testing.T) {
	arguments := []string{"-model", chatModel(t), "-max-tokens", "1", "-prompt"}
	own := generateJSON(t, append(arguments, "cat")...)
	replaced := generateJSON(t, append(arguments, "cat", "-chat-template", saveText(t, "the {{ messages[0].content }}"))...)
	require.NotEqual(t, own.PromptTokens, replaced.PromptTokens)
	require.Subset(t, generateJSON(t, append(arguments, "the cat", "-raw")...).PromptTokens, replaced.PromptTokens)
}

func TestAgentUsesItsToolsOnGranite(t *testing.T) {
	model := fixture.Download(t, engine.Resolve, fixture.Granite)
	stdout, stderr := succeed(t, "agent", "-model", model)
	require.Contains(t, stderr, "= 7006652]")
	require.Regexp(t, "7,?006,?652", stdout)
}
