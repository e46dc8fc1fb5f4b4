package openai

import (
	"cmp"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// A conversation is all that a chat's prompt is made from.
type conversation struct {
	messages      []chat.Message
	template      chat.TemplateOptions
	showReasoning bool
}

// readConversation reads all that shapes a chat's prompt. The caller has already read the declared tools.
func readConversation(body serving.Object, declared []chat.Tool) (c conversation) {
	opts := &c.template
	c.messages, opts.ContinueFinalMessage = readMessages(body)
	opts.ContinueFinalMessage = body.Flag("continue_final_message") || opts.ContinueFinalMessage
	if add := false; body.Read("add_generation_prompt", "true or false", &add) {
		if opts.NoGenerationPrompt = !add; add && opts.ContinueFinalMessage {
			body.Invalid("add_generation_prompt", "cannot be true when the final message is continued")
		}
	}
	opts.AddSpecialTokens, opts.Variables = body.Flag("add_special_tokens"), serving.ReadVariables(body)
	opts.Tools, opts.ToolChoice = readToolUse(body, declared)
	c.showReasoning = readReasoning(body, opts)
	return c
}

// readMessages also reports whether the last message has Moonshot's "partial", which asks to continue it.
func readMessages(body serving.Object) (messages []chat.Message, partial bool) {
	const onlyLast = "may be true only in the last message, which must be the assistant's and have content"
	var last serving.Object
	body.Require("messages")
	for o := range body.Children("messages", "a list of messages") {
		if partial {
			last.Invalid("partial", onlyLast)
		}
		hasContent := o.Has("content")
		message := readMessage(o)
		if last, partial = o, o.Flag("partial"); partial && (message.Role != "assistant" || !hasContent) {
			o.Invalid("partial", onlyLast)
		}
		messages = append(messages, message)
	}
	if len(messages) == 0 {
		body.Invalid("messages", "must not be empty")
	}
	return messages, partial
}

// unsupportedInMessages has the unsupported keys of a message that would change the prompt.
var unsupportedInMessages = map[string]string{"refusal": `""`, "audio": "", "function_call": "", "prefix": "false", "tools": "[]"}

func readMessage(o serving.Object) chat.Message {
	o.Require("role")
	m := chat.Message{
		Role: o.Text("role"), Name: o.Text("name"),
		Reasoning: cmp.Or(o.Text("reasoning"), o.Text("reasoning_content")),
	}
	switch m.Role {
	case "developer", "system":
		m.Role = "system"
		o.Require("content")
	case "user":
		o.Require("content")
	case "tool":
		o.Require("content", "tool_call_id")
		m.ToolCallID = o.Text("tool_call_id")
	case "assistant":
		for call := range o.Children("tool_calls", "a list of calls") {
			m.ToolCalls = append(m.ToolCalls, readCall(call))
		}
		// Clients send an answer back with these in it.
		o.Ignore("annotations", "parsed", "provider_specific_fields")
	default:
		o.Invalid("role", "is %q; it must be system, developer, user, assistant or tool", m.Role)
	}
	if !o.Try("content", &m.Content) {
		m.Parts = o.Parts("content", orImage(serving.PlainText))
	}
	o.Ignore("cache_control")
	o.Only(unsupportedInMessages)
	return m
}

func readCall(o serving.Object) chat.ToolCall {
	o.Ignore("index")
	function := readFunction(o)
	defer function.Finish()
	function.Ignore("parsed_arguments")
	return chat.ToolCall{ID: o.Text("id"), Name: function.Text("name"), Arguments: function.Text("arguments")}
}
