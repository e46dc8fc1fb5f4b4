package anthropic

import (
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

func readTools(body serving.Object) (tools []chat.Tool) {
	for o := range body.Children("tools", "a list of tools") {
		if kind := o.Text("type"); kind != "" && kind != "custom" {
			o.Unsupported("type", "is %q; only tools with an input_schema of their own are supported", kind)
		}
		o.Require("name", "input_schema")
		tool := chat.Tool{Name: o.Text("name"), Description: o.Text("description"), Parameters: o.Schema("input_schema")}
		o.Read("strict", "true or false", &tool.Strict)
		if examples := argumentText(o.Raw("input_examples")); o.Has("input_examples") && examples != "[]" {
			tool.Description = strings.TrimSpace(tool.Description + "\n\nExamples of input: " + examples)
		}
		o.Ignore("input_examples", "cache_control", "defer_loading", "eager_input_streaming", "allowed_callers")
		tools = append(tools, tool)
	}
	return tools
}

func readToolChoice(body serving.Object, tools []chat.Tool) chat.ToolChoice {
	if !body.Has("tool_choice") {
		return chat.ToolChoice{}
	}
	o := body.Child("tool_choice")
	defer o.Finish()
	o.Require("type")
	choice := chat.ToolChoice{OneCall: o.Flag("disable_parallel_tool_use")}
	switch kind := o.Text("type"); kind {
	case "auto":
	case "none":
		choice.Mode = chat.ToolsNone
	case "any":
		if choice.Mode = chat.ToolsRequired; len(tools) == 0 {
			body.Invalid("tool_choice", "requires a call, but there are no tools")
		}
	case "tool":
		o.Require("name")
		choice = chat.ToolChoice{Mode: chat.ToolsRequired, Name: o.Text("name"), OneCall: true}
		if !slices.ContainsFunc(tools, func(t chat.Tool) bool { return t.Name == choice.Name }) {
			o.Invalid("name", "is %q, which is not in tools", choice.Name)
		}
	default:
		o.Invalid("type", "is %q; it must be auto, any, tool or none", kind)
	}
	return choice
}
