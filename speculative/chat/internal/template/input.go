package template

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
	"github.com/eaglet/eaglet/speculative/chat/internal/message"
	"github.com/eaglet/eaglet/speculative/chat/internal/pyjinja"
)

// Templates see messages and tools in the shape of OpenAI's API.
type (
	templateMessage struct {
		Role    string `json:"role"`
		Content any    `json:"content"` // a string, a list of templatePart, or nil
		Name    string `json:"name,omitempty"`
		// Templates know past reasoning under one of these names.
		Thinking         string         `json:"thinking,omitempty"`
		Reasoning        string         `json:"reasoning,omitempty"`
		ReasoningContent string         `json:"reasoning_content,omitempty"`
		ToolCallID       string         `json:"tool_call_id,omitempty"`
		ToolCalls        []templateCall `json:"tool_calls,omitempty"`
	}
	templatePart struct {
		Type string  `json:"type"`
		Text *string `json:"text,omitempty"`
	}
	templateCall struct {
		ID       string         `json:"id"`
		Type     string         `json:"type"`
		Function calledFunction `json:"function"`
	}
	calledFunction struct {
		Name      string `json:"name"`
		Arguments any    `json:"arguments"`
	}
	templateTool struct {
		Type     string           `json:"type"`
		Function declaredFunction `json:"function"`
	}
	declaredFunction struct {
		Name        string          `json:"name"`
		Description *string         `json:"description,omitempty"`
		Parameters  json.RawMessage `json:"parameters,omitempty"`
		Strict      *bool           `json:"strict,omitempty"`
	}
)

// variables returns what the template is given, or an error if it would ignore part of it.
func (d *dialect) variables(messages []message.Message, opts Options) (map[string]any, error) {
	conversation, err := d.conversation(messages)
	if err != nil {
		return nil, err
	}
	variables, err := d.toolVariables(opts.Tools)
	if err != nil {
		return nil, err
	}
	variables["messages"] = conversation
	for _, name := range []string{"messages", "tools", typeScriptVariable} {
		if _, taken := opts.Variables[name]; taken {
			return nil, fmt.Errorf("the template variable %q is reserved", name)
		}
	}
	maps.Copy(variables, opts.Variables)
	if opts.NoGenerationPrompt {
		variables["add_generation_prompt"] = false
	}
	return variables, d.setReasoning(variables, opts)
}

func (d *dialect) conversation(messages []message.Message) ([]templateMessage, error) {
	if calls := d.answers.Calls; calls != nil && calls.RenameCalls != nil {
		renamed := calls.RenameCalls(messages, !d.printsCallIDs)
		// A new id may hold the name of a call, and any number of results may answer that.
		room := pyjinja.MaxPrintedBytes
		for i, m := range renamed {
			if room -= len(m.ToolCallID) - len(messages[i].ToolCallID); room < 0 {
				return nil, pyjinja.ErrPrintedTooMuch
			}
		}
		messages = renamed
	}
	converted := make([]templateMessage, len(messages))
	for i, m := range messages {
		if len(m.ToolCalls) > 0 && !d.printsCalls {
			return nil, fault.Unsupported("the tool calls of message %d, with a chat template that never prints any", i)
		}
		converted[i] = templateMessage{
			Role: m.Role, Content: d.content(m), Name: m.Name, ToolCallID: m.ToolCallID,
			Reasoning: m.Reasoning, ReasoningContent: m.Reasoning,
		}
		if d.readsThinking {
			converted[i].Thinking = m.Reasoning
		}
		for j, call := range m.ToolCalls {
			arguments, err := d.arguments(call.Arguments)
			if err != nil {
				return nil, fault.In(err, "call %d of message %d", j, i)
			}
			converted[i].ToolCalls = append(converted[i].ToolCalls, newTemplateCall(call.ID, call.Name, arguments))
		}
	}
	return converted, nil
}

// content joins a message's parts as vLLM does, unless the template takes a list.
func (d *dialect) content(m message.Message) any {
	if len(m.ToolCalls) > 0 && d.callsLackContent {
		return nil
	}
	if len(m.Parts) > 0 && d.takesParts[m.Role] || m.HasImage() {
		return partList(m.Parts)
	}
	return textOf(m)
}

func textOf(m message.Message) string {
	texts := make([]string, len(m.Parts))
	for i, part := range m.Parts {
		texts[i] = part.Text
	}
	return m.Content + joinTexts(texts, "\n")
}

// joinTexts leaves out those that are empty.
func joinTexts(texts []string, separator string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return text == "" }), separator)
}

func templateParts(texts ...string) []templatePart {
	parts := make([]templatePart, len(texts))
	for i, text := range texts {
		parts[i] = templatePart{"text", &text}
	}
	return parts
}

func partList(parts []message.Part) []templatePart {
	list := make([]templatePart, len(parts))
	for i, part := range parts {
		if list[i] = (templatePart{"text", &parts[i].Text}); part.IsImage() {
			list[i] = templatePart{Type: "image"}
		}
	}
	return list
}

func newTemplateCall(id, name string, arguments any) templateCall {
	return templateCall{ID: id, Type: "function", Function: calledFunction{name, arguments}}
}

// arguments prefers text where the template prints it unchanged: the next prompt then repeats what
// the model wrote, and its prefix can be reused.
func (d *dialect) arguments(text string) (any, error) {
	text = argumentText(text)
	switch data := []byte(text); {
	case d.keepsTextArguments:
		return text, nil
	case isJSONObject(data), d.printsTextArguments && json.Valid(data):
		return json.RawMessage(data), nil
	case d.printsTextArguments:
		return text, nil
	}
	return nil, fault.Unsupported("arguments that are not a JSON object, with a chat template that prints only objects")
}

func argumentText(text string) string {
	if strings.Trim(text, pyjson.Space) == "" {
		return "{}"
	}
	return text
}
