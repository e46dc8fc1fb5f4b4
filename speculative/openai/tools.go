package openai

import (
	"slices"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

func readTools(body serving.Object) (tools []chat.Tool) {
	for o := range body.Children("tools", "a list of tools") {
		function := readFunction(o)
		tool := chat.Tool{Name: function.Text("name"), Description: function.Text("description"), Parameters: function.Schema("parameters")}
		for _, level := range []serving.Object{o, function} {
			level.Read("strict", "true or false", &tool.Strict)
			if level.Only(map[string]string{"defer_loading": "false"}); tool.Parameters == nil {
				level.Misplaced(serving.SchemaKeys)
			}
		}
		function.Finish()
		o.Ignore("cache_control")
		tools = append(tools, tool)
	}
	body.Only(map[string]string{"functions": "[]", "function_call": `"none"`})
	return tools
}

// readToolUse returns the tools of the prompt, which allowed_tools narrows, and how the model may call them.
func readToolUse(body serving.Object, declared []chat.Tool) ([]chat.Tool, chat.ToolChoice) {
	tools, choice := readToolChoice(body, declared)
	return tools, readCallCount(body, tools, choice)
}

// readCallCount reads parallel_tool_calls into a choice, and checks that a required call has tools to choose from.
func readCallCount(body serving.Object, tools []chat.Tool, choice chat.ToolChoice) chat.ToolChoice {
	if choice.Mode == chat.ToolsRequired && len(tools) == 0 {
		body.Invalid("tool_choice", "requires a call, but there are no tools")
	}
	parallel := true
	body.Read("parallel_tool_calls", "true or false", &parallel)
	choice.OneCall = !parallel || choice.Name != "" // OpenAI calls a named function exactly once
	return choice
}

// readPlainChoice reads tool_choice unless it is an object.
func readPlainChoice(body serving.Object) (choice chat.ToolChoice, plain bool) {
	if body.IsObject("tool_choice") {
		return choice, false
	}
	mode := "auto"
	body.Read("tool_choice", "a string or an object", &mode)
	return chat.ToolChoice{Mode: toolMode(body, "tool_choice", mode)}, true
}

func readToolChoice(body serving.Object, tools []chat.Tool) ([]chat.Tool, chat.ToolChoice) {
	if choice, plain := readPlainChoice(body); plain {
		return tools, choice
	}
	declared := make(map[string]bool, len(tools))
	for _, tool := range tools {
		declared[tool.Name] = true
	}
	readName := func(o serving.Object) string {
		function := readFunction(o)
		defer function.Finish()
		name := function.Text("name")
		if !declared[name] {
			body.Invalid("tool_choice", "names the function %q, which is not in tools", name)
		}
		return name
	}

	o := body.Child("tool_choice")
	defer o.Finish()
	switch kind := o.Text("type"); kind {
	case "function", "":
		return tools, chat.ToolChoice{Mode: chat.ToolsRequired, Name: readName(o)}
	case "allowed_tools":
	default:
		o.Unsupported("type", "is %q; only function and allowed_tools are supported", kind)
	}
	o.Require("allowed_tools")
	allowed, kept := o.Child("allowed_tools"), map[string]bool{}
	defer allowed.Finish()
	allowed.Require("mode", "tools")
	mode := toolMode(allowed, "mode", allowed.Text("mode"))
	for tool := range allowed.Children("tools", "a list of tools") {
		kept[readName(tool)] = true
	}
	return slices.DeleteFunc(slices.Clone(tools), func(t chat.Tool) bool { return !kept[t.Name] }), chat.ToolChoice{Mode: mode}
}

func toolMode(o serving.Object, name, text string) chat.ToolMode {
	mode, known := map[string]chat.ToolMode{"auto": chat.ToolsAuto, "none": chat.ToolsNone, "required": chat.ToolsRequired}[text]
	if !known {
		o.Invalid(name, "is %q; it must be auto, none or required", text)
	}
	return mode
}

// readFunction returns the inner object of a tool, a call or a choice.
func readFunction(o serving.Object) serving.Object {
	o.Only(map[string]string{"type": `"function"`})
	o.Require("function")
	function := o.Child("function")
	function.Require("name")
	return function
}
