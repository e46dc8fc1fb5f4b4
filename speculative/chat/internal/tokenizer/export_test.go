package tokenizer

// ClassOf and SplitKimi show what ids alone would not.
var (
	ClassOf   = classOf
	SplitKimi = splitKimi
)

// SpellBytes lets a test write a byte-level tokenizer.json.
var SpellBytes = spellBytes
