package chat

import (
	"strings"

	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// Decode returns the text of ids as valid UTF-8. Special tokens and ids without a token give no text, and bytes
// that form no character give U+FFFD. Markers without the flag special, such as <think>, are kept.
func (t *Tokenizer) Decode(ids []int) string { return t.NewDecoder(DecoderOptions{}).Text(ids) }

// TokenBytes returns the bytes that a token stands for, which may be part of a character. It returns the text of a
// special token too, and nil for an id without a token.
func (t *Tokenizer) TokenBytes(id int) []byte {
	return append([]byte(nil), t.inner.Pieces.At(id).Bytes...)
}

// A Decoder turns a stream of ids into text. It is not safe for concurrent use.
type Decoder struct{ inner tokenizer.Decoder }

// DecoderOptions configures a [Decoder]. The zero value gives the text of [Tokenizer.Decode].
type DecoderOptions struct {
	// Special keeps the text of special tokens.
	Special bool
	// After is a raw prompt that the text continues. The decoder then keeps the space before the first word, which
	// tokenizers like Llama 2's drop from a new text. It also completes a character that the prompt ends within.
	After []int
}

// NewDecoder returns a decoder for one text.
func (t *Tokenizer) NewDecoder(opts DecoderOptions) *Decoder {
	d := &Decoder{t.inner.NewDecoder(opts.Special)}
	for _, id := range opts.After {
		d.Next(id)
	}
	return d
}

// Text returns the text of ids, and ends it as [Decoder.Flush] does.
func (d *Decoder) Text(ids []int) string {
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(d.Next(id))
	}
	text.WriteString(d.Flush())
	return text.String()
}

// Next returns the text that id completes, always valid UTF-8 and possibly empty. It holds back
// an incomplete character.
func (d *Decoder) Next(id int) string { return d.inner.Next(id) }

// Flush ends the text. It returns U+FFFD if a character is incomplete, and otherwise nothing.
func (d *Decoder) Flush() string { return d.inner.Flush() }
