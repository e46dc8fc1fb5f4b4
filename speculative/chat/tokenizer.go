package chat

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// A Tokenizer converts between text and token ids. It is safe for concurrent use.
type Tokenizer struct{ inner tokenizer.Tokenizer }

// LoadTokenizer reads tokenizer.json or Kimi's tiktoken.model from a checkpoint's folder, with
// tokenizer_config.json and special_tokens_map.json where they exist. Of the two it prefers
// tokenizer.json, unless tokenizer_config.json describes Kimi's tokenizer.
//
// The error wraps [io/fs.ErrNotExist] when there is neither, and [errors.ErrUnsupported] for a
// stage that is not implemented or another family's tiktoken.model.
func LoadTokenizer(dir string) (*Tokenizer, error) {
	inner, err := tokenizer.Load(dir)
	if err != nil {
		return nil, err
	}
	return &Tokenizer{*inner}, nil
}

// ErrTooLong reports a prompt that is past a limit on its size.
var ErrTooLong = pyjinja.ErrTooLong

// Encode returns the ids of a raw prompt. Special markers in it become their tokens, and the
// tokens that the tokenizer's files put around a text, such as BOS, are added.
func (t *Tokenizer) Encode(text string) ([]int, error) {
	return t.EncodeContext(context.Background(), text, EncodeOptions{})
}

// EncodeBare is [Tokenizer.Encode] without the tokens around the text.
func (t *Tokenizer) EncodeBare(text string) ([]int, error) {
	return t.EncodeContext(context.Background(), text, EncodeOptions{Bare: true})
}

// EncodeOptions configures [Tokenizer.EncodeContext].
type EncodeOptions struct {
	// Bare leaves out the tokens around the text.
	Bare bool
	// MaxTokens, if set, gives [ErrTooLong] as soon as the prompt is known to have more.
	MaxTokens int
}

// EncodeContext is [Tokenizer.Encode] for text that may be very long. It stops when ctx ends.
func (t *Tokenizer) EncodeContext(ctx context.Context, text string, opts EncodeOptions) ([]int, error) {
	if t == nil {
		t = new(Tokenizer) // which gives the error
	}
	return t.inner.Encode(ctx, text, opts.Bare, opts.MaxTokens)
}

// Vocabulary returns the highest id plus one. A model's may be padded beyond it.
func (t *Tokenizer) Vocabulary() int { return len(t.inner.Pieces) }

// EndTokens returns the id of the eos_token that tokenizer_config.json names, if any. Kimi's
// tokenizer also has <|im_end|> or <|end_of_msg|>, and gpt-oss's <|return|> and <|call|>.
func (t *Tokenizer) EndTokens() []int { return slices.Clone(t.inner.EndTokens) }

// Compatible returns nil when every id that both tokenizers have stands for the same bytes, so
// that one's model can draft for the other's. Otherwise it names the first id that differs.
func (t *Tokenizer) Compatible(other *Tokenizer) error { return t.inner.Compatible(&other.inner) }

// IsSpecial reports whether a token is one that [Tokenizer.Decode] drops.
func (t *Tokenizer) IsSpecial(id int) bool { return t.inner.Pieces.At(id).Special }

// IsStructural reports whether a token is special, or is one of Kimi K3's <|open|>, <|close|> and <|sep|>.
// Decoding keeps those three, but a grammar does not take them for text.
func (t *Tokenizer) IsStructural(id int) bool { return t.inner.IsStructural(id) }

// MarkerID returns the token of a marker, such as <|im_end|> or <think>, if it has one.
func (t *Tokenizer) MarkerID(marker string) (id int, found bool) { return t.inner.MarkerID(marker) }
