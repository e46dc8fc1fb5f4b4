package tokenizer

import "slices"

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

	K3Open       = "<|open|>"
	K3Close      = "<|close|>"
	K3Separator  = "<|sep|>"
	K3MessageEnd = "<|end_of_msg|>"

	HarmonyStart     = "<|start|>"
	HarmonyChannel   = "<|channel|>"
	HarmonyConstrain = "<|constrain|>"
	HarmonyMessage   = "<|message|>"
	HarmonyEnd       = "<|end|>"
	HarmonyCall      = "<|call|>"
	HarmonyReturn    = "<|return|>"
)

// steers reports whether an added token is a marker even without the special flag. Checkpoints
// leave the flag off these so that decoding keeps them, but a message must not produce them.
func steers(content string) bool {
	switch content {
	case ThinkBegin, ThinkEnd, HermesBegin, HermesEnd, "<tool_response>", "</tool_response>", "<tools>", "</tools>",
		KimiSectionBegin, KimiSectionEnd, KimiCallBegin, KimiArguments, KimiCallEnd,
		DeepSeekSectionBegin, DeepSeekSectionEnd, DeepSeekCallBegin, DeepSeekSeparator, DeepSeekCallEnd, "<｜User｜>", "<｜Assistant｜>",
		"<｜tool▁outputs▁begin｜>", "<｜tool▁outputs▁end｜>", "<｜tool▁output▁begin｜>", "<｜tool▁output▁end｜>",
		GraniteCalls, LlamaCall, MistralCalls, MistralCallID, MistralArguments, K3Open, K3Close, K3Separator:
		return true
	}
	return false
}

// IsControl reports whether a grammar must never take a token for text. Kimi K3's tags count though decoding keeps
// them.
func (t *Tokenizer) IsControl(id int) bool {
	piece := t.Pieces.At(id)
	return piece.Special || (piece.Bytes == K3Open || piece.Bytes == K3Close || piece.Bytes == K3Separator) && t.HasMarkers(piece.Bytes)
}

// addHarmonyEnds makes a call end an answer as <|return|> does, though the config names only that.
// <|end|> ends a message, after which the answer goes on.
func (t *Tokenizer) addHarmonyEnds() {
	if !t.HasMarkers(HarmonyStart, HarmonyChannel, HarmonyMessage, HarmonyCall, HarmonyReturn) {
		return
	}
	for _, marker := range []string{HarmonyReturn, HarmonyCall} {
		if id, _ := t.MarkerID(marker); !slices.Contains(t.EndTokens, id) {
			t.EndTokens = append(t.EndTokens, id)
		}
	}
}
