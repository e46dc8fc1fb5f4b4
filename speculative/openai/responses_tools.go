package openai

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat"
	"github.com/eaglet/eaglet/speculative/internal/serving"
)

// maxNamespaceBytes limits a namespace's name, which each of its tools repeats.
const maxNamespaceBytes = 128

// maxTools stops reading early, because a tool takes many times the size of its text in memory. A
// template's limit on JSON values would refuse this many tools anyway.
const maxTools = 1 << 16

// A toolset has the tools of a request to /v1/responses. Models know only functions, so each tool
// is shown as one.
type toolset struct {
	functions []chat.Tool
	declared  map[string]declaredTool // by the function's name
	// echo has the tools that were not left out, as a response repeats them.
	echo []json.RawMessage
}

// A declaredTool is a function as the client knows it.
type declaredTool struct {
	namespace, name string
	custom          bool
	// field has its schema.
	field string
}

// qualified returns the name under which the model sees a tool.
func qualified(namespace, name string) string {
	if namespace == "" || strings.HasSuffix(namespace, "__") {
		return namespace + name
	}
	return namespace + "__" + name
}

// isOptionalHosted reports whether agents offer this kind of tool unasked, and work without it.
func isOptionalHosted(kind string) bool {
	return strings.HasPrefix(kind, "web_search") || kind == "tool_search" || kind == "image_generation"
}

// read adds the tools of the body, of an item or of a namespace.
func (s *toolset) read(owner serving.Object, namespace string) {
	for o := range owner.Children("tools", "a list of tools") {
		o.Require("type")
		whole := o.Fields()
		switch kind := o.Text("type"); {
		case kind == "function":
			tool := chat.Tool{Description: o.Text("description"), Parameters: o.Schema("parameters")}
			o.Read("strict", "true or false", &tool.Strict)
			s.add(o, tool, declaredTool{namespace: namespace, field: o.Path("parameters")})
			whole = whole.Over(pyjson.Object{"strict": json.RawMessage("false"), "parameters": json.RawMessage("null")})
		case kind == "custom":
			s.add(o, readCustomTool(o), declaredTool{namespace: namespace, custom: true, field: o.Path("format")})
		case kind == "namespace" && namespace == "":
			s.readNamespace(o)
		case isOptionalHosted(kind):
			o.LeftOut("type", kind)
			continue
		default:
			o.Unsupported("type", "is %q; only tools of the types function, custom and namespace are supported", kind)
		}
		if namespace == "" {
			s.echo = append(s.echo, whole.Text())
		}
	}
}

// readNamespace puts the namespace's description before that of its first tool.
func (s *toolset) readNamespace(o serving.Object) {
	name, description, first := o.Text("name"), o.Text("description"), len(s.functions)
	if name == "" || len(name) > maxNamespaceBytes {
		o.Invalid("name", "must have from 1 to %d bytes", maxNamespaceBytes)
	}
	if s.read(o, name); first < len(s.functions) {
		s.functions[first].Description = paragraphs(description, s.functions[first].Description)
	}
}

func (s *toolset) add(o serving.Object, function chat.Tool, tool declaredTool) {
	o.Require("name")
	o.Ignore("defer_loading", "output_schema", "allowed_callers", "async")
	if function.Parameters == nil {
		o.Misplaced(serving.SchemaKeys)
	}
	if len(s.functions) == maxTools {
		o.Invalid("name", "is past the limit of %d tools", maxTools)
	}
	tool.name = o.Text("name")
	function.Name = qualified(tool.namespace, tool.name)
	if _, taken := s.declared[function.Name]; taken {
		o.Invalid("name", "gives a second tool the name %q", function.Name)
	}
	if s.declared == nil {
		s.declared = map[string]declaredTool{}
	}
	s.functions, s.declared[function.Name] = append(s.functions, function), tool
}

// find returns the tool that a call names. A call inside unclosed reasoning may name a tool that was not declared.
func (s *toolset) find(function string) declaredTool {
	if tool, found := s.declared[function]; found {
		return tool
	}
	return declaredTool{name: function}
}

func (s *toolset) schemaField(function string) string { return s.declared[function].field }

