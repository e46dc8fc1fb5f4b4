package openai

import (
	"crypto/rand"
	"strings"

	"github.com/eaglet/eaglet/speculative"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// The types of output items.
const messageItem, reasoningItem, functionCallItem, customCallItem = "message", "reasoning", "function_call", "custom_tool_call"

// reasoningPrefix begins the id of a reasoning item.
const reasoningPrefix = "rs_"

// The statuses of items and responses.
const inProgress, completed, incomplete = "in_progress", "completed", "incomplete"

func statusOf(cut bool) string {
	if cut {
		return incomplete
	}
	return completed
}

// An outputItem is one block of an answer to /v1/responses.
type outputItem struct {
	block            serving.Block
	kind, id, status string
	// text is a message, reasoning or arguments.
	text strings.Builder

	tokens  []speculative.Token // of a message, if they have logprobs
	tool    declaredTool        // of a call
	input   string              // of a custom tool's call, once it has ended
	encoded string              // of reasoning, once it has ended
}

func newOutputItem(block serving.Block, tool declaredTool) *outputItem {
	kind, prefix := functionCallItem, "fc_"
	switch {
	case block.Kind == serving.ReasoningBlock:
		kind, prefix = reasoningItem, reasoningPrefix
	case block.Kind == serving.TextBlock:
		kind, prefix = messageItem, "msg_"
	case tool.custom:
		kind, prefix = customCallItem, "ctc_"
	}
	return &outputItem{block: block, kind: kind, id: prefix + rand.Text(), status: inProgress, tool: tool}
}

// A partKind describes one part of an item that holds text, and names its fields and events.
type partKind struct {
	// list is the item's field that holds the part. index is the field of an event that gives its position there.
	list, index string
	kind        string
	// event begins the names of the part's events, and textEvent those of its text.
	event, textEvent string
}

func (w *responseWriter) parts(item *outputItem) []partKind {
	reasoning := partKind{"content", "content_index", "reasoning_text", "content_part", "reasoning_text"}
	switch {
	case item.kind == messageItem:
		return []partKind{{"content", "content_index", "output_text", "content_part", "output_text"}}
	case item.kind != reasoningItem:
		return nil
	case w.summarize:
		return []partKind{reasoning, {"summary", "summary_index", "summary_text", "reasoning_summary_part", "reasoning_summary_text"}}
	}
	return []partKind{reasoning}
}

// format returns an item as it now is. It has no parts until events have announced them.
func (w *responseWriter) format(item *outputItem, withParts bool) members {
	fields := members{{"id", item.id}, {"type", item.kind}, {"status", item.status}}
	switch item.kind {
	case messageItem:
		fields = append(fields, member{"role", "assistant"})
	case reasoningItem:
		if fields = append(fields, member{"encrypted_content", serving.OrNull(item.encoded)}); !w.summarize {
			fields = append(fields, member{"summary", []any{}})
		}
	case functionCallItem:
		fields = append(fields, member{"arguments", item.text.String()})
	case customCallItem:
		fields = append(fields, member{"input", item.input})
	}
	if item.block.Kind == serving.CallBlock {
		fields = append(fields, member{"call_id", item.block.ID}, member{"name", item.tool.name})
	}
	if item.tool.namespace != "" {
		fields = append(fields, member{"namespace", item.tool.namespace})
	}
	for _, part := range w.parts(item) {
		var list any = []any{}
		if withParts {
			list = serving.List(1, func(int) any { return w.formatPart(item, part) })
		}
		fields = append(fields, member{part.list, list})
	}
	return fields
}

func (w *responseWriter) formatPart(item *outputItem, part partKind) members {
	fields := members{{"type", part.kind}, {"text", item.text.String()}}
	if item.kind == messageItem {
		fields = append(fields, member{"annotations", []any{}})
	}
	return w.withScores(fields, item, item.tokens)
}

// withScores adds logprobs to the fields if the item is a message.
func (w *responseWriter) withScores(fields members, item *outputItem, tokens []speculative.Token) members {
	if item.kind != messageItem {
		return fields
	}
	return append(fields, member{"logprobs", w.scores.speller.scoredTokens(tokens)})
}
