package tokenizer_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/chattest"
	"github.com/eaglet/eaglet/speculative/chat"
)

func TestEncodeMatchesTransformers(t *testing.T) {
	chattest.EachFamily(t, func(t *testing.T, dir string, want chattest.Expected) {
		tokenizer := chattest.LoadTokenizer(t, dir)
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
	chattest.EachFamily(t, func(t *testing.T, dir string, want chattest.Expected) {
		tokenizer := chattest.LoadTokenizer(t, dir)
		for _, prompt := range want.Prompts {
			assert.Equal(t, prompt.Decoded, tokenizer.Decode(prompt.IDs))
		}
	})
}

func TestDecoderHoldsBackAnIncompleteCharacter(t *testing.T) {
	for _, family := range []string{"qwen", "llama2"} {
		tokenizer := chattest.LoadTokenizer(t, chattest.Fixture(family))
		ids := chattest.Encode(t, tokenizer, "ש")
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
	tokenizer := chattest.LoadTokenizer(t, chattest.Fixture("llama2"))
	ids := chattest.Encode(t, tokenizer, text)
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
	_, err := chattest.LoadTokenizer(t, chattest.Fixture("qwen")).Encode("é\uFFFD\xff")
	assert.ErrorContains(t, err, "not valid UTF-8 at byte 5")
}

// Quadratic merging or a bounded regexp stack would not get through these.
func TestLongWordsRoundTrip(t *testing.T) {
	for _, family := range []string{"llama3", "smollm2", "llama2"} {
		tokenizer := chattest.LoadTokenizer(t, chattest.Fixture(family))
		for _, unit := range []string{" ", " \n", "he"} {
			text := strings.Repeat(unit, 120_000)
			ids := chattest.Encode(t, tokenizer, text)
			require.True(t, text == tokenizer.Decode(ids), "%s: %q", family, unit)
			assert.GreaterOrEqual(t, len(ids)*longestToken(tokenizer), len(text))
		}
	}
}

func TestALongTextIsEncodedAsItsPartsAre(t *testing.T) {
	tokenizer := chattest.LoadTokenizer(t, chattest.Fixture("smollm2"))
	var text strings.Builder
	var want []int
	for i := range 20_000 { // with more words than an encoder remembers, and some that keep coming
		part := fmt.Sprintf(" the%c%c%c again%c", 'a'+i%26, 'a'+i/26%26, 'a'+i/676%26, 'a'+i%7)
		text.WriteString(part)
		want = append(want, chattest.Encode(t, tokenizer, part)...)
	}
	require.True(t, slices.Equal(want, chattest.Encode(t, tokenizer, text.String())))
}

func longestToken(tokenizer *chat.Tokenizer) (bytes int) {
	for id := range tokenizer.Vocabulary() {
		bytes = max(bytes, len(tokenizer.TokenBytes(id)))
	}
	return bytes
}

func TestTokenBytesIncludeMarkers(t *testing.T) {
	assert.Equal(t, len("<|start_header_id|>"), longestToken(chattest.LoadTokenizer(t, chattest.Fixture("llama3"))))
}

func TestCompatible(t *testing.T) {
	qwen := chattest.LoadTokenizer(t, chattest.Fixture("qwen"))
	dir := chattest.CopyFixture(t, "qwen")
	chattest.Write(t, dir, "tokenizer_config.json", `{"added_tokens_decoder": {"900": {"content": "<extra>"}}}`)
	larger := chattest.LoadTokenizer(t, dir)
	require.Equal(t, 901, larger.Vocabulary())
	assert.NoError(t, qwen.Compatible(larger))
	assert.NoError(t, larger.Compatible(qwen))

	renamed := chattest.LoadTokenizer(t, chattest.EditTokenizer(t, "qwen", "<|im_start|>", "<|turn|>"))
	assert.ErrorContains(t, qwen.Compatible(renamed), `id 1 is "<|im_start|>" in one and "<|turn|>"`)
}

func TestSpecialTokensDecodeOnRequest(t *testing.T) {
	tokenizer := chattest.LoadTokenizer(t, chattest.Fixture("llama3"))
	const text = "é<|eot_id|> a"
	ids := chattest.Encode(t, tokenizer, text)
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

func TestTheConfigOverrulesTheTokensAroundAText(t *testing.T) {
	with := func(family, settings string) []int {
		dir := chattest.CopyFixture(t, family)
		chattest.Write(t, dir, "tokenizer_config.json", "{"+settings+","+chattest.Read(t, dir, "tokenizer_config.json")[1:])
		return chattest.Encode(t, chattest.LoadTokenizer(t, dir), "the")
	}
	// One of these has BOS in its post-processor, and the other has none.
	llama, smol := chattest.LoadTokenizer(t, chattest.Fixture("llama2")), chattest.LoadTokenizer(t, chattest.Fixture("smollm2"))
	usual := chattest.Encode(t, llama, "the")
	assert.Equal(t, usual[1:], with("llama2", `"add_bos_token": false`))
	assert.Equal(t, usual, with("llama2", `"add_bos_token": true`))
	assert.Equal(t, usual, with("llama2", `"add_bos_token": null, "add_eos_token": false`))
	assert.Equal(t, append(usual, llama.EndTokens()...), with("llama2", `"add_eos_token": true`))
	assert.Equal(t, chattest.Encode(t, smol, "<|im_start|>the"), with("smollm2", `"add_bos_token": true, "bos_token": "<|im_start|>"`))
	assert.Equal(t, chattest.Encode(t, smol, "the"), with("smollm2", `"add_bos_token": true`), "there is no BOS to add")
}

func FuzzDecoder(f *testing.F) {
	f.Add([]byte("\x00\xff\x80\x01\xa0\x00\x7f\x00"))
	tokenizers := []*chat.Tokenizer{chattest.LoadTokenizer(f, chattest.Fixture("qwen")), chattest.LoadTokenizer(f, chattest.Fixture("llama2"))}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, tokenizer := range tokenizers {
			var ids []int
			var joined strings.Builder
			d := tokenizer.NewDecoder(chat.DecoderOptions{})
			for i := 0; i+1 < len(data); i += 2 {
				ids = append(ids, int(data[i])+int(data[i+1])-1)
				piece := d.Next(ids[len(ids)-1])
				require.True(t, utf8.ValidString(piece))
				joined.WriteString(piece)
			}
			require.Equal(t, tokenizer.Decode(ids), joined.String()+d.Flush())
		}
	})
}
