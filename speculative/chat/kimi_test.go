package chat_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

// The markers of the tiny Kimi vocabulary.
const (
	kimiBOS      = 1500
	kimiEOS      = 1501
	kimiTurnEnd  = 1502
	kimiReserved = 1505
	kimiThink    = 1522
)

// kimiExpected is what internal/testkit/oracle/kimi_tokenizer_fixtures.py records of tiktoken.
type kimiExpected struct {
	Texts     []string
	LongTexts [][]struct {
		Unit  string
		Count int
	}
	// Tiny and Published hold a digest of the ids for each text, then for each long text.
	Tiny, Published []string
	TinyChats       []chatCase
	PublishedChats  map[string][]chatCase // by the template's file
	Splits          struct {
		Alphabet, Digest string
		Longest          int
	}
	Classes string
}

func readKimiExpected(t testing.TB) kimiExpected {
	t.Helper()
	var want kimiExpected
	require.NoError(t, json.Unmarshal([]byte(read(t, fixture("kimi"), "expected.json")), &want))
	require.Len(t, want.Texts, 2000)
	return want
}

func digest(numbers []int) string {
	var text []byte
	for _, number := range numbers {
		text = fmt.Appendf(text, "%d,", number)
	}
	return fmt.Sprintf("%.4x", sha256.Sum256(text))
}

func checkDigests(t *testing.T, tokenizer *chat.Tokenizer, want kimiExpected, digests []string) {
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
		ids := encode(t, tokenizer, text)
		assert.Equal(t, digests[i], digest(ids), "text %d: %.200q", i, text)
		if !strings.ContainsAny(text, "[|") { // no marker that decoding drops
			assert.True(t, text == tokenizer.Decode(ids), "text %d: %.200q", i, text)
		}
	}
}

func TestKimiMatchesTiktoken(t *testing.T) {
	want := readKimiExpected(t)
	checkDigests(t, loadTokenizer(t, fixture("kimi")), want, want.Tiny)
}

func TestKimiTemplateMatchesJinjaAndTiktoken(t *testing.T) {
	cases := readKimiExpected(t).TinyChats
	require.NotEmpty(t, cases)
	checkChats(t, fixture("kimi"), cases)
}

// The alphabet has a character for each combination of classes.
func TestKimiSplitsEveryShortTextAsTiktokenDoes(t *testing.T) {
	want := readKimiExpected(t).Splits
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
			err := chat.SplitKimi(text, true, func(word string) error {
				words = append(words, word)
				return nil
			})
			require.NoError(t, err)
			for _, word := range words {
				lengths = append(lengths, len(word))
			}
		}
	}
	assert.Equal(t, want.Digest, digest(lengths))
}

func TestEveryCharacterHasTiktokensClass(t *testing.T) {
	if unicode.Version > "16.0.0" {
		t.Skipf("Go's Unicode %s is newer than tiktoken's", unicode.Version)
	}
	var classes []int
	for char := range rune(unicode.MaxRune + 1) {
		if utf8.ValidRune(char) {
			classes = append(classes, int(chat.ClassOf(char)))
		}
	}
	assert.Equal(t, readKimiExpected(t).Classes, digest(classes))
}

func TestKimiMarkers(t *testing.T) {
	tokenizer := loadTokenizer(t, fixture("kimi"))
	assert.Equal(t, kimiBOS+256, tokenizer.Vocabulary())
	assert.Equal(t, []int{kimiEOS, kimiTurnEnd}, tokenizer.EndTokens())
	assert.Equal(t, len("<|tool_calls_section_begin|>"), longestToken(tokenizer))

	ids := encode(t, tokenizer, "[BOS]<think>a<|reserved_token_1505|><|im_end|>")
	assert.Equal(t, []int{kimiBOS, kimiThink, 'a', kimiReserved, kimiTurnEnd}, ids)
	assert.Equal(t, "<think>a", tokenizer.Decode(ids))

	named := editFile(t, "kimi", "tokenizer_config.json", `"bos_token"`, `"additional_special_tokens":["<think>"],"bos_token"`)
	assert.Equal(t, "a", loadTokenizer(t, named).Decode(ids))

	turnEndAsEOS := editFile(t, "kimi", "tokenizer_config.json", `"eos_token":"[EOS]"`, `"eos_token":"<|im_end|>"`)
	assert.Equal(t, []int{kimiEOS, kimiTurnEnd}, loadTokenizer(t, turnEndAsEOS).EndTokens())
}

