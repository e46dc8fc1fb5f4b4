package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/fixture"
)

func TestChatReadsTheSameHoweverItsInputIsSaved(t *testing.T) {
	require.NoError(t, build())
	model := filepath.Join(t.TempDir(), fixture.OddFolder)
	require.NoError(t, os.CopyFS(model, os.DirFS(chatModel(t))))
	answers := func(input string) string {
		command := exec.CommandContext(t.Context(), filepath.Join(programs, "chat"), "-offline", "-threads", "1", "-model", model, "-max-tokens", "1e1")
		command.Stdin = strings.NewReader(input)
		output, err := command.Output()
		require.NoError(t, err)
		return string(output)
	}
	const input = "the café\n\nthe dog\n/quit\nthe end\n"
	want := answers(input)
	require.NotEmpty(t, strings.TrimSpace(want))
	for form, rewrite := range fixture.TextForms {
		require.Equal(t, want, answers(rewrite(input)), form)
	}
}
