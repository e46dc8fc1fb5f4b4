package chat

// The markers of reasoning and tool calls.
const (
	thinkBegin = "<think>"
	thinkEnd   = "</think>"

	hermesBegin = "<tool_call>"
	hermesEnd   = "</tool_call>"

	kimiSectionBegin = "<|tool_calls_section_begin|>"
	kimiSectionEnd   = "<|tool_calls_section_end|>"
	kimiCallBegin    = "<|tool_call_begin|>"
	kimiArguments    = "<|tool_call_argument_begin|>"
	kimiCallEnd      = "<|tool_call_end|>"
)

// steers reports whether an added token is a marker even without the special flag. Checkpoints
// leave the flag off these so that decoding keeps them, but a message must not produce them.
func steers(content string) bool {
	switch content {
	case thinkBegin, thinkEnd, hermesBegin, hermesEnd, "<tool_response>", "</tool_response>", "<tools>", "</tools>",
		kimiSectionBegin, kimiSectionEnd, kimiCallBegin, kimiArguments, kimiCallEnd:
		return true
	}
	return false
}
