package tokenizer_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

// ranksOf returns a tiktoken.model of the 256 bytes and then the tokens.
func ranksOf(tokens ...string) string {
	var lines []byte
	for value := range 256 {
		lines = fmt.Appendf(lines, "%s %d\n", base64.StdEncoding.EncodeToString([]byte{byte(value)}), value)
	}
	for i, token := range tokens {
		lines = fmt.Appendf(lines, "%s %d\n", base64.StdEncoding.EncodeToString([]byte(token)), 256+i)
	}
	return string(lines)
}

func TestTiktokenFileLayoutChangesNothing(t *testing.T) {
	dir := chattest.CopyFixture(t, "kimi")
	want, whole := chattest.LoadTokenizer(t, dir), chattest.Read(t, dir, "tiktoken.model")
	for name, text := range map[string]string{
		"BOM and CRLF":     "\uFEFF" + strings.ReplaceAll(whole, "\n", "\r\n"),
		"blank lines":      whole + "\n \r\n",
		"no final newline": strings.TrimSpace(whole),
		"another order":    strings.Join(slices.Sorted(strings.Lines(whole)), ""),
	} {
		chattest.Write(t, dir, "tiktoken.model", text)
		got := chattest.LoadTokenizer(t, dir)
		assert.Equal(t, want.Vocabulary(), got.Vocabulary(), name)
		assert.NoError(t, want.Compatible(got), name)
		assert.Equal(t, chattest.Encode(t, want, "\x00the draft"), chattest.Encode(t, got, "\x00the draft"), name)
	}
}

func TestDamagedTiktokenFileNamesTheFault(t *testing.T) {
	dir := chattest.CopyFixture(t, "kimi")
	whole := chattest.Read(t, dir, "tiktoken.model")
	secondLineAs := func(line string) string { return strings.Replace(whole, "AQ== 1\n", line, 1) }
	for want, text := range map[string]string{
		`line 2, "AQ==" is not a token, a space and a rank`: secondLineAs("AQ==\n"),
		`line 2, "AQ== 1 2" is not a token`:                 secondLineAs("AQ== 1 2\n"),
		`line 2, "A?== 1" has illegal base64`:               secondLineAs("A?== 1\n"),
		`line 2, token "\x01" has id -1`:                    secondLineAs("AQ== -1\n"),
		`line 2, token "\x01" has id 2000000000`:            secondLineAs("AQ== 2000000000\n"),
		"line 2, rank 0 is used twice":                      secondLineAs("AQ== 0\n"),
		`ranks 0 and 1 are both "\x00"`:                     secondLineAs("AA== 1\n"),
		"rank 1 is missing":                                 secondLineAs(""),
		"byte 0x01 has no token":                            secondLineAs("AQEB 1\n"),
		"byte 0x00 has no token":                            "\n",
		"is cut short or belongs to another model":          whole[:strings.Index(whole, " 1498\n")+6],
		"is a git-LFS pointer":                              "version https://git-lfs.github.com/spec/v1\n",
		"is empty":                                          "",
	} {
		chattest.Write(t, dir, "tiktoken.model", text)
		_, err := chat.LoadTokenizer(dir)
		assert.ErrorContains(t, err, "tiktoken.model")
		assert.Contains(t, strings.Replace(err.Error(), " of "+filepath.Join(dir, "tiktoken.model"), "", 1), want)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
	}
}

func TestKimiConfigFaultsAreNamed(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{`"1500"`, `"7"`, `gives "[BOS]" the id 7`},
		{"</think>", "<think>", `two ids the name "<think>"`},
		{`"eos_token":"[EOS]"`, `"eos_token":"</s>"`, `eos_token "</s>"`},
	} {
		_, err := chat.LoadTokenizer(chattest.EditFile(t, "kimi", "tokenizer_config.json", c.old, c.new))
		assert.ErrorContains(t, err, "tokenizer_config.json")
		assert.ErrorContains(t, err, c.want)
	}
}