func TestKimiStreamsACharacterSplitOverTokens(t *testing.T) {
	d := loadTokenizer(t, fixture("kimi")).NewDecoder(chat.DecoderOptions{})
	assert.Empty(t, d.Next(0xE4)+d.Next(0xB8))
	assert.Equal(t, "中", d.Next(0xAD))
	assert.Equal(t, "<think>", d.Next(kimiThink))
}

func TestKimiVersionsAreCompatible(t *testing.T) {
	kimi := loadTokenizer(t, fixture("kimi"))
	older := editFile(t, "kimi", "tokenizer_config.json", `"1522":{"content":"<think>","special":false},`, "")
	write(t, older, "chat_template.jinja", "a template that does not think")
	require.Equal(t, "<|reserved_token_1522|>", string(loadTokenizer(t, older).TokenBytes(kimiThink)))
	assert.NoError(t, kimi.Compatible(loadTokenizer(t, older)))

	renamed := editFile(t, "kimi", "tokenizer_config.json", "<think>", "<ponder>")
	assert.ErrorContains(t, kimi.Compatible(loadTokenizer(t, renamed)), `id 1522 is "<think>"`)
	assert.ErrorContains(t, kimi.Compatible(loadTokenizer(t, fixture("qwen"))), "id 0")
}

func publishedData(t testing.TB) string {
	t.Helper()
	data := os.Getenv("EAGLET_TEST_DATA")
	if data == "" {
		t.Skip("set EAGLET_TEST_DATA to a folder with Kimi's published files")
	}
	return data
}

func publishedTemplate(t testing.TB, name string) string {
	t.Helper()
	return read(t, filepath.Join(publishedData(t), "chat-templates"), name)
}

// publishedKimi returns a folder with K2's files, and the thinking markers that K2.5 added.
func publishedKimi(t testing.TB) string {
	t.Helper()
	source, dir := filepath.Join(publishedData(t), "tokenizer"), t.TempDir()
	const names = `"added_tokens_decoder": {`
	config := read(t, source, "moonshotai--Kimi-K2-Instruct.tokenizer_config.json")
	write(t, dir, "tokenizer_config.json", strings.Replace(config, names,
		names+`"163606": {"content": "<think>"}, "163607": {"content": "</think>"},`, 1))
	write(t, dir, "tiktoken.model", read(t, source, "tiktoken.model"))
	return dir
}

func TestPublishedKimiMatchesTiktoken(t *testing.T) {
	tokenizer, want := loadTokenizer(t, publishedKimi(t)), readKimiExpected(t)
	assert.Equal(t, 163840, tokenizer.Vocabulary())
	assert.Equal(t, []int{163585, 163586}, tokenizer.EndTokens())
	assert.Equal(t, []int{19180, 11, 2695, 0, 220, 33845, 378, 2243, 856}, encode(t, tokenizer, "Hello, world! 你好，世界！"))
	checkDigests(t, tokenizer, want, want.Published)
}

func TestPublishedKimiTemplates(t *testing.T) {
	dir, templates := publishedKimi(t), readKimiExpected(t).PublishedChats
	require.Len(t, templates, 4)
	for name, cases := range templates {
		t.Run(name, func(t *testing.T) {
			write(t, dir, "chat_template.jinja", publishedTemplate(t, name))
			checkChats(t, dir, cases)
		})
	}
}

func TestPublishedKimiNeedsNoConfig(t *testing.T) {
	dir := publishedKimi(t)
	full := loadTokenizer(t, dir)
	write(t, dir, "tokenizer_config.json", "{}")
	bare := loadTokenizer(t, dir)
	assert.NoError(t, full.Compatible(bare))
	assert.Equal(t, full.EndTokens(), bare.EndTokens())
	for id := 163584; id < 163606; id++ {
		assert.Equal(t, full.Decode([]int{id}), bare.Decode([]int{id}), "id %d", id)
	}
}

func BenchmarkPublishedKimi(b *testing.B) {
	dir := publishedKimi(b)
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			loadTokenizer(b, dir)
		}
	})
	tokenizer := loadTokenizer(b, dir)
	for name, text := range map[string]string{
		"awkward": strings.Join(readKimiExpected(b).Texts, " "),
		"letters": strings.Repeat("a", 1<<20),
		"spaces":  strings.Repeat(" ", 1<<20),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				encode(b, tokenizer, text)
			}
		})
	}
}
