package chat

// ClassOf and SplitKimi show what ids alone would not.
var (
	ClassOf   = classOf
	SplitKimi = splitKimi
)
