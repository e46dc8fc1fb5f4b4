package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/fixture"
)

func TestChatReadsTheSameHoweverItsInputIsSaved(t *testing.T) {
	require.NoError(t, build())
	model := filepath.Join(t.TempDir(), fixture.OddFolder)
	require.NoError(t, os.CopyFS(model, os.DirFS(chatModel(t))))
	answers := func(input string) (string, error) {
		command := exec.CommandContext(t.Context(), filepath.Join(programs, "chat"), "-offline", "-threads", "1", "-model", model, "-max-tokens", "10")
		command.Stdin = strings.NewReader(input)
		output, err := command.Output()
		return string(output), err
	}
	const input = "the café\n\nthe dog\n/quit\nthe end\n"
	want, err := answers(input)
	require.NoError(t, err)
	require.NotEmpty(t, strings.TrimSpace(want))
	got, err := answers(fixture.TextForms["BOM and CRLF"](input))
	require.NoError(t, err)
	require.Equal(t, want, got)

	_, err = answers(fixture.TextForms["UTF-16"](input))
	var failure *exec.ExitError
	require.ErrorAs(t, err, &failure)
	require.Contains(t, string(failure.Stderr), "must be UTF-8")
}