// bytes is about what the set holds beside the body's text.
func (s *toolset) bytes() int {
	const perTool = 384
	size := perTool * len(s.functions)
	for _, tool := range s.echo {
		size += len(tool)
	}
	return size
}

func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// readCustomTool returns a function whose one parameter is the tool's free text.
func readCustomTool(o serving.Object) chat.Tool {
	description, pattern := o.Text("description"), ""
	format := o.Child("format")
	defer format.Finish()
	switch kind, syntax, definition := format.Text("type"), format.Text("syntax"), format.Text("definition"); {
	case kind == "" || kind == "text":
	case kind != "grammar":
		format.Invalid("type", "is %q; it must be text or grammar", kind)
	case syntax == "regex":
		pattern = `, "pattern": ` + pyjson.Quote("^(?:"+definition+")$", false)
	case syntax == "lark":
		description = paragraphs(description, "The input must follow this Lark grammar:\n"+definition)
	default:
		format.Invalid("syntax", "is %q; it must be lark or regex", syntax)
	}
	const schema = `{"type": "object", "properties": {"input": {"type": "string"%s}}, "required": ["input"], "additionalProperties": false}`
	return chat.Tool{Description: description, Parameters: fmt.Appendf(nil, schema, pattern), Strict: new(true)}
}

// customArguments returns the arguments of a custom tool's function, spelled as models write them.
func customArguments(input string) string { return `{"input": ` + pyjson.Quote(input, false) + "}" }

// customInput undoes [customArguments]. It is empty if the arguments were cut off or are malformed,
// so that no client runs a part of a command.
func customInput(arguments string) string {
	var call struct{ Input string }
	_ = json.Unmarshal([]byte(arguments), &call)
	return call.Input
}

// readToolUse gives opts the tools of the prompt, and says how the model may call them.
func (q *responsesRequest) readToolUse(body serving.Object, opts *chat.TemplateOptions) {
	tools := q.tools
	q.echo = append(q.echo, members{
		{"tools", serving.List(len(tools.echo), func(i int) any { return tools.echo[i] })},
		{"tool_choice", rawOr(body, "tool_choice", `"auto"`)}, {"parallel_tool_calls", rawOr(body, "parallel_tool_calls", "true")},
	}...)
	opts.Tools, opts.ToolChoice = tools.readChoice(body)
	opts.ToolChoice = readCallCount(body, opts.Tools, opts.ToolChoice)
}

func (s *toolset) readChoice(body serving.Object) ([]chat.Tool, chat.ToolChoice) {
	if choice, plain := readPlainChoice(body); plain {
		return s.functions, choice
	}
	o := body.Child("tool_choice")
	defer o.Finish()
	o.Require("type")
	if kind := o.Text("type"); kind != "allowed_tools" {
		return s.functions, chat.ToolChoice{Mode: chat.ToolsRequired, Name: s.readChosen(o, kind)}
	}
	o.Require("mode", "tools")
	functions, namespaces := map[string]bool{}, map[string]bool{}
	for allowed := range o.Children("tools", "a list of tools") {
		switch kind := allowed.Text("type"); {
		case kind == "namespace":
			allowed.Require("name")
			namespaces[allowed.Text("name")] = true
		case !isOptionalHosted(kind):
			functions[s.readChosen(allowed, kind)] = true
		}
	}
	isLeftOut := func(t chat.Tool) bool { return !functions[t.Name] && !namespaces[s.declared[t.Name].namespace] }
	return slices.DeleteFunc(slices.Clone(s.functions), isLeftOut), chat.ToolChoice{Mode: toolMode(o, "mode", o.Text("mode"))}
}

// readChosen returns the function that a choice names.
func (s *toolset) readChosen(o serving.Object, kind string) string {
	if kind != "function" && kind != "custom" {
		o.Unsupported("type", "is %q; only a function or a custom tool can be chosen, since this server runs no tools", kind)
	}
	o.Require("name")
	name := qualified(o.Text("namespace"), o.Text("name"))
	if _, found := s.declared[name]; !found {
		o.Invalid("name", "is %q, which is not in tools", name)
	}
	return name
}
