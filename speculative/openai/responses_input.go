package openai

import (
	"cmp"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// An inputReader turns the items of a request to /v1/responses into a conversation.
type inputReader struct {
	*responsesRequest
	transcript serving.Transcript
}

func (r *inputReader) read(body serving.Object, instructions string) []chat.Message {
	if instructions != "" {
		r.transcript.Add(chat.Message{Role: "system"}, instructions)
	}
	body.Require("input")
	if text := ""; body.Try("input", &text) {
		r.transcript.Add(chat.Message{Role: "user"}, text)
	}
	for item := range body.Children("input", "a string or a list of items") {
		r.readItem(item)
	}
	messages := r.transcript.Messages()
	if len(messages) == 0 {
		body.Invalid("input", "must not be empty")
	}
	return messages
}

func (r *inputReader) readItem(item serving.Object) {
	kind, id := item.Text("type"), item.Text("id")
	if kind == "" && id != "" && !item.Has("role") {
		kind = "item_reference"
	}
	item.Ignore("status", "phase", "caller", "async")
	switch kind {
	case "message", "":
		r.readMessage(item)
	case "reasoning":
		r.readReasoningItem(item, id)
	case "item_reference":
		r.readReference(item, id)
	case "function_call":
		item.Ignore("parsed_arguments")
		r.addCall(item, item.Text("arguments"))
	case "custom_tool_call":
		r.addCall(item, customArguments(item.Text("input")))
	case "function_call_output", "custom_tool_call_output":
		r.readOutput(item)
	case "additional_tools":
		item.Ignore("role")
		r.tools.read(item, "")
	case "web_search_call": // It came from another server, and the next message says what it found.
		item.LeftOut("type", kind)
	default:
		item.Unsupported("type", "is %q, which is not supported", kind)
	}
}

func (r *inputReader) readMessage(item serving.Object) {
	item.Require("role", "content")
	switch role := item.Text("role"); role {
	case "developer", "system":
		r.transcript.AddParts(chat.Message{Role: "system"}, item.Parts("content", orImage(readPart)))
	case "user":
		r.transcript.AddParts(chat.Message{Role: role}, item.Parts("content", orImage(readPart)))
	case "assistant":
		r.addAnswer(serving.TextBlock, strings.Join(item.Texts("content", readPart), ""))
	default:
		item.Invalid("role", "is %q; it must be system, developer, user or assistant", role)
	}
	item.Misplaced(serving.MessageKeys)
}

// readOutput reads a tool's result. A result without a call_id must name its tool.
func (r *inputReader) readOutput(item serving.Object) {
	if item.Require("output"); !item.Has("name") {
		item.Require("call_id")
	}
	result := chat.Message{Role: "tool", ToolCallID: item.Text("call_id")}
	if name := qualified(item.Text("namespace"), item.Text("name")); result.ToolCallID == "" {
		result.Name = name
	}
	r.transcript.AddParts(result, item.Parts("output", orImage(readPart)))
}

// readReasoningItem takes the text from wherever the client has kept it.
func (r *inputReader) readReasoningItem(item serving.Object, id string) {
	content, summary := strings.Join(item.Texts("content", readPart), ""), strings.Join(item.Texts("summary", readPart), "\n\n")
	wrapped, _ := serving.FromOpaque(item.Text("encrypted_content"))
	if text := cmp.Or(content, wrapped, summary); text != "" {
		r.addAnswer(serving.ReasoningBlock, text)
	} else {
		r.recall(id)
	}
}

func (r *inputReader) readReference(item serving.Object, id string) {
	if !r.recall(id) {
		item.Unsupported("id", "is %q, which is not among this client's recent items; "+
			"this server has no storage, so set store to false and send the items themselves", id)
	}
}

// recall adds a recent item, if there is one.
func (r *inputReader) recall(id string) (found bool) {
	text, found := r.Recall(id)
	if found && strings.HasPrefix(id, reasoningPrefix) {
		r.addAnswer(serving.ReasoningBlock, text)
	} else if found {
		r.addAnswer(serving.TextBlock, text)
	}
	return found
}

func (r *inputReader) addAnswer(kind serving.BlockKind, text string) {
	if r.transcript.EndAnswer(); kind == serving.ReasoningBlock {
		r.transcript.Reason(text)
	} else {
		r.transcript.Say(text)
	}
}

func (r *inputReader) addCall(item serving.Object, arguments string) {
	item.Require("call_id", "name")
	r.transcript.Call(chat.ToolCall{ID: item.Text("call_id"), Name: qualified(item.Text("namespace"), item.Text("name")), Arguments: arguments})
}

func readPart(part serving.Object, kind string) string {
	part.Ignore("annotations", "logprobs", "parsed")
	switch kind {
	case "refusal":
		part.Require(kind)
		return part.Text(kind)
	case "input_text", "output_text", "reasoning_text", "summary_text":
		kind = "text"
	}
	return serving.PlainText(part, kind)
}
