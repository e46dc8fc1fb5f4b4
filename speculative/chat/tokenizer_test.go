package chat_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/speculative/chat"
)

func TestEncodeMatchesTransformers(t *testing.T) {
	eachFamily(t, func(t *testing.T, dir string, want expected) {
		tokenizer := loadTokenizer(t, dir)
		assert.Equal(t, want.Size, tokenizer.Vocabulary())
		assert.Equal(t, []int{want.End}, tokenizer.EndTokens())
		var all sync.WaitGroup
		for _, prompt := range want.Prompts {
			if prompt.Text != nil {
				all.Go(func() {
					ids, err := tokenizer.Encode(*prompt.Text)
					assert.NoError(t, err)
					assert.True(t, slices.Equal(prompt.IDs, ids), "%q: want %v, got %v", *prompt.Text, prompt.IDs, ids)
				})
			}
		}
		all.Wait()
	})
}

func TestDecodeMatchesTransformers(t *testing.T) {
	eachFamily(t, func(t *testing.T, dir string, want expected) {
		tokenizer := loadTokenizer(t, dir)
		for _, prompt := range want.Prompts {
			assert.Equal(t, prompt.Decoded, tokenizer.Decode(prompt.IDs))
		}
	})
}

func TestDecoderHoldsBackAnIncompleteCharacter(t *testing.T) {
	for _, family := range []string{"qwen", "llama2"} {
		tokenizer := loadTokenizer(t, fixture(family))
		ids := encode(t, tokenizer, "ש")
		lead, tail := ids[len(ids)-2], ids[len(ids)-1]

		d := tokenizer.NewDecoder(chat.DecoderOptions{})
		for _, id := range []int{lead, -1, tokenizer.Vocabulary(), tokenizer.EndTokens()[0]} {
			assert.Empty(t, d.Next(id))
		}
		assert.Equal(t, "ש", d.Next(tail))
		assert.Empty(t, d.Flush())

		assert.Equal(t, string(utf8.RuneError), d.Next(tail))
		assert.Empty(t, d.Next(lead))
		assert.Equal(t, string(utf8.RuneError), d.Flush())
		assert.Empty(t, d.Flush())
	}
}

func TestDecoderContinuesAPromptAtAnyToken(t *testing.T) {
	const text = "Hello world, ש the end"
	tokenizer := loadTokenizer(t, fixture("llama2"))
	ids := encode(t, tokenizer, text)
	for cut := range ids {
		joined := strings.TrimSuffix(tokenizer.Decode(ids[:cut]), string(utf8.RuneError))
		d := tokenizer.NewDecoder(chat.DecoderOptions{After: ids[:cut]})
		for _, id := range ids[cut:] {
			joined += d.Next(id)
		}
		assert.Equal(t, text, joined, "cut at %d", cut)
	}
}

func TestEncodeRefusesInvalidUTF8(t *testing.T) {
	_, err := loadTokenizer(t, fixture("qwen")).Encode("é\uFFFD\xff")
	assert.ErrorContains(t, err, "not valid UTF-8 at byte 5")
}

// Quadratic merging or a bounded regexp stack would not get through these.
func TestLongWordsRoundTrip(t *testing.T) {
	for _, family := range []string{"llama3", "smollm2", "llama2"} {
		tokenizer := loadTokenizer(t, fixture(family))
		for _, unit := range []string{" ", " \n", "he"} {
			text := strings.Repeat(unit, 120_000)
			ids := encode(t, tokenizer, text)
			require.True(t, text == tokenizer.Decode(ids), "%s: %q", family, unit)
			assert.GreaterOrEqual(t, len(ids)*longestToken(tokenizer), len(text))
		}
	}
}

func longestToken(tokenizer *chat.Tokenizer) (bytes int) {
	for id := range tokenizer.Vocabulary() {
		bytes = max(bytes, len(tokenizer.TokenBytes(id)))
	}
	return bytes
}

func TestTokenBytesIncludeMarkers(t *testing.T) {
	assert.Equal(t, len("<|start_header_id|>"), longestToken(loadTokenizer(t, fixture("llama3"))))
}

func TestCompatible(t *testing.T) {
	qwen := loadTokenizer(t, fixture("qwen"))
	dir := copyFixture(t, "qwen")
	write(t, dir, "tokenizer_config.json", `{"added_tokens_decoder": {"900": {"content": "<extra>"}}}`)
	larger := loadTokenizer(t, dir)
	require.Equal(t, 901, larger.Vocabulary())
	assert.NoError(t, qwen.Compatible(larger))
	assert.NoError(t, larger.Compatible(qwen))

	renamed := loadTokenizer(t, editTokenizer(t, "qwen", "<|im_start|>", "<|turn|>"))
	assert.ErrorContains(t, qwen.Compatible(renamed), `id 1 is "<|im_start|>" in one and "<|turn|>"`)
}

func TestSpecialTokensDecodeOnRequest(t *testing.T) {
	tokenizer := loadTokenizer(t, fixture("llama3"))
	const text = "é<|eot_id|> a"
	ids := encode(t, tokenizer, text)
	assert.Equal(t, "<|begin_of_text|>"+text, tokenizer.NewDecoder(chat.DecoderOptions{Special: true}).Text(ids))

	bare, err := tokenizer.EncodeBare(text)
	assert.NoError(t, err)
	assert.Equal(t, ids[1:], bare)

	var joined []byte
	for _, id := range append(bare, -1, tokenizer.Vocabulary()) {
		joined = append(joined, tokenizer.TokenBytes(id)...)
	}
	assert.Equal(t, text, string(joined))
}
