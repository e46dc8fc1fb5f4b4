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

	DeepSeekSectionBegin = "<｜tool▁calls▁begin｜>"
	DeepSeekSectionEnd   = "<｜tool▁calls▁end｜>"
	DeepSeekCallBegin    = "<｜tool▁call▁begin｜>"
	DeepSeekSeparator    = "<｜tool▁sep｜>"
	DeepSeekCallEnd      = "<｜tool▁call▁end｜>"

	GraniteCalls = "<|tool_call|>"
	LlamaCall    = "<|python_tag|>"

	MistralCalls     = "[TOOL_CALLS]"
	MistralCallID    = "[CALL_ID]"
	MistralArguments = "[ARGS]"
)

// steers reports whether an added token is a marker even without the special flag. Checkpoints
// leave the flag off these so that decoding keeps them, but a message must not produce them.
func steers(content string) bool {
	switch content {
	case ThinkBegin, ThinkEnd, HermesBegin, HermesEnd, "<tool_response>", "</tool_response>", "<tools>", "</tools>",
		KimiSectionBegin, KimiSectionEnd, KimiCallBegin, KimiArguments, KimiCallEnd,
		DeepSeekSectionBegin, DeepSeekSectionEnd, DeepSeekCallBegin, DeepSeekSeparator, DeepSeekCallEnd, "<｜User｜>", "<｜Assistant｜>",
		"<｜tool▁outputs▁begin｜>", "<｜tool▁outputs▁end｜>", "<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>",
		GraniteCalls, LlamaCall, MistralCalls, MistralCallID, MistralArguments:
		return true
	}
	return false
}
