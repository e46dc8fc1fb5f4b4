package tokenizer

// The markers of reasoning and tool calls.
const (
	ThinkBegin = "<think>"
	ThinkEnd   = "</think>"

	HermesBegin = "<tool_call>"
	HermesEnd   = "</tool_call>"

	KimiSectionBegin = "<|tool_calls_section_begin|>"
	KimiSectionEnd   = "<|tool_calls_section_end|>"
	KimiCallBegin    = "<|tool_call_begin|>"
	KimiArguments    = "<|tool_call_argument_begin|>"
	KimiCallEnd      = "<|tool_call_end|>"
)

// steers reports whether an added token is a marker even without the special flag. Checkpoints
// leave the flag off these so that decoding keeps them, but a message must not produce them.
func steers(content string) bool {
	switch content {
	case ThinkBegin, ThinkEnd, HermesBegin, HermesEnd, "<tool_response>", "</tool_response>", "<tools>", "</tools>",
		KimiSectionBegin, KimiSectionEnd, KimiCallBegin, KimiArguments, KimiCallEnd:
		return true
	}
	return false
}
