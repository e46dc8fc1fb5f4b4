package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// A Decoder turns a stream of ids into text. It is not safe for concurrent use.
type Decoder struct {
	pieces      Pieces
	keepSpecial bool
	// dropSpace is true until the text begins, for tokenizers that put a space before it.
	dropSpace bool
	// pending is the beginning of a character.
	pending string
}

// NewDecoder starts a text. Special tokens give no text unless keepSpecial.
func (t *Tokenizer) NewDecoder(keepSpecial bool) Decoder {
	return Decoder{pieces: t.Pieces, keepSpecial: keepSpecial, dropSpace: t.dropsPrefix}
}

// KeepSpace keeps the space at the start of the text, which some tokenizers drop.
func (d *Decoder) KeepSpace() { d.dropSpace = false }

// Next returns the text that id completes, always valid UTF-8 and possibly empty. It holds back
// an incomplete character.
func (d *Decoder) Next(id int) string {
	piece := d.pieces.At(id)
	if piece.Special && !d.keepSpecial || piece.Bytes == "" {
		return ""
	}
	rest := d.pending + piece.Bytes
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
