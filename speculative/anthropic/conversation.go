package anthropic

import (
	"cmp"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// billingHeader begins a line that Claude Code puts first in its system prompt. The line changes
// with each request, so no prefix could be reused if the model saw it.
const billingHeader = "x-anthropic-billing-header:"

// errorMark begins the result of a call that failed, since templates have no other way to say so.
const errorMark = "Error: "

func readConversation(body serving.Object) []chat.Message {
	var t serving.Transcript
	addSystem(&t, readTexts(body, "system"))
	body.Require("messages")
	count := 0
	for message := range body.Children("messages", "a list of messages") {
		count++
		message.Require("role", "content")
		switch role := message.Text("role"); role {
		case "system":
			message.Only(map[string]string{"clear_at": `"never"`})
			addSystem(&t, readTexts(message, "content"))
		case "user":
			readUser(&t, message)
		case "assistant":
			readAssistant(&t, message)
		default:
			message.Invalid("role", "is %q; it must be user, assistant or system", role)
		}
	}
	if count == 0 {
		body.Invalid("messages", "must not be empty")
	}
	return t.Messages()
}

func addSystem(t *serving.Transcript, texts []string) {
	var kept []string
	for _, text := range texts {
		if strings.HasPrefix(text, billingHeader) {
			_, text, _ = strings.Cut(text, "\n")
		}
		if text != "" {
			kept = append(kept, text)
		}
	}
	if len(kept) > 0 {
		t.Add(chat.Message{Role: "system"}, kept...)
	}
}

// readUser adds a message for each result, which must follow its call, and then one for the text.
func readUser(t *serving.Transcript, message serving.Object) {
	var texts []string
	if text := ""; message.Try("content", &text) {
		texts = append(texts, text)
	}
	hasResults := false
	for block := range message.Children("content", "a string or a list of blocks") {
		if kind := readKind(block); kind == "tool_result" {
			hasResults = true
			readResult(t, block)
		} else {
			texts = append(texts, readText(block, kind))
		}
	}
	if len(texts) > 0 || !hasResults {
		t.Add(chat.Message{Role: "user"}, texts...)
	}
}

func readResult(t *serving.Transcript, block serving.Object) {
	block.Require("tool_use_id")
	texts := readTexts(block, "content")
	if len(texts) == 0 {
		texts = []string{""}
	}
	if block.Flag("is_error") && !strings.HasPrefix(texts[0], errorMark) {
		texts[0] = errorMark + texts[0]
	}
	t.Add(chat.Message{Role: "tool", ToolCallID: callID(block.Text("tool_use_id"))}, texts...)
}

// readAssistant joins the message to any of the assistant's before it, as Anthropic does.
func readAssistant(t *serving.Transcript, message serving.Object) {
	if text := ""; message.Try("content", &text) {
		t.Say(text)
	}
	for block := range message.Children("content", "a string or a list of blocks") {
		switch kind := readKind(block); kind {
		case "thinking":
			omitted, _ := serving.FromOpaque(block.Text("signature"))
			t.Reason(cmp.Or(block.Text("thinking"), omitted))
		case "redacted_thinking": // which only its own server can read
			block.Ignore("data")
		case "tool_use":
			block.Require("id", "name", "input")
			block.Ignore("caller")
			t.Call(chat.ToolCall{ID: callID(block.Text("id")), Name: block.Text("name"), Arguments: argumentText(block.Schema("input"))})
		default:
			t.Say(readText(block, kind))
		}
	}
}

// readTexts reads a string, or a list of text blocks.
func readTexts(o serving.Object, name string) (texts []string) {
	if text := ""; o.Try(name, &text) {
		return []string{text}
	}
	for block := range o.Children(name, "a string or a list of blocks") {
		texts = append(texts, readText(block, readKind(block)))
	}
	return texts
}

func readKind(block serving.Object) string {
	block.Require("type")
	block.Ignore("cache_control")
	return block.Text("type")
}

func readText(block serving.Object, kind string) string {
	switch kind {
	case "text":
		block.Require("text")
		block.Ignore("citations", "parsed_output")
	case "tool_reference": // the result of a search among deferred tools, all of which the model already sees
		return block.Text("tool_name")
	case "image", "document":
		block.Unsupported("type", "is %q; images and documents are not supported", kind)
	default:
		block.Unsupported("type", "is %q, which is not supported here", kind)
	}
	return block.Text("text")
}
