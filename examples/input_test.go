package examples_test

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "text")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestGenerateReadsAPipedPrompt(t *testing.T) {
	model := chatModel(t)
	promptOf := func(stdin io.Reader, arguments ...string) []int {
		stdout, stderr, err := runWith(t, stdin, "generate", append(arguments, "-model", model, "-max-tokens", "1", "-json")...)
		require.NoError(t, err, stderr)
		var g generated
		require.NoError(t, json.Unmarshal([]byte(stdout), &g))
		return g.PromptTokens
	}
	want, byDefault := promptOf(nil, "-prompt", "a\ncat"), promptOf(nil)
	require.NotEqual(t, want, byDefault)
	for _, text := range []string{"a\ncat", "a\ncat\n", "\ufeffa\r\ncat\r\n", "\xff\xfea\x00\r\x00\n\x00c\x00a\x00t\x00"} {
		require.Equal(t, want, promptOf(strings.NewReader(text)), "%q", text)
	}
	require.Equal(t, want, promptOf(strings.NewReader("a\ncat"), "-prompt-file", "-"))
	require.Equal(t, want, promptOf(strings.NewReader("no"), "-prompt-file", saved(t, "\ufeffa\r\ncat\r\n")))
	require.Equal(t, promptOf(nil, "-raw", "-prompt", "the"), promptOf(strings.NewReader("the\n"), "-raw"))
	require.Equal(t, byDefault, promptOf(strings.NewReader("")))

	// A script's loop over lines keeps its input, and the pipe need not close.
	r, w, err := os.Pipe()
	require.NoError(t, err)
	_, err = w.WriteString("the next line")
	require.NoError(t, err)
	require.Equal(t, want, promptOf(r, "-prompt", "a\ncat"))
	require.NoError(t, w.Close())
	left, err := io.ReadAll(r)
	require.NoError(t, err)
	require.Equal(t, "the next line", string(left))
	require.NoError(t, r.Close())
}

func TestOnlyAnInheritedPipeMayLackThePrompt(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux shows who made a pipe")
	}
	require.NoError(t, build())
	model := chatModel(t)
	const empty, byDefault = "no prompt, since standard input is empty", "the default prompt is used"
	for script, want := range map[string]string{
		`false | "$@"`:            empty,
		`false | timeout 60 "$@"`: empty,
		`"$@" < "$0"`:             empty,
		`"$@"`:                    byDefault,
		`timeout 60 "$@"`:         byDefault,
	} {
		command := exec.CommandContext(t.Context(), "sh", "-c", script+"; exit $?", saved(t, ""),
			filepath.Join(programs, "generate"), "-backend", "cpu", "-model", model, "-max-tokens", "1")
		command.Stdin = strings.NewReader("")
		output, err := command.CombinedOutput()
		require.Contains(t, string(output), want, script)
		require.Equal(t, want == empty, err != nil, script)
	}
}

func TestAPredictionChangesOnlyTheRounds(t *testing.T) {
	model := chatModel(t)
	// Only punctuation is left, so that the random text has the same tokens when it is read back.
	var others []int
	for id := range 320 {
		if id < 5 || id > 12 {
			others = append(others, id)
		}
	}
	fixture.EditJSON(t, model, "generation_config.json", map[string]any{"suppress_tokens": others})
	arguments := []string{"-model", model, "-prompt", "the cat", "-temperature", "5", "-seed", "7", "-max-tokens", "60", "-ignore-eos", "-draft-tokens", "4"}
	want := generateJSON(t, arguments...)
	got := generateJSON(t, append(arguments, "-prediction", saved(t, "\ufeff"+want.Text))...)
	require.Equal(t, want.Tokens, got.Tokens)
	require.Less(t, got.Stats["rounds"], want.Stats["rounds"].(float64)/2)
}
