package serving

import (
	"fmt"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/speculative/chat"
)

// These functions read the fields that several APIs have.

// ReadVariables reads vLLM's chat_template_kwargs. It leaves values as JSON, which keeps the order
// of keys and the form of numbers.
func ReadVariables(body Object) map[string]any {
	const name, most = "chat_template_kwargs", 1024
	given := body.Child(name).fields
	if len(given) > most {
		body.Invalid(name, "has %d variables; the limit is %d", len(given), most)
		return nil
	}
	variables := make(map[string]any, len(given))
	for name, value := range given {
		variables[name] = slices.Clone(value)
	}
	return variables
}

// ReadEffort returns a word for [chat.TemplateOptions.ReasoningEffort], or "" if there is none.
func ReadEffort(o Object, name string) string {
	efforts := []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}
	effort := o.Text(name)
	if effort != "" && !slices.Contains(efforts, effort) {
		o.Invalid(name, "is %q; it must be one of %s", effort, own(strings.Join(efforts, ", ")))
	}
	return effort
}

// Texts reads a string, or a list of parts. Read is given each part with its type, and returns its text.
func (o Object) Texts(name string, read func(part Object, kind string) string) (texts []string) {
	for _, part := range o.Parts(name, func(part Object, kind string) chat.Part { return chat.Part{Text: read(part, kind)} }) {
		texts = append(texts, part.Text)
	}
	return texts
}

// Parts is [Object.Texts] for content that may have images.
func (o Object) Parts(name string, read func(part Object, kind string) chat.Part) (parts []chat.Part) {
	if text := ""; o.Try(name, &text) {
		return []chat.Part{{Text: text}}
	}
	for part := range o.Children(name, "a string or a list of parts") {
		parts = append(parts, read(part, ReadKind(part)))
	}
	return parts
}

// ReadKind returns the type of a part of a message, and ignores its hints about caching.
func ReadKind(part Object) string {
	part.Require("type")
	part.Ignore("cache_control", "prompt_cache_breakpoint")
	return part.Text("type")
}

// PlainText is for [Object.Texts]. It refuses any type but "text".
func PlainText(part Object, kind string) string {
	if kind != "text" {
		part.Unsupported("type", "is %q, which is not supported here", kind)
	}
	part.Require("text")
	return part.Text("text")
}

// readPrediction reads prediction, which is OpenAI's object or a plain string.
func readPrediction(body Object) (text string) {
	if !body.Has("prediction") || body.Try("prediction", &text) {
		return text
	}
	prediction := body.Child("prediction")
	defer prediction.Finish()
	prediction.Only(map[string]string{"type": `"content"`})
	prediction.Require("content")
	return strings.Join(prediction.Texts("content", PlainText), "")
}

// SchemaField returns a [Fields.ToolSchema] for the body's list of tools. Field is the schema's place in a tool.
func SchemaField(tools []chat.Tool, field string) func(tool string) string {
	return func(name string) string {
		return fmt.Sprintf("tools[%d].%s", slices.IndexFunc(tools, func(t chat.Tool) bool { return t.Name == name }), field)
	}
}
