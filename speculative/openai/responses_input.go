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
	recent     *recentItems
	transcript serving.Transcript
}

// read returns an error only if there is no memory for the text of items that are referred to.
// The body keeps any other fault.
func (r *inputReader) read(body serving.Object, instructions string) ([]chat.Message, error) {
	if instructions != "" {
		r.transcript.Add(chat.Message{Role: "system"}, instructions)
	}
	body.Require("input")
	if text := ""; body.Try("input", &text) {
		r.transcript.Add(chat.Message{Role: "user"}, text)
	}
	for item := range body.Children("input", "a string or a list of items") {
		if err := r.readItem(item); err != nil {
			return nil, err
		}
	}
	messages := r.transcript.Messages()
	if len(messages) == 0 {
		body.Invalid("input", "must not be empty")
	}
	return messages, nil
}

func (r *inputReader) readItem(item serving.Object) error {
	kind, id := item.Text("type"), item.Text("id")
	if kind == "" && id != "" && !item.Has("role") {
		kind = "item_reference"
	}
	item.Ignore("status", "phase", "caller")
	switch kind {
	case "message", "":
		r.readMessage(item)
	case "reasoning":
		return r.readReasoningItem(item, id)
	case "item_reference":
		return r.readReference(item, id)
	case "function_call":
		item.Ignore("parsed_arguments")
		r.addCall(item, item.Text("arguments"))
	case "custom_tool_call":
		r.addCall(item, customArguments(item.Text("input")))
	case "function_call_output", "custom_tool_call_output":
		item.Require("call_id", "output")
		item.Ignore("name", "namespace")
		r.transcript.Add(chat.Message{Role: "tool", ToolCallID: item.Text("call_id")}, readTexts(item, "output")...)
	case "additional_tools":
		item.Ignore("role")
		r.tools.read(item, "")
	case "web_search_call": // from another server, whose next message says what it found
		item.LeftOut("type", kind)
	default:
		item.Unsupported("type", "is %q, which is not supported", kind)
	}
	return nil
}

func (r *inputReader) readMessage(item serving.Object) {
	item.Require("role", "content")
	switch role, texts := item.Text("role"), readTexts(item, "content"); role {
	case "developer", "system":
		r.transcript.Add(chat.Message{Role: "system"}, texts...)
	case "user":
		r.transcript.Add(chat.Message{Role: role}, texts...)
	case "assistant":
		r.addAnswer(serving.TextBlock, strings.Join(texts, ""))
	default:
		item.Invalid("role", "is %q; it must be system, developer, user or assistant", role)
	}
}

// readReasoningItem takes the text from wherever the client has kept it.
func (r *inputReader) readReasoningItem(item serving.Object, id string) error {
	content, summary := strings.Join(readTexts(item, "content"), ""), strings.Join(readTexts(item, "summary"), "\n\n")
	wrapped, _ := serving.FromOpaque(item.Text("encrypted_content"))
	if text := cmp.Or(content, wrapped, summary); text != "" {
		r.addAnswer(serving.ReasoningBlock, text)
		return nil
	}
	_, err := r.recall(id)
	return err
}

func (r *inputReader) readReference(item serving.Object, id string) error {
	found, err := r.recall(id)
	if !found {
		item.Unsupported("id", "is %q, which is not among this client's recent items; "+
			"this server has no storage, so set store to false and send the items themselves", id)
	}
	return err
}

// recall adds a recent item, if there is one. A short body can refer to a long item many times, so
// the text is reserved first.
func (r *inputReader) recall(id string) (found bool, err error) {
	item, found := r.recent.find(itemKey{r.CacheKey, id})
	if !found {
		return false, nil
	}
	if err := r.held.Grow(len(item.text)); err != nil {
		return true, err
	}
	r.addAnswer(item.kind, item.text)
	return true, nil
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

// readTexts reads a string, or a list of parts that have text.
func readTexts(item serving.Object, name string) (texts []string) {
	if text := ""; item.Try(name, &text) {
		return []string{text}
	}
	for part := range item.Children(name, "a string or a list of parts") {
		part.Require("type")
		field := "text"
		switch kind := part.Text("type"); kind {
		case "input_text", "output_text", "reasoning_text", "summary_text", "text":
		case "refusal":
			field = kind
		default:
			part.Unsupported("type", "is %q; only text is supported", kind)
		}
		part.Require(field)
		part.Ignore("annotations", "logprobs", "parsed", "prompt_cache_breakpoint")
		texts = append(texts, part.Text(field))
	}
	return texts
}
