package tokenizer_test

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// The markers of the tiny Kimi vocabulary.
const (
	kimiBOS      = 1500
	kimiEOS      = 1501
	kimiTurnEnd  = 1502
	kimiReserved = 1505
	kimiThink    = 1522
)

func checkDigests(t *testing.T, tokenizer *chat.Tokenizer, want chattest.KimiExpected, digests []string) {
	texts := want.Texts
	for _, runs := range want.LongTexts {
		var text strings.Builder
		for _, run := range runs {
			text.WriteString(strings.Repeat(run.Unit, run.Count))
		}
		texts = append(texts, text.String())
	}
	require.Len(t, digests, len(texts))
	for i, text := range texts {
		ids := chattest.Encode(t, tokenizer, text)
		assert.Equal(t, digests[i], chattest.Digest(ids), "text %d: %.200q", i, text)
		if !strings.ContainsAny(text, "[|") { // no marker that decoding drops
			assert.True(t, text == tokenizer.Decode(ids), "text %d: %.200q", i, text)
		}
	}
}

func TestKimiMatchesTiktoken(t *testing.T) {
	want := chattest.ReadKimiExpected(t)
	checkDigests(t, chattest.LoadTokenizer(t, chattest.Fixture("kimi")), want, want.Tiny)
}

// The alphabet has a character for each combination of classes.
func TestKimiSplitsEveryShortTextAsTiktokenDoes(t *testing.T) {
	want := chattest.ReadKimiExpected(t).Splits
	var lengths []int
	texts := []string{""}
	for range want.Longest {
		var longer []string
		for _, text := range texts {
			for _, char := range want.Alphabet {
				longer = append(longer, text+string(char))
			}
		}
		texts = longer
		for _, text := range texts {
			var words []string
			err := tokenizer.SplitKimi(text, true, func(word string) error {
				words = append(words, word)
				return nil
			})
			require.NoError(t, err)
			for _, word := range words {
				lengths = append(lengths, len(word))
			}
		}
	}
	assert.Equal(t, want.Digest, chattest.Digest(lengths))
}

func TestEveryCharacterHasTiktokensClass(t *testing.T) {
	if unicode.Version > "16.0.0" {
		t.Skipf("Go's Unicode %s is newer than tiktoken's", unicode.Version)
	}
	var classes []int
	for char := range rune(unicode.MaxRune + 1) {
		if utf8.ValidRune(char) {
			classes = append(classes, int(tokenizer.ClassOf(char)))
		}
	}
	assert.Equal(t, chattest.ReadKimiExpected(t).Classes, chattest.Digest(classes))
}

func TestKimiMarkers(t *testing.T) {
	tokenizer := chattest.LoadTokenizer(t, chattest.Fixture("kimi"))
	assert.Equal(t, kimiBOS+256, tokenizer.Vocabulary())
	assert.Equal(t, []int{kimiEOS, kimiTurnEnd}, tokenizer.EndTokens())
	assert.Equal(t, len("<|tool_calls_section_begin|>"), longestToken(tokenizer))

	ids := chattest.Encode(t, tokenizer, "[BOS]<think>a<|reserved_token_1505|><|im_end|>")
	assert.Equal(t, []int{kimiBOS, kimiThink, 'a', kimiReserved, kimiTurnEnd}, ids)
	assert.Equal(t, "<think>a", tokenizer.Decode(ids))

	named := chattest.EditFile(t, "kimi", "tokenizer_config.json", `"bos_token"`, `"additional_special_tokens":["<think>"],"bos_token"`)
	assert.Equal(t, "a", chattest.LoadTokenizer(t, named).Decode(ids))

	turnEndAsEOS := chattest.EditFile(t, "kimi", "tokenizer_config.json", `"eos_token":"[EOS]"`, `"eos_token":"<|im_end|>"`)
	assert.Equal(t, []int{kimiEOS, kimiTurnEnd}, chattest.LoadTokenizer(t, turnEndAsEOS).EndTokens())
}

func TestKimiStreamsACharacterSplitOverTokens(t *testing.T) {
	d := chattest.LoadTokenizer(t, chattest.Fixture("kimi")).NewDecoder(chat.DecoderOptions{})
	assert.Empty(t, d.Next(0xE4)+d.Next(0xB8))
	assert.Equal(t, "中", d.Next(0xAD))
	assert.Equal(t, "<think>", d.Next(kimiThink))
}

func TestKimiVersionsAreCompatible(t *testing.T) {
	kimi := chattest.LoadTokenizer(t, chattest.Fixture("kimi"))
	older := chattest.EditFile(t, "kimi", "tokenizer_config.json", `"1522":{"content":"<think>","special":false},`, "")
	chattest.Write(t, older, "chat_template.jinja", "a template that does not think")
	require.Equal(t, "<|reserved_token_1522|>", string(chattest.LoadTokenizer(t, older).TokenBytes(kimiThink)))
	assert.NoError(t, kimi.Compatible(chattest.LoadTokenizer(t, older)))

	renamed := chattest.EditFile(t, "kimi", "tokenizer_config.json", "<think>", "<ponder>")
	assert.ErrorContains(t, kimi.Compatible(chattest.LoadTokenizer(t, renamed)), `id 1522 is "<think>"`)
	assert.ErrorContains(t, kimi.Compatible(chattest.LoadTokenizer(t, chattest.Fixture("qwen"))), "id 0")
}

func TestPublishedKimiMatchesTiktoken(t *testing.T) {
	tokenizer, want := chattest.LoadTokenizer(t, chattest.PublishedKimi(t)), chattest.ReadKimiExpected(t)
	assert.Equal(t, 163840, tokenizer.Vocabulary())
	assert.Equal(t, []int{163585, 163586}, tokenizer.EndTokens())
	assert.Equal(t, []int{19180, 11, 2695, 0, 220, 33845, 378, 2243, 856}, chattest.Encode(t, tokenizer, "Hello, world! 你好，世界！"))
	checkDigests(t, tokenizer, want, want.Published)
}

func TestPublishedKimiNeedsNoConfig(t *testing.T) {
	dir := chattest.PublishedKimi(t)
	full := chattest.LoadTokenizer(t, dir)
	chattest.Write(t, dir, "tokenizer_config.json", "{}")
	bare := chattest.LoadTokenizer(t, dir)
	assert.NoError(t, full.Compatible(bare))
	assert.Equal(t, full.EndTokens(), bare.EndTokens())
	for id := 163584; id < 163606; id++ {
		assert.Equal(t, full.Decode([]int{id}), bare.Decode([]int{id}), "id %d", id)
	}
}

func BenchmarkPublishedKimi(b *testing.B) {
	dir := chattest.PublishedKimi(b)
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			chattest.LoadTokenizer(b, dir)
		}
	})
	tokenizer := chattest.LoadTokenizer(b, dir)
	for name, text := range map[string]string{
		"awkward": strings.Join(chattest.ReadKimiExpected(b).Texts, " "),
		"letters": strings.Repeat("a", 1<<20),
		"spaces":  strings.Repeat(" ", 1<<20),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				chattest.Encode(b, tokenizer, text)
			}
		})
	}
}
