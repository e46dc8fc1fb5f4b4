package openai

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/chat"
)

func TestTextGetsItsOwnTokensWhateverWasTrimmedBeforeIt(t *testing.T) {
	tokenizer, err := chat.LoadTokenizer("../chat/testdata/qwen")
	require.NoError(t, err)
	encode := func(text string) (tokens []speculative.Token) {
		ids, err := tokenizer.Encode(text)
		require.NoError(t, err)
		for _, id := range ids {
			tokens = append(tokens, speculative.Token{ID: id})
		}
		return tokens
	}
	thought, text := encode("Hm.</think>"), encode(" the end.")
	require.Equal(t, " the", speller{tokenizer}.name(text[0].ID))

	s := textScores{speller: speller{tokenizer}}
	s.add(thought, 0) // the count lags
	s.add(encode("\n\n"), len(thought))
	s.add(append(text, encode("<tool_call>")...), len(thought))
	require.Equal(t, text[:1], s.take("th"))
	require.Empty(t, s.take("e"))
	require.Equal(t, text[1:], s.take(" end."))
}
