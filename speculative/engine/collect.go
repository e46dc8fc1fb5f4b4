package engine

import (
	"iter"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
)

// Collect reads a stream to its end, and returns the assistant's whole message. Append that to the conversation
// for the next turn.
//
// After an error, it returns the message so far and a nil summary. The last tool call may be incomplete after
// an error, or if the finish reason is [speculative.FinishLength].
func Collect(deltas iter.Seq2[Delta, error]) (chat.Message, *Summary, error) {
	var content, reasoning strings.Builder
	var calls []chat.ToolCall
	var arguments []*strings.Builder
	places := map[int]int{} // maps an Index to its place in calls, since a caller may have filtered the stream
	var summary *Summary
	var failure error
	for delta, err := range deltas {
		if failure, summary = err, nil; err != nil {
			break
		}
		content.WriteString(delta.Text)
		reasoning.WriteString(delta.Reasoning)
		for _, piece := range delta.ToolCalls {
			if _, begun := places[piece.Index]; !begun {
				places[piece.Index] = len(calls)
				calls, arguments = append(calls, chat.ToolCall{ID: piece.ID, Name: piece.Name}), append(arguments, new(strings.Builder))
			}
			arguments[places[piece.Index]].WriteString(piece.Arguments)
		}
		summary = delta.Summary
	}
	for i := range calls {
		calls[i].Arguments = arguments[i].String()
	}
	return chat.Message{Role: "assistant", Content: content.String(), Reasoning: reasoning.String(), ToolCalls: calls}, summary, failure
}
