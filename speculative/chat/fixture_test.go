package chat_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

// families are the folders that internal/testkit/oracle/chat_fixtures.py writes.
var families = []string{"llama3", "smollm2", "qwen", "llama2", "metaspace", "unknowns", "prefixspace"}

// expected is what transformers gives for one family.
type expected struct {
	Size, End int
	Prompts   []struct {
		Text    *string // nil for ids that were drawn at random
		IDs     []int
		Decoded string
	}
	Chats, MarkerChats []chatCase
}

type chatCase struct {
	Messages  []chat.Message
	Variables map[string]any
	IDs       []int
	Error     string
}

func fixture(family string) string { return filepath.Join("testdata", family) }

func eachFamily(t *testing.T, check func(t *testing.T, dir string, want expected)) {
	for _, family := range families {
		t.Run(family, func(t *testing.T) {
			var want expected
			require.NoError(t, json.Unmarshal([]byte(read(t, fixture(family), "expected.json")), &want))
			require.NotEmpty(t, want.Prompts)
			require.NotEmpty(t, want.Chats)
			require.NotEmpty(t, want.MarkerChats)
			check(t, fixture(family), want)
		})
	}
}

func loadTokenizer(t testing.TB, dir string) *chat.Tokenizer {
	t.Helper()
	tokenizer, err := chat.LoadTokenizer(dir)
	require.NoError(t, err)
	return tokenizer
}

func loadTemplate(t testing.TB, dir string) *chat.Template {
	t.Helper()
	template, err := chat.LoadTemplate(dir, loadTokenizer(t, dir))
	require.NoError(t, err)
	return template
}

func encode(t testing.TB, tokenizer *chat.Tokenizer, text string) []int {
	t.Helper()
	ids, err := tokenizer.Encode(text)
	require.NoError(t, err)
	return ids
}

func encodeChat(t testing.TB, template *chat.Template, messages ...chat.Message) []int {
	t.Helper()
	ids, err := template.Encode(messages, chat.TemplateOptions{})
	require.NoError(t, err)
	return ids
}

func user(content string) chat.Message { return chat.Message{Role: "user", Content: content} }

func copyFixture(t testing.TB, family string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(fixture(family))))
	return dir
}

func read(t testing.TB, dir, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(data)
}

func write(t testing.TB, dir, name, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

func editTokenizer(t testing.TB, family string, pairs ...string) string {
	t.Helper()
	return editFile(t, family, "tokenizer.json", pairs...)
}

// editFile returns a copy of a family, with pairs of old and new text in one of its files.
func editFile(t testing.TB, family, name string, pairs ...string) string {
	t.Helper()
	dir := copyFixture(t, family)
	text := read(t, dir, name)
	for i := 0; i < len(pairs); i += 2 {
		require.Contains(t, text, pairs[i])
		text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
	}
	write(t, dir, name, text)
	return dir
}
