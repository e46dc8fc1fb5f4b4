//go:build unix

package examples_test

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func (p process) say(t *testing.T, line string) {
	_, err := io.WriteString(p.input, line+"\n")
	require.NoError(t, err)
}

// contextUsed waits for the end of an answer.
func (p process) contextUsed(t *testing.T) int {
	t.Helper()
	used, err := strconv.Atoi(p.await(t, `context: (\d+) of`))
	require.NoError(t, err)
	return used
}

func TestChatKeepsAndForgets(t *testing.T) {
	arguments := []string{"-model", endlessModel(t), "-max-tokens", "4"}
	p := start(t, "chat", arguments...)
	p.say(t, "the cat\r\n\nthe cat\n/forget\nthe cat\n/clear\nthe cat")
	first, second, afterForget, afterClear := p.contextUsed(t), p.contextUsed(t), p.contextUsed(t), p.contextUsed(t)
	require.Greater(t, second, first+4)
	require.InDelta(t, second, afterForget, 4)
	require.Equal(t, first, afterClear)
	require.NoError(t, p.input.Close())
	require.NoError(t, p.Wait())

	p = start(t, "chat", append(arguments, "-system", "the dog")...)
	p.say(t, "the cat\n/quit")
	require.Greater(t, p.contextUsed(t), first)
	require.NoError(t, p.Wait())
}

func TestChatLosesNothingToAFullContext(t *testing.T) {
	model, long := endlessModel(t), strings.Repeat("the cat ", 10)
	limit := len(generateJSON(t, "-model", model, "-prompt", long, "-max-tokens", "1").PromptTokens) + 5
	for ending, succeeds := range map[string]bool{"/forget": true, "/quit": false} {
		p := start(t, "chat", "-model", model, "-max-context", fmt.Sprint(limit))
		p.say(t, "the dog\n"+long+"\n"+ending)
		p.await(t, "The context is full")
		p.await(t, "your message are kept")
		if succeeds {
			p.await(t, `\[5 tokens`)
		}
		require.NoError(t, p.input.Close())
		require.Equal(t, succeeds, p.Wait() == nil)
	}
}

func TestAnInterruptStopsOnlyTheAnswer(t *testing.T) {
	p := start(t, "chat", "-model", endlessModel(t), "-temperature", "5")
	p.await(t, "Ctrl-C")
	for range 2 {
		p.say(t, "the cat")
		_, err := p.output.Discard(20) // of the answer, for the most part
		require.NoError(t, err)
		require.NoError(t, p.Process.Signal(os.Interrupt))
		p.await(t, `\[stopped\]`)
	}
	p.say(t, "/forget\n/quit")
	p.await(t, "exchanges kept: 1")
	require.NoError(t, p.Wait())
}

func TestAnInterruptIsNamedAsTheCause(t *testing.T) {
	p := start(t, "generate", "-model", endlessModel(t), "-prompt", "the cat", "-max-tokens", "900000")
	p.await(t, "^draft:")
	require.NoError(t, p.Process.Signal(os.Interrupt))
	require.Contains(t, p.await(t, "^error: .*"), "interrupt")
	require.Error(t, p.Wait())
}
