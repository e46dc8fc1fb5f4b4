package tokenizer_test

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

func TestO200kSplitsAsItsPatternDoes(t *testing.T) {
	tokens, err := tokenizer.Load(chattest.Harmony(t))
	require.NoError(t, err)
	want, texts := chattest.ReadSectionsExpected(t).O200k, chattest.ReadKimiExpected(t).Texts
	for _, a := range want.Alphabet {
		for _, b := range want.Alphabet {
			for _, c := range want.Alphabet {
				texts = append(texts, string([]rune{a, b, c}))
			}
		}
	}
	var lengths []int
	for _, text := range texts {
		for _, word := range tokens.Words(text) {
			lengths = append(lengths, utf8.RuneCountInString(word)) // which has a character for each byte
		}
	}
	assert.Equal(t, want.Digest, chattest.Digest(lengths))
}

func TestACallEndsAHarmonyAnswerButTheEndOfAMessageDoesNot(t *testing.T) {
	tokens := chattest.LoadTokenizer(t, chattest.Harmony(t))
	assert.Equal(t, chattest.Encode(t, tokens, "<|return|><|call|>"), tokens.EndTokens())
}

func TestK3HasItsOwnMarkersAndNoneOfK2s(t *testing.T) {
	unnamed := chattest.KimiK3(t)
	chattest.Write(t, unnamed, "tokenizer_config.json", `{"added_tokens_decoder": {"1501": {"content": "[EOS]"}}, "additional_special_tokens": ["<|end_of_msg|>"]}`)
	for _, dir := range []string{chattest.KimiK3(t), unnamed} {
		tokens := chattest.LoadTokenizer(t, dir)
		ids := chattest.Encode(t, tokens, "<|end_of_msg|><|open|><|close|><|sep|>")
		assert.Equal(t, []int{1502, 1503, 1504, 1505}, ids)
		assert.Equal(t, []int{1501, 1502}, tokens.EndTokens())
		assert.Equal(t, "<|open|><|close|><|sep|>", tokens.Decode(ids))
		for _, marker := range []string{"<|im_end|>", "<|im_middle|>", "<|tool_call_begin|>", "<think>"} {
			_, found := tokens.MarkerID(marker)
			assert.False(t, found, marker)
		}
	}
}
