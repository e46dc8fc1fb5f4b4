package chat

import (
	"context"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
	"github.com/eaglet/eaglet/speculative/chat/internal/tokenizer"
)

// A Tokenizer converts between text and token ids. It is safe for concurrent use.
type Tokenizer struct{ inner tokenizer.Tokenizer }

// LoadTokenizer reads tokenizer.json or Kimi's tiktoken.model from a checkpoint's folder. It also reads
// tokenizer_config.json and special_tokens_map.json if they exist. If the folder has both vocabularies, it uses
// tokenizer.json, unless tokenizer_config.json describes Kimi's tokenizer. If it has neither, the error wraps
// [io/fs.ErrNotExist].
//
// # tokenizer.json
//
// These stages are supported, alone or in a Sequence:
//
//   - model: BPE, with ignore_merges, byte_fallback, unk_token and fuse_unk.
//   - added_tokens: special, normalized, lstrip and rstrip.
//   - normalizer: NFC, Prepend, and Replace of a string.
//   - pre_tokenizer: ByteLevel, Digits, Metaspace, and Split with the behavior Isolated.
//   - post_processor: ByteLevel and TemplateProcessing.
//   - decoder: ByteLevel, Metaspace, Replace, ByteFallback, Fuse, and Strip of one leading space.
//
// For any other stage or option, the error names it and wraps [errors.ErrUnsupported]. The settings truncation,
// padding and tokenizer_class are ignored. As in transformers 4, add_bos_token and add_eos_token in
// tokenizer_config.json overrule the post-processor.
//
// # tiktoken.model
//
// This file does not record how text is split, so only Kimi's is supported. At any sign of another family, the
// error wraps [errors.ErrUnsupported]. If auto_map names a renamed copy of Kimi's code, remove that entry. Markers
// that the config leaves out get their usual names and ids. A tokenizer.json that was converted from Kimi's file is
// recognized too.
func LoadTokenizer(dir string) (*Tokenizer, error) {
	inner, err := tokenizer.Load(dir)
	if err != nil {
		return nil, err
	}
	return &Tokenizer{*inner}, nil
}

// ErrTooLong reports a prompt that has more tokens than the caller allows. It also reports a conversation that
// would take too much time or memory to render. The limits for that are:
//
//   - 262,144 JSON values in the messages, tools and variables.
//   - 16 MiB for what the template prints of those as JSON or TypeScript.
//   - For the prompt's text, 16 MiB plus four times their size as JSON.
//   - 1,048,576 pieces when the template splits a text.
//   - 33,554,432 steps of the template, such as iterations of its loops.
var ErrTooLong = pyjinja.ErrTooLong

// Encode returns the ids of a raw prompt, which must be valid UTF-8. Markers in it become their tokens. The tokens
// that the tokenizer puts around a text, such as BOS, are added.
//
// A character that the vocabulary cannot spell becomes unk_token, or is dropped if there is none. Characters that
// are newer than Go's Unicode tables may be split differently than in Python.
func (t *Tokenizer) Encode(text string) ([]int, error) {
	return t.EncodeContext(context.Background(), text, EncodeOptions{})
}

// EncodeBare is like [Tokenizer.Encode], but adds no tokens around the text.
func (t *Tokenizer) EncodeBare(text string) ([]int, error) {
	return t.EncodeContext(context.Background(), text, EncodeOptions{Bare: true})
}

// EncodeOptions configures [Tokenizer.EncodeContext].
type EncodeOptions struct {
	// Bare leaves out the tokens around the text, such as BOS.
	Bare bool
	// MaxTokens, if not 0, stops the encoding with [ErrTooLong] as soon as the text is known to have more tokens.
	MaxTokens int
}

// EncodeContext is like [Tokenizer.Encode], but stops when ctx ends or the text has too many tokens. Use it for
// text that others send.
func (t *Tokenizer) EncodeContext(ctx context.Context, text string, opts EncodeOptions) ([]int, error) {
	if t == nil {
		t = new(Tokenizer) // the zero value reports the error
	}
	return t.inner.Encode(ctx, text, opts.Bare, opts.MaxTokens)
}

// Vocabulary returns the highest id plus one. A model's vocabulary may be padded to a larger size.
func (t *Tokenizer) Vocabulary() int { return len(t.inner.Pieces) }

// EndTokens returns the ids that end an answer. They are the eos_token of tokenizer_config.json, if it has one, and
// also <|im_end|> or <|end_of_msg|> for Kimi, and <|return|> and <|call|> for gpt-oss.
func (t *Tokenizer) EndTokens() []int { return slices.Clone(t.inner.EndTokens) }

// Compatible returns nil if every id that both tokenizers have stands for the same bytes. A model with one can then
// be the draft for a model with the other. Otherwise the error names the first id that differs. Kimi's reserved ids
// are not compared.
func (t *Tokenizer) Compatible(other *Tokenizer) error { return t.inner.Compatible(&other.inner) }

// IsControl reports whether a token structures the conversation, so that a grammar must not use it to spell text.
// That is true of special tokens, and of Kimi K3's <|open|>, <|close|> and <|sep|>.
func (t *Tokenizer) IsControl(id int) bool { return t.inner.IsControl(id) }

// MarkerID returns the token of a marker, such as <|im_end|> or <think>, if it has one.
func (t *Tokenizer) MarkerID(marker string) (id int, found bool) { return t.inner.MarkerID(marker) }
