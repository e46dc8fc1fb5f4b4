package tokenizer_test

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

func TestLoadRefusesByName(t *testing.T) {
	for _, c := range []struct{ family, old, new, want string }{
		{"qwen", `"NFC"`, `"NFKC"`, "normalizer .* NFKC"},
		{"llama2", `{"String":" "}`, `{"Regex":" +"}`, "normalizer .* Replace with a Regex"},
		{"smollm2", `"Digits"`, `"Punctuation"`, "pre_tokenizer .* Punctuation"},
		{"qwen", `"Isolated"`, `"Removed"`, `behavior "Removed"`},
		{"qwen", `"invert":false`, `"invert":true`, "invert true"},
		{"qwen", `\\p{L}+`, `[\\p{L}&&[^a]]+`, "Split pattern with &&"},
		{"metaspace", `"first"`, `"last"`, `prepend_scheme "last"`},
		{"llama3", `"TemplateProcessing"`, `"BertProcessing"`, "post_processor .* BertProcessing"},
		{"llama2", `"Fuse"`, `"CTC"`, "decoder .* CTC"},
		{"llama2", `"Fuse"`, `"ByteLevel"`, "decoder .* ByteLevel after ByteFallback"},
		{"llama2", `"stop":0`, `"stop":1`, "decoder .* Strip"},
		{"qwen", `"BPE"`, `"Unigram"`, "model section .* Unigram"},
		{"qwen", `"dropout":null`, `"dropout":0.1`, "dropout"},
		{"qwen", `"continuing_subword_prefix":null`, `"continuing_subword_prefix":"##"`, "continuing_subword_prefix"},
		{"qwen", `"end_of_word_suffix":null`, `"end_of_word_suffix":"</w>"`, "end_of_word_suffix"},
		{"qwen", `"single_word":false`, `"single_word":true`, "single_word"},
	} {
		_, err := chat.LoadTokenizer(chattest.EditTokenizer(t, c.family, c.old, c.new))
		assert.ErrorIs(t, err, errors.ErrUnsupported, c.want)
		assert.Regexp(t, c.want, err)
	}
}

func TestLoadNamesTheFault(t *testing.T) {
	for _, c := range []struct{ family, old, new, want string }{
		{"qwen", `"invert"`, `"upside_down"`, `unknown field "upside_down"`},
		{"qwen", `"merges":[`, `"merges":[["a","nope"],`, `merge 0, of "a" and "nope"`},
		{"qwen", `"vocab":{`, `"vocab":{"huge":99999999999,`, `"huge" has id 99999999999`},
		{"qwen", `"vocab":{`, `"vocab":{"negative":-1,`, "expected a token id"},
		{"qwen", `(?i:`, `((?i:`, "split pattern"},
		{"qwen", `"decoder"`, `"other"`, "is no decoder"},
		{"qwen", `<|im_end|>`, `<|stop|>`, `eos_token "<|im_end|>"`},
		{"llama2", `"ids":[1]`, `"ids":[9999]`, "post_processor's id 9999"},
		{"llama2", `"unk_token":"<unk>"`, `"unk_token":"<?>"`, `unk_token "<?>"`},
	} {
		_, err := chat.LoadTokenizer(chattest.EditTokenizer(t, c.family, c.old, c.new))
		assert.ErrorContains(t, err, "tokenizer.json")
		assert.ErrorContains(t, err, c.want)
	}
}

func TestTokenizerCutAnywhereSaysSo(t *testing.T) {
	dir, whole := t.TempDir(), strings.TrimSpace(chattest.Read(t, chattest.Fixture("unknowns"), "tokenizer.json"))
	for cut := 1; cut < len(whole); cut += 7 {
		chattest.Write(t, dir, "tokenizer.json", whole[:cut])
		_, err := chat.LoadTokenizer(dir)
		require.ErrorContains(t, err, "cut short", "at %d", cut)
	}
}

func FuzzLoadTokenizer(f *testing.F) {
	for _, family := range chattest.Families {
		f.Add(chattest.Read(f, chattest.Fixture(family), "tokenizer.json"))
	}
	f.Add(`{"decoder":{"type":"Fuse"},"model":{"type":"BPE","vocab":{"a":0,"\u0061a":1},"merges":["a a"]}}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, file string) {
		chattest.Write(t, dir, "tokenizer.json", file)
		tokenizer, err := chat.LoadTokenizer(dir)
		if err != nil {
			require.ErrorContains(t, err, "tokenizer.json")
			return
		}
		ids := chattest.Encode(t, tokenizer, " aaa 12é<s>\n")
		for _, id := range ids {
			require.True(t, 0 <= id && id < tokenizer.Vocabulary(), "id %d", id)
		}
		require.True(t, utf8.ValidString(tokenizer.Decode(ids)))
	})
}
