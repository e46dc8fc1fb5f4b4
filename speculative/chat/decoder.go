package chat

import (
	"strings"
	"unicode/utf8"
)

// Decode returns the text of ids as valid UTF-8. Special tokens and ids without a token give no
// text, and bytes that form no character give U+FFFD.
func (t *Tokenizer) Decode(ids []int) string { return t.NewDecoder(DecoderOptions{}).Text(ids) }

// TokenBytes returns what a token stands for, which may be part of a character. Special tokens
// have their text, and an id without a token has nil.
func (t *Tokenizer) TokenBytes(id int) []byte {
	if id < 0 || id >= len(t.pieces) || t.pieces[id].bytes == "" {
		return nil
	}
	return []byte(t.pieces[id].bytes)
}

// A Decoder turns a stream of ids into text. It is not safe for concurrent use.
type Decoder struct {
	pieces      []piece
	keepSpecial bool
	// dropSpace is true until the text begins, for tokenizers that put a space before it.
	dropSpace bool
	// pending is the beginning of a character.
	pending string
}

// DecoderOptions configures a [Decoder]. The zero value gives the text of [Tokenizer.Decode].
type DecoderOptions struct {
	// Special gives special tokens their text too.
	Special bool
	// After is a raw prompt that the text continues. That keeps the space before the first word, which the
	// Llama 2 kind of tokenizer drops from a new text, and completes a character that the prompt ends within.
	After []int
}

// NewDecoder starts a text.
func (t *Tokenizer) NewDecoder(opts DecoderOptions) *Decoder {
	d := &Decoder{pieces: t.pieces, keepSpecial: opts.Special, dropSpace: t.dropsPrefix}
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
func (d *Decoder) Next(id int) string {
	if id < 0 || id >= len(d.pieces) || d.pieces[id].special && !d.keepSpecial || d.pieces[id].bytes == "" {
		return ""
	}
	rest := d.pending + d.pieces[id].bytes
	if d.dropSpace {
		rest, d.dropSpace = strings.TrimPrefix(rest, " "), false
	}
	if utf8.ValidString(rest) {
		d.pending = ""
		return rest
	}
	var text strings.Builder
	for utf8.FullRuneInString(rest) {
		char, size := utf8.DecodeRuneInString(rest)
		// A character that was begun and broken off gives one U+FFFD, not one for each byte.
		for char == utf8.RuneError && size < len(rest) && !utf8.FullRuneInString(rest[:size+1]) {
			size++
		}
		text.WriteRune(char)
		rest = rest[size:]
	}
	d.pending = rest
	return text.String()
}

// Flush ends the text. It returns U+FFFD if a character is incomplete, and otherwise nothing.
func (d *Decoder) Flush() string {
	if d.pending == "" {
		return ""
	}
	d.pending = ""
	return string(utf8.RuneError)
}
