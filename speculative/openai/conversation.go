package openai

import (
	"cmp"
	"encoding/json"
	"strconv"

	"github.com/eaglet/eaglet/speculative/chat"
)

// readConversation reads all that a chat's prompt is made from, but for the tools themselves.
func readConversation(body object, declared []chat.Tool) (messages []chat.Message, opts chat.TemplateOptions) {
	body.require("messages")
	for message := range body.children("messages", "a list of messages") {
		messages = append(messages, readMessage(message))
	}
	if len(messages) == 0 {
		body.invalid("messages", "must not be empty")
	}
	body.only(map[string]string{"add_generation_prompt": "true", "continue_final_message": "false", "add_special_tokens": "false"})
	tools, choice := readToolUse(body, declared)
	return messages, chat.TemplateOptions{Tools: tools, ToolChoice: choice, Thinking: readThinking(body), Variables: readVariables(body)}
}

func readMessage(o object) chat.Message {
	o.require("role")
	m := chat.Message{
		Role: o.text("role"), Name: o.text("name"),
		Reasoning: cmp.Or(o.text("reasoning"), o.text("reasoning_content")),
	}
	switch m.Role {
	case "developer", "system":
		m.Role = "system"
		o.require("content")
	case "user":
		o.require("content")
	case "tool":
		o.require("content", "tool_call_id")
		m.ToolCallID = o.text("tool_call_id")
	case "assistant":
		for call := range o.children("tool_calls", "a list of calls") {
			m.ToolCalls = append(m.ToolCalls, readCall(call))
		}
		// Clients send an answer back with these in it.
		o.ignore("annotations", "parsed")
		o.only(map[string]string{"refusal": `""`, "partial": "false"})
	default:
		o.invalid("role", "is %q; it must be system, developer, user, assistant or tool", m.Role)
	}
	if !o.try("content", &m.Content) {
		m.Parts = readParts(o)
	}
	return m
}

func readParts(message object) (parts []chat.Part) {
	for part := range message.children("content", "a string or a list of parts") {
		part.require("type")
		if kind := part.text("type"); kind != "text" {
			part.unsupported("type", "is "+strconv.Quote(kind)+"; only text is supported")
		}
		part.require("text")
		part.ignore("cache_control")
		parts = append(parts, chat.Part{Text: part.text("text")})
	}
	return parts
}

func readCall(o object) chat.ToolCall {
	o.ignore("index")
	function := readFunction(o)
	defer function.finish()
	function.ignore("parsed_arguments")
	return chat.ToolCall{ID: o.text("id"), Name: function.text("name"), Arguments: function.text("arguments")}
}

// readThinking reads Moonshot's switch, and Qwen's.
func readThinking(body object) (on *bool) {
	body.read("enable_thinking", "true or false", &on)
	if !body.has("thinking") {
		return on
	}
	thinking := body.child("thinking")
	defer thinking.finish()
	kind := thinking.text("type")
	if kind != "enabled" && kind != "disabled" {
		thinking.invalid("type", `must be "enabled" or "disabled"`)
	}
	if on != nil && *on != (kind == "enabled") {
		body.invalid("enable_thinking", "is %t, but thinking is %s", *on, kind)
	}
	return new(kind == "enabled")
}

// readVariables leaves values as JSON, which keeps the order of keys and the form of numbers.
func readVariables(body object) map[string]any {
	var given map[string]json.RawMessage
	body.read("chat_template_kwargs", "an object", &given)
	variables := make(map[string]any, len(given))
	for name, value := range given {
		variables[name] = value
	}
	return variables
}