func TestAnotherFamilysTiktokenIsRefused(t *testing.T) {
	dir := t.TempDir()
	chattest.Write(t, dir, "tiktoken.model", ranksOf(" 的"))
	for config, want := range map[string]string{
		`{"tokenizer_class": "QWenTokenizer"}`:                                            `tokenizer_class "QWenTokenizer"`,
		`{"auto_map": {"AutoTokenizer": ["tokenization_kimia.TikTokenTokenizer", null]}}`: "tokenization_kimia",
		`{"auto_map": [null, "other.Fast"]}`:                                              "other.Fast",
		`{"added_tokens_decoder": {"257": {"content": "<|im_end|>"}}}`:                    "neither [EOS] nor",
		`{}`: `its token " 的"`,
	} {
		chattest.Write(t, dir, "tokenizer_config.json", config)
		_, err := chat.LoadTokenizer(dir)
		assert.ErrorIs(t, err, errors.ErrUnsupported, config)
		assert.ErrorContains(t, err, want)
	}
}

func TestKimiLoadsWithAMinimalConfig(t *testing.T) {
	dir := t.TempDir()
	chattest.Write(t, dir, "tiktoken.model", ranksOf("ab"))
	check := func(config string) {
		tokenizer := chattest.LoadTokenizer(t, dir)
		ids := chattest.Encode(t, tokenizer, "ab<|im_end|>")
		assert.Equal(t, []int{256, 259}, ids, config)
		assert.Equal(t, "ab", tokenizer.Decode(ids), config)
		assert.Equal(t, []int{258, 259}, tokenizer.EndTokens(), config)
	}
	check("no config")
	for _, config := range []string{
		`{}`,
		`{"tokenizer_class": "TikTokenTokenizer", "eos_token": "[EOS]"}`,
		`{"auto_map": {"AutoTokenizer": ["moonshotai/Kimi-K2-Instruct--tokenization_kimi.TikTokenTokenizer", null]}}`,
		`{"auto_map": {"AutoProcessor": "processor.Processor"}}`,
		`{"added_tokens_decoder": {"258": {"content": "[EOS]"}, "259": {"content": "<|im_end|>"}}}`,
	} {
		chattest.Write(t, dir, "tokenizer_config.json", config)
		check(config)
	}
}

func TestConfigChoosesBetweenTwoVocabularies(t *testing.T) {
	dir := chattest.CopyFixture(t, "kimi")
	chattest.Write(t, dir, "tokenizer.json", chattest.Read(t, chattest.Fixture("qwen"), "tokenizer.json"))
	assert.Equal(t, kimiBOS+256, chattest.LoadTokenizer(t, dir).Vocabulary())

	qwenSize := chattest.LoadTokenizer(t, chattest.Fixture("qwen")).Vocabulary()
	for _, config := range []string{`{}`, `{"tokenizer_class": "PreTrainedTokenizerFast"}`} {
		chattest.Write(t, dir, "tokenizer_config.json", config)
		assert.Equal(t, qwenSize, chattest.LoadTokenizer(t, dir).Vocabulary(), config)
	}

	chattest.Write(t, dir, "tokenizer_config.json", `{"tokenizer_class": "TikTokenTokenizer"}`)
	require.NoError(t, os.Remove(filepath.Join(dir, "tiktoken.model")))
	assert.Equal(t, qwenSize, chattest.LoadTokenizer(t, dir).Vocabulary())
}

func FuzzLoadTiktoken(f *testing.F) {
	f.Add("YWI= 256\r\n\nYWJh 257")
	f.Add("YWI= 300\n= 1")
	dir, bytes := f.TempDir(), ranksOf()
	f.Fuzz(func(t *testing.T, lines string) {
		chattest.Write(t, dir, "tiktoken.model", bytes+lines)
		tokenizer, err := chat.LoadTokenizer(dir)
		if err != nil {
			require.ErrorContains(t, err, "tiktoken.model")
			return
		}
		const text = " ababa 12é中\n"
		require.Equal(t, text, tokenizer.Decode(chattest.Encode(t, tokenizer, text)))
	})
}
