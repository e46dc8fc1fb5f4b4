package chat

import "slices"

// ClassOf and SplitKimi show what ids alone would not.
var (
	ClassOf   = classOf
	SplitKimi = splitKimi
)

// SpellBytes lets a test write a byte-level tokenizer.json.
var SpellBytes = spellBytes

// MarkerAt returns the marker that text begins with. Its length is zero if there is none.
func (t *Tokenizer) MarkerAt(text string) (id, length int) {
	if token, length := t.allAdded.raw.longestPrefix(text); token != nil {
		return token.ID, length
	}
	return 0, 0
}

// WithPieces returns a copy whose tokenizer has further tokens, so that a test may cut a text
// anywhere.
func (t *Template) WithPieces(texts []string) *Template {
	template, tokenizer := *t, *t.tokenizer
	template.tokenizer, tokenizer.pieces = &tokenizer, slices.Clip(tokenizer.pieces)
	for _, text := range texts {
		tokenizer.pieces = append(tokenizer.pieces, piece{bytes: text})
	}
	return &template
}
