package tokenizer

// ClassOf and SplitKimi show what ids alone would not.
var (
	ClassOf   = classOf
	SplitKimi = splitKimi
)

// Words returns the words that the pre-tokenizer makes of a text.
func (t *Tokenizer) Words(text string) (words []string) {
	_ = t.preTokenizer.chain(new(bool), func(word string) error {
		words = append(words, word)
		return nil
	})(text)
	return words
}

// SpellBytes lets a test write a byte-level tokenizer.json.
var SpellBytes = spellBytes
