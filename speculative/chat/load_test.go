package chat_test

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

func TestLoadWithMissingFiles(t *testing.T) {
	_, err := chat.LoadTokenizer(t.TempDir())
	assert.ErrorIs(t, err, fs.ErrNotExist)

	dir := t.TempDir()
	chattest.Write(t, dir, "tokenizer.json", chattest.Read(t, chattest.Fixture("qwen"), "tokenizer.json"))
	tokenizer := chattest.LoadTokenizer(t, dir)
	assert.Empty(t, tokenizer.EndTokens())
	_, err = chat.LoadTemplate(dir, tokenizer)
	assert.ErrorIs(t, err, chat.ErrNoTemplate)

	chattest.Write(t, dir, "special_tokens_map.json", `{"eos_token": {"content": "<|im_end|>"}}`)
	assert.Equal(t, []int{2}, chattest.LoadTokenizer(t, dir).EndTokens())
}

func TestDamagedFilesAreNamed(t *testing.T) {
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"} {
		whole := chattest.Read(t, chattest.Fixture("qwen"), name)
		for damaged, want := range map[string]string{
			"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n": "git-LFS pointer",
			"":                   "is empty",
			whole[:len(whole)/2]: name,
		} {
			dir := chattest.CopyFixture(t, "qwen")
			chattest.Write(t, dir, name, damaged)
			tokenizer, err := chat.LoadTokenizer(dir)
			if err == nil {
				_, err = chat.LoadTemplate(dir, tokenizer)
			}
			assert.ErrorContains(t, err, name)
			assert.ErrorContains(t, err, want)
			assert.NotErrorIs(t, err, fs.ErrNotExist)
		}
	}
}

func TestByteOrderMarkAndCRLFChangeNothing(t *testing.T) {
	dir := chattest.CopyFixture(t, "qwen")
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"} {
		chattest.Write(t, dir, name, "\uFEFF"+strings.ReplaceAll(chattest.Read(t, dir, name), "\n", "\r\n"))
	}
	assert.Equal(t,
		chattest.EncodeChat(t, chattest.LoadTemplate(t, chattest.Fixture("qwen")), chattest.User("a\r\nb")),
		chattest.EncodeChat(t, chattest.LoadTemplate(t, dir), chattest.User("a\r\nb")))
}

func TestValuesThatWereNotLoadedSaySo(t *testing.T) {
	for _, tokenizer := range []*chat.Tokenizer{nil, {}} {
		_, err := tokenizer.Encode("a")
		assert.EqualError(t, err, "the tokenizer did not come from LoadTokenizer")
	}
	for _, template := range []*chat.Template{nil, {}} {
		_, err := template.Encode([]chat.Message{chattest.User("a")}, chat.TemplateOptions{})
		assert.EqualError(t, err, "the template did not come from LoadTemplate")
	}
}
