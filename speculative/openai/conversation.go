package openai

import (
	"cmp"
	"encoding/json"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// readConversation reads all that a chat's prompt is made from, but for the tools themselves.
func readConversation(body serving.Object, declared []chat.Tool) (messages []chat.Message, opts chat.TemplateOptions) {
	body.Require("messages")
	for message := range body.Children("messages", "a list of messages") {
		messages = append(messages, readMessage(message))
	}
	if len(messages) == 0 {
		body.Invalid("messages", "must not be empty")
	}
	body.Only(map[string]string{"add_generation_prompt": "true", "continue_final_message": "false", "add_special_tokens": "false"})
	tools, choice := readToolUse(body, declared)
	return messages, chat.TemplateOptions{Tools: tools, ToolChoice: choice, Thinking: readThinking(body), Variables: readVariables(body)}
}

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
		o.Ignore("annotations", "parsed")
		o.Only(map[string]string{"refusal": `""`, "partial": "false"})
	default:
		o.Invalid("role", "is %q; it must be system, developer, user, assistant or tool", m.Role)
	}
	if !o.Try("content", &m.Content) {
		m.Parts = readParts(o)
	}
	return m
}

func readParts(message serving.Object) (parts []chat.Part) {
	for part := range message.Children("content", "a string or a list of parts") {
		part.Require("type")
		if kind := part.Text("type"); kind != "text" {
			part.Unsupported("type", "is %q; only text is supported", kind)
		}
		part.Require("text")
		part.Ignore("cache_control")
		parts = append(parts, chat.Part{Text: part.Text("text")})
	}
	return parts
}

func readCall(o serving.Object) chat.ToolCall {
	o.Ignore("index")
	function := readFunction(o)
	defer function.Finish()
	function.Ignore("parsed_arguments")
	return chat.ToolCall{ID: o.Text("id"), Name: function.Text("name"), Arguments: function.Text("arguments")}
}

// readThinking reads Moonshot's switch, and Qwen's.
func readThinking(body serving.Object) (on *bool) {
	body.Read("enable_thinking", "true or false", &on)
	if !body.Has("thinking") {
		return on
	}
	thinking := body.Child("thinking")
	defer thinking.Finish()
	kind := thinking.Text("type")
	if kind != "enabled" && kind != "disabled" {
		thinking.Invalid("type", `must be "enabled" or "disabled"`)
	}
	if on != nil && *on != (kind == "enabled") {
		body.Invalid("enable_thinking", "is %t, but thinking is %s", *on, kind)
	}
	return new(kind == "enabled")
}

// readVariables leaves values as JSON, which keeps the order of keys and the form of numbers.
func readVariables(body serving.Object) map[string]any {
	var given map[string]json.RawMessage
	body.Read("chat_template_kwargs", "an object", &given)
	variables := make(map[string]any, len(given))
	for name, value := range given {
		variables[name] = value
	}
	return variables
}
