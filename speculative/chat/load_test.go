package chat_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

func TestLoadRefusesByName(t *testing.T) {
	for _, c := range []struct{ family, old, new, want string }{
		{"qwen", `"NFC"`, `"NFKC"`, "normalizer: NFKC"},
		{"llama2", `{"String":" "}`, `{"Regex":" +"}`, "normalizer: Replace with a Regex"},
		{"smollm2", `"Digits"`, `"Punctuation"`, "pre_tokenizer: Punctuation"},
		{"qwen", `"Isolated"`, `"Removed"`, `behavior "Removed"`},
		{"qwen", `"invert":false`, `"invert":true`, "invert true"},
		{"qwen", `\\p{L}+`, `[\\p{L}&&[^a]]+`, "Split pattern with &&"},
		{"metaspace", `"first"`, `"last"`, `prepend_scheme "last"`},
		{"llama3", `"TemplateProcessing"`, `"BertProcessing"`, "post_processor: BertProcessing"},
		{"llama2", `"Fuse"`, `"CTC"`, "decoder: CTC"},
		{"llama2", `"Fuse"`, `"ByteLevel"`, "decoder: ByteLevel after ByteFallback"},
		{"llama2", `"stop":0`, `"stop":1`, "decoder: Strip"},
		{"qwen", `"BPE"`, `"Unigram"`, "model: Unigram"},
		{"qwen", `"dropout":null`, `"dropout":0.1`, "dropout"},
		{"qwen", `"continuing_subword_prefix":null`, `"continuing_subword_prefix":"##"`, "continuing_subword_prefix"},
		{"qwen", `"end_of_word_suffix":null`, `"end_of_word_suffix":"</w>"`, "end_of_word_suffix"},
		{"qwen", `"single_word":false`, `"single_word":true`, "single_word"},
	} {
		_, err := chat.LoadTokenizer(editTokenizer(t, c.family, c.old, c.new))
		assert.ErrorIs(t, err, errors.ErrUnsupported, c.want)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestLoadNamesTheFault(t *testing.T) {
	for _, c := range []struct{ family, old, new, want string }{
		{"qwen", `"invert"`, `"upside_down"`, `unknown field "upside_down"`},
		{"qwen", `"merges":[`, `"merges":[["a","nope"],`, `merge 0, of "a" and "nope"`},
		{"qwen", `"vocab":{`, `"vocab":{"huge":99999999999,`, `"huge" has id 99999999999`},
		{"qwen", `"vocab":{`, `"vocab":{"negative":-1,`, "expected a token id"},
		{"qwen", `(?i:`, `((?i:`, "split pattern"},
		{"qwen", `"decoder"`, `"other"`, "has no decoder"},
		{"qwen", `<|im_end|>`, `<|stop|>`, `eos_token "<|im_end|>"`},
		{"llama2", `"ids":[1]`, `"ids":[9999]`, "post_processor: id 9999"},
		{"llama2", `"unk_token":"<unk>"`, `"unk_token":"<?>"`, `unk_token "<?>"`},
	} {
		_, err := chat.LoadTokenizer(editTokenizer(t, c.family, c.old, c.new))
		assert.ErrorContains(t, err, "tokenizer.json")
		assert.ErrorContains(t, err, c.want)
	}
}

func TestLoadWithMissingFiles(t *testing.T) {
	_, err := chat.LoadTokenizer(t.TempDir())
	assert.ErrorIs(t, err, fs.ErrNotExist)

	dir := t.TempDir()
	write(t, dir, "tokenizer.json", read(t, fixture("qwen"), "tokenizer.json"))
	tokenizer := loadTokenizer(t, dir)
	assert.Empty(t, tokenizer.EndTokens())
	_, err = chat.LoadTemplate(dir, tokenizer)
	assert.ErrorIs(t, err, chat.ErrNoTemplate)

	write(t, dir, "special_tokens_map.json", `{"eos_token": {"content": "<|im_end|>"}}`)
	assert.Equal(t, []int{2}, loadTokenizer(t, dir).EndTokens())
}

func TestDamagedFilesAreNamed(t *testing.T) {
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"} {
		whole := read(t, fixture("qwen"), name)
		for damaged, want := range map[string]string{
			"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n": "git-LFS pointer",
			"":                   "is empty",
			whole[:len(whole)/2]: name,
		} {
			dir := copyFixture(t, "qwen")
			write(t, dir, name, damaged)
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

func TestTokenizerCutAnywhereSaysSo(t *testing.T) {
	dir, whole := t.TempDir(), strings.TrimSpace(read(t, fixture("unknowns"), "tokenizer.json"))
	for cut := 1; cut < len(whole); cut += 7 {
		write(t, dir, "tokenizer.json", whole[:cut])
		_, err := chat.LoadTokenizer(dir)
		require.ErrorContains(t, err, "cut short", "at %d", cut)
	}
}

func TestByteOrderMarkAndCRLFChangeNothing(t *testing.T) {
	dir := copyFixture(t, "qwen")
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"} {
		write(t, dir, name, "\uFEFF"+strings.ReplaceAll(read(t, dir, name), "\n", "\r\n"))
	}
	assert.Equal(t,
		encodeChat(t, loadTemplate(t, fixture("qwen")), user("a\r\nb")),
		encodeChat(t, loadTemplate(t, dir), user("a\r\nb")))
}

func TestTemplateFilesInOrderOfPrecedence(t *testing.T) {
	dir := copyFixture(t, "qwen")
	tokenizer := loadTokenizer(t, dir)
	rendered := func() string { return tokenizer.Decode(encodeChat(t, loadTemplate(t, dir), user(""))) }
	write(t, dir, "chat_template.jinja", "jinja")
	write(t, dir, "tokenizer_config.json", `{"chat_template": "config"}`)
	write(t, dir, "chat_template.json", `{"chat_template": "json"}`)
	assert.Equal(t, "jinja", rendered())

	require.NoError(t, os.Remove(filepath.Join(dir, "chat_template.jinja")))
	assert.Equal(t, "config", rendered())

	write(t, dir, "tokenizer_config.json",
		`{"chat_template": [{"name": "rag", "template": "no"}, {"name": "default", "template": "listed"}]}`)
	assert.Equal(t, "listed", rendered())

	write(t, dir, "tokenizer_config.json", `{"chat_template": null}`)
	assert.Equal(t, "json", rendered())

	write(t, dir, "tokenizer_config.json", `{"chat_template": [{"name": "rag", "template": "no"}]}`)
	_, err := chat.LoadTemplate(dir, tokenizer)
	assert.ErrorIs(t, err, chat.ErrNoTemplate)
}
