package openai

import (
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/speculative/chat"
)

func readTools(body object) (tools []chat.Tool) {
	for o := range body.children("tools", "a list of tools") {
		function := readFunction(o)
		tool := chat.Tool{Name: function.text("name"), Description: function.text("description"), Parameters: function.schema("parameters")}
		function.read("strict", "true or false", &tool.Strict)
		function.finish()
		o.ignore("cache_control")
		tools = append(tools, tool)
	}
	body.only(map[string]string{"functions": "[]", "function_call": `"none"`})
	return tools
}

func isStrict(t chat.Tool) bool { return t.Strict != nil && *t.Strict }

// readToolUse returns the tools of the prompt, which allowed_tools narrows, and how the model may call them.
func readToolUse(body object, declared []chat.Tool) ([]chat.Tool, chat.ToolChoice) {
	tools, choice := readToolChoice(body, declared)
	if choice.Mode == chat.ToolsRequired && len(tools) == 0 {
		body.invalid("tool_choice", "requires a call, but there are no tools")
	}
	parallel := true
	body.read("parallel_tool_calls", "true or false", &parallel)
	choice.OneCall = !parallel || choice.Name != "" // OpenAI calls a named function exactly once
	return tools, choice
}

func readToolChoice(body object, tools []chat.Tool) ([]chat.Tool, chat.ToolChoice) {
	if mode := "auto"; !body.has("tool_choice") || body.try("tool_choice", &mode) {
		return tools, chat.ToolChoice{Mode: toolMode(body, "tool_choice", mode)}
	}
	if body.fields["tool_choice"][0] != '{' {
		body.invalid("tool_choice", "must be a string or an object")
	}
	declared := make(map[string]bool, len(tools))
	for _, tool := range tools {
		declared[tool.Name] = true
	}
	readName := func(o object) string {
		function := readFunction(o)
		defer function.finish()
		name := function.text("name")
		if !declared[name] {
			body.invalid("tool_choice", "names the function %q, which is not in tools", name)
		}
		return name
	}

	o := body.child("tool_choice")
	defer o.finish()
	switch kind := o.text("type"); kind {
	case "function", "":
		return tools, chat.ToolChoice{Mode: chat.ToolsRequired, Name: readName(o)}
	case "allowed_tools":
	default:
		o.unsupported("type", fmt.Sprintf("is %q; only function and allowed_tools are supported", kind))
	}
	o.require("allowed_tools")
	allowed, kept := o.child("allowed_tools"), map[string]bool{}
	defer allowed.finish()
	allowed.require("mode", "tools")
	mode := toolMode(allowed, "mode", allowed.text("mode"))
	for tool := range allowed.children("tools", "a list of tools") {
		kept[readName(tool)] = true
	}
	return slices.DeleteFunc(slices.Clone(tools), func(t chat.Tool) bool { return !kept[t.Name] }), chat.ToolChoice{Mode: mode}
}

func toolMode(o object, name, text string) chat.ToolMode {
	mode, known := map[string]chat.ToolMode{"auto": chat.ToolsAuto, "none": chat.ToolsNone, "required": chat.ToolsRequired}[text]
	if !known {
		o.invalid(name, "is %q; it must be auto, none or required", text)
	}
	return mode
}

// readFunction returns the inner object of a tool, a call or a choice.
func readFunction(o object) object {
	o.only(map[string]string{"type": `"function"`})
	o.require("function")
	function := o.child("function")
	function.require("name")
	return function
}
