package engine

import (
	"slices"

	"github.com/eaglet/eaglet/speculative/chat"
)

// A Delta cannot say how its reasoning, text and new calls were interleaved, so it always means them in
// that order. A round that goes back to an earlier kind is split into several deltas. Otherwise the
// order that a caller sees would depend on how many tokens the draft got right.

// A split is a place in a round's output where another delta begins. It holds the lengths of what came before.
// That text is all settled, so the textStream never cuts it or holds it back.
type split struct{ reasoning, text, calls int }

func beginsCall(piece chat.ToolCallDelta) bool { return piece.Name != "" }

// splitBefore records a split if next, which is about to be added, would be out of order.
func (d *Delta) splitBefore(next chat.Output) {
	var last split
	if len(d.splits) > 0 {
		last = d.splits[len(d.splits)-1]
	}
	hasText, hasCall := len(d.Text) > last.text, slices.ContainsFunc(d.ToolCalls[last.calls:], beginsCall)
	if next.Reasoning != "" && (hasText || hasCall) || next.Content != "" && hasCall {
		d.splits = append(d.splits, split{len(d.Reasoning), len(d.Text), len(d.ToolCalls)})
	}
}

// yieldInOrder yields the deltas of one round, and reports whether the caller wants more. The first
// delta has all the round's tokens, and the last has the summary.
func (d Delta) yieldInOrder(yield func(Delta, error) bool) bool {
	rest, from := d, split{}
	rest.splits = nil
	for _, to := range d.splits {
		part := rest
		part.Reasoning, part.Text, part.Summary = d.Reasoning[from.reasoning:to.reasoning], d.Text[from.text:to.text], nil
		part.ToolCalls = d.ToolCalls[from.calls:to.calls:to.calls]
		if !yield(part, nil) {
			return false
		}
		rest.Reasoning, rest.Text, rest.ToolCalls = d.Reasoning[to.reasoning:], d.Text[to.text:], d.ToolCalls[to.calls:]
		rest.Tokens, rest.PromptLogprobs, from = nil, nil, to
	}
	return yield(rest, nil)
}
