package anthropic

import (
	"cmp"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// billingHeader begins a line that Claude Code puts first in its system prompt. The line changes
// with each request, so no prefix could be reused if the model saw it.
const billingHeader = "x-anthropic-billing-header:"

// errorMark begins the result of a call that failed, since templates have no other way to say so.
const errorMark = "Error: "

// readConversation returns the messages, and the last reasoning effort that a system message sets.
func readConversation(body serving.Object) (messages []chat.Message, effort string) {
	var t serving.Transcript
	addSystem(&t, body.Texts("system", readText))
	body.Require("messages")
	count := 0
	for message := range body.Children("messages", "a list of messages") {
		count++
		message.Require("role", "content")
		switch role := message.Text("role"); role {
		case "system":
			effort = cmp.Or(readSystem(&t, message), effort)
		case "user":
			t.Expire()
			readUser(&t, message)
		case "assistant":
			readAssistant(&t, message)
		default:
			message.Invalid("role", "is %q; it must be user, assistant or system", role)
		}
		message.Misplaced(serving.MessageKeys)
	}
	if count == 0 {
		body.Invalid("messages", "must not be empty")
	}
	return t.Messages(), effort
}

func readSystem(t *serving.Transcript, message serving.Object) (effort string) {
	config := message.Child("output_config")
	defer config.Finish()
	config.Only(map[string]string{"format": ""})
	switch texts, until := message.Texts("content", readText), message.Text("clear_at"); until {
	case "", "never":
		addSystem(t, texts)
	case "next_user_message":
		t.Remind(texts...)
	default:
		message.Invalid("clear_at", "is %q; it must be never or next_user_message", until)
	}
	return serving.ReadEffort(config, "effort")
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

// readUser adds a message for each tool result, and then one for the other blocks. The results go first
// because they must directly follow their calls.
func readUser(t *serving.Transcript, message serving.Object) {
	var parts []chat.Part
	if text := ""; message.Try("content", &text) {
		parts = append(parts, chat.Part{Text: text})
	}
	hasResults := false
	for block := range message.Children("content", "a string or a list of blocks") {
		if kind := serving.ReadKind(block); kind == "tool_result" {
			hasResults = true
			readResult(t, block)
		} else {
			parts = append(parts, readPart(block, kind))
		}
	}
	if len(parts) > 0 || !hasResults {
		t.AddParts(chat.Message{Role: "user"}, parts)
	}
}

func readResult(t *serving.Transcript, block serving.Object) {
	block.Require("tool_use_id")
	parts, failed := block.Parts("content", readPart), block.Flag("is_error")
	if len(parts) == 0 || failed && parts[0].Image != nil {
		parts = slices.Insert(parts, 0, chat.Part{})
	}
	if failed && !strings.HasPrefix(parts[0].Text, errorMark) {
		parts[0].Text = errorMark + parts[0].Text
	}
	t.AddParts(chat.Message{Role: "tool", ToolCallID: callID(block.Text("tool_use_id"))}, parts)
}

// readAssistant joins consecutive messages of the assistant into one, as Anthropic does.
func readAssistant(t *serving.Transcript, message serving.Object) {
	if text := ""; message.Try("content", &text) {
		t.Say(text)
	}
	for block := range message.Children("content", "a string or a list of blocks") {
		switch kind := serving.ReadKind(block); kind {
		case "thinking":
			omitted, _ := serving.FromOpaque(block.Text("signature"))
			t.Reason(cmp.Or(block.Text("thinking"), omitted))
		case "redacted_thinking": // Only the server that wrote it can read it.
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

func readPart(block serving.Object, kind string) chat.Part {
	if kind != "image" {
		return chat.Part{Text: readText(block, kind)}
	}
	block.AllowImage(kind)
	block.Require("source")
	block.Only(map[string]string{"transformations": `{} or {"oversized_image": "downsize"}`})
	source := block.Child("source")
	defer source.Finish()
	source.Require("type")
	source.Ignore("media_type") // the file says what format it is in
	switch kind := source.Text("type"); kind {
	case "base64":
		return source.ImageData("data")
	case "url":
		return source.ImageURL("url")
	default:
		source.Unsupported("type", "is %q; send the image as base64, since this server stores no files", kind)
		return chat.Part{}
	}
}

func readText(block serving.Object, kind string) string {
	if kind == "tool_reference" { // This is the result of a search for deferred tools. The model already sees them all.
		block.Require("tool_name")
		return block.Text("tool_name")
	}
	block.Ignore("citations", "parsed_output")
	return serving.PlainText(block, kind)
}
